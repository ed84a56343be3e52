"""A LiteRT file as a function of named arrays."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import joblib
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nested_mil_tf.keras_settings import silenced_errors
from tf_records import storage

Arrays = dict[str, np.ndarray]


class Graph:
    """`outputs` names them in the order of the function that was converted."""

    def __init__(self, path: str, outputs: Sequence[str], is_backbone: bool) -> None:
        # XNNPACK is fast, but can't follow shapes that change inside a graph.
        kernels = (
            OpResolverType.AUTO if is_backbone else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        file = (
            {"model_content": storage.read_bytes(path)} if "://" in path else {"model_path": path}
        )
        try:
            with silenced_errors():
                self._runtime = Interpreter(
                    **file,
                    num_threads=joblib.cpu_count() if is_backbone else 1,
                    experimental_op_resolver_type=kernels,
                )
        except ValueError as error:
            raise storage.damaged(path, str(error).strip()) from error
        self._inputs = {own["name"]: own for own in self._runtime.get_input_details()}
        indices = [own["index"] for own in self._runtime.get_output_details()]
        self._outputs = dict(zip(outputs, indices, strict=True))
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        runtime, shapes = self._runtime, [arrays[name].shape for name in self._inputs]
        if shapes != self._shapes:
            for own, shape in zip(self._inputs.values(), shapes, strict=True):
                runtime.resize_tensor_input(own["index"], shape)
            with silenced_errors() if self._shapes is None else nullcontext():
                runtime.allocate_tensors()
            self._shapes = shapes
        for name, own in self._inputs.items():
            runtime.set_tensor(own["index"], np.ascontiguousarray(arrays[name], own["dtype"]))
        runtime.invoke()
        return {name: runtime.get_tensor(index) for name, index in self._outputs.items()}
