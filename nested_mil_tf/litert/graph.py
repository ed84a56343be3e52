"""Runs a LiteRT file as a function of named arrays."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tf_records import storage

Arrays = dict[str, np.ndarray]


class Graph:
    """Holds an opened LiteRT file. Threads take turns, since it has one set of tensors."""

    def __init__(self, path: str, outputs: Sequence[str], is_backbone: bool) -> None:
        """Opens the file, whose outputs have the names `outputs`, in order.

        A backbone runs on all cores with XNNPACK. That is fast, but can't follow shapes that change
        inside a graph, so any other file runs on one core with the plain kernels.
        """
        if is_backbone:
            threads = joblib.cpu_count()
            kernels = OpResolverType.AUTO
        else:
            threads = 1
            kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        # LiteRT maps a file into memory, but on Windows it misreads a name that is not ASCII.
        if path.isascii() and "://" not in path:
            file: dict[str, Any] = {"model_path": path}
        else:
            file = {"model_content": storage.read_bytes(path)}
        try:
            self._interpreter = Interpreter(
                **file, num_threads=threads, experimental_op_resolver_type=kernels
            )
        except ValueError as error:
            raise storage.damaged(path, str(error).strip()) from error
        self._inputs = {tensor["name"]: tensor for tensor in self._interpreter.get_input_details()}
        output_indices = [tensor["index"] for tensor in self._interpreter.get_output_details()]
        self._output_indices = dict(zip(outputs, output_indices, strict=True))
        self._allocated_shapes: dict[str, tuple[int, ...]] | None = None
        self._lock = threading.Lock()

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        """Runs the file. Each array is cast to its input's dtype, and spare ones are ignored."""
        interpreter = self._interpreter
        with self._lock:
            self._allocate({name: arrays[name].shape for name in self._inputs})
            for name, tensor in self._inputs.items():
                values = np.ascontiguousarray(arrays[name], tensor["dtype"])
                interpreter.set_tensor(tensor["index"], values)
            interpreter.invoke()
            return {
                name: interpreter.get_tensor(index) for name, index in self._output_indices.items()
            }

    def _allocate(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Makes room for inputs of these shapes, unless they are those of the last call."""
        if shapes == self._allocated_shapes:
            return
        for name, shape in shapes.items():
            self._interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
        self._interpreter.allocate_tensors()
        self._allocated_shapes = shapes
