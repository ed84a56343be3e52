"""Runs a LiteRT file as a function of named arrays."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nested_mil_tf.keras_settings import silenced_errors
from tf_records import storage

Arrays = dict[str, np.ndarray]

# LiteRT announces XNNPACK on stderr, once in a process. Whoever takes this lock first hides that.
_FIRST_USE_OF_XNNPACK = threading.Lock()


class Graph:
    """Holds an opened LiteRT file. Threads take turns, since it has one set of tensors."""

    def __init__(self, file: str | bytes, outputs: Sequence[str], threads: int | None) -> None:
        """Opens a file, given by its path or its content. `outputs` names its outputs in order.

        With `threads`, XNNPACK runs it on so many. That is fast, but can't follow shapes that
        change inside a graph. With None, the plain kernels run it on one core.
        """
        kernels = (
            OpResolverType.AUTO if threads else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        source: dict[str, Any]
        if isinstance(file, bytes):
            source = {"model_content": file}
        elif file.isascii() and "://" not in file:
            source = {"model_path": file}
        else:  # LiteRT maps a file into memory, but on Windows misreads a name that is not ASCII.
            source = {"model_content": storage.read_bytes(file)}
        try:
            self._interpreter = Interpreter(
                **source, num_threads=threads or 1, experimental_op_resolver_type=kernels
            )
        except ValueError as error:
            if isinstance(file, bytes):
                raise
            raise storage.damaged(file, str(error).strip()) from error
        self._inputs = {tensor["name"]: tensor for tensor in self._interpreter.get_input_details()}
        output_indices = [tensor["index"] for tensor in self._interpreter.get_output_details()]
        self._output_indices = dict(zip(outputs, output_indices, strict=True))
        self._allocated_shapes: dict[str, tuple[int, ...]] | None = None
        self._lock = threading.Lock()
        self._uses_xnnpack = bool(threads)
        # A file of fixed shapes gets ready now, so that a server hides nothing during a request.
        if threads and all(min(tensor["shape_signature"]) > 0 for tensor in self._inputs.values()):
            self._allocate({name: tuple(tensor["shape"]) for name, tensor in self._inputs.items()})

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
        is_first_use = self._uses_xnnpack and _FIRST_USE_OF_XNNPACK.acquire(blocking=False)
        with silenced_errors() if is_first_use else nullcontext():
            self._interpreter.allocate_tensors()
        self._allocated_shapes = shapes
