"""A LiteRT file as a function of named arrays."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import joblib
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tf_records import storage

Arrays = dict[str, np.ndarray]


class Graph:
    """`outputs` names them in the order of the function that was converted.

    Threads take turns, since an interpreter has one set of tensors.
    """

    def __init__(self, path: str, outputs: Sequence[str], is_backbone: bool) -> None:
        # XNNPACK is fast, but can't follow shapes that change inside a graph.
        kernels = (
            OpResolverType.AUTO if is_backbone else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        # LiteRT maps a file into memory, but on Windows it misreads a name that is not ASCII.
        if path.isascii() and "://" not in path:
            file: dict[str, Any] = {"model_path": path}
        else:
            file = {"model_content": storage.read_bytes(path)}
        try:
            self._runtime = Interpreter(
                **file,
                num_threads=joblib.cpu_count() if is_backbone else 1,
                experimental_op_resolver_type=kernels,
            )
        except ValueError as error:
            raise storage.damaged(path, str(error).strip()) from error
        self._inputs = {tensor["name"]: tensor for tensor in self._runtime.get_input_details()}
        indices = [tensor["index"] for tensor in self._runtime.get_output_details()]
        self._outputs = dict(zip(outputs, indices, strict=True))
        self._shapes: list[tuple[int, ...]] | None = None
        self._in_use = threading.Lock()

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        runtime, shapes = self._runtime, [arrays[name].shape for name in self._inputs]
        with self._in_use:
            if shapes != self._shapes:
                for tensor, shape in zip(self._inputs.values(), shapes, strict=True):
                    runtime.resize_tensor_input(tensor["index"], shape)
                runtime.allocate_tensors()
                self._shapes = shapes
            for name, tensor in self._inputs.items():
                values = np.ascontiguousarray(arrays[name], tensor["dtype"])
                runtime.set_tensor(tensor["index"], values)
            runtime.invoke()
            return {name: runtime.get_tensor(index) for name, index in self._outputs.items()}
