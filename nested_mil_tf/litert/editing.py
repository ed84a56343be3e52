"""Edits a LiteRT file's one graph, without TensorFlow. A tensor is named by its number."""

from collections.abc import Sequence
from typing import Any, Self

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as file_schema

Operator = file_schema.BuiltinOperator
_TYPES = {
    np.dtype("float32"): file_schema.TensorType.FLOAT32,
    np.dtype("int8"): file_schema.TensorType.INT8,
}
_BYTES_BESIDE_WEIGHTS = 2**20
_SCHEMA_VERSION = 3


class EditableFile:
    """Holds an unpacked file."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._graph = model.subgraphs[0]

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        """Opens a file's content. The weights stay views of it, so this is quick."""
        return cls(file_schema.ModelT.InitFromPackedBuf(content, 0))

    @classmethod
    def of_dense_layer(cls, rows: int, kernel: np.ndarray) -> Self:
        """Makes a file that multiplies its `inputs` [rows, width] by a kernel [outputs, width]."""
        layer = file_schema.OperatorT(
            inputs=[0, -1, -1],
            outputs=[1],
            builtinOptionsType=file_schema.BuiltinOptions.FullyConnectedOptions,
            builtinOptions=file_schema.FullyConnectedOptionsT(),
        )
        tensors = [
            file_schema.TensorT(shape=[rows, kernel.shape[1]], name="inputs"),
            file_schema.TensorT(shape=[rows, kernel.shape[0]], name="outputs"),
        ]
        graph = file_schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[1], operators=[layer])
        model = file_schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[file_schema.OperatorCodeT(builtinCode=Operator.FULLY_CONNECTED)],
            subgraphs=[graph],
            buffers=[file_schema.BufferT()],
        )
        file = cls(model)
        file.set_constant(layer, 1, kernel)
        return file

    def content(self) -> bytes:
        """Returns the file as it is now, without the weights that no operator reads."""
        used = {tensor for operator in self._graph.operators for tensor in operator.inputs}
        for number, tensor in enumerate(self._graph.tensors):
            if number not in used and self._data(number) is not None:
                tensor.buffer = 0  # The format keeps this one empty.
        kept = {tensor.buffer for tensor in self._graph.tensors}
        kept |= {entry.buffer for entry in self._model.metadata or ()}
        size = _BYTES_BESIDE_WEIGHTS
        for number, buffer in enumerate(self._model.buffers):
            if number not in kept:
                buffer.data = None
            size += 0 if buffer.data is None else len(buffer.data)
        builder = flatbuffers.Builder(size)
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def operators(self, *kinds: int) -> list[Any]:
        """Returns the operators of these kinds, in the order in which they run."""
        codes = [code.builtinCode for code in self._model.operatorCodes]
        return [op for op in self._graph.operators if codes[op.opcodeIndex] in kinds]

    def constant(self, tensor: int) -> np.ndarray | None:
        """Returns a float32 tensor's values, or None if they are computed or it is left out."""
        data = None if tensor < 0 else self._data(tensor)
        if data is None:
            return None
        return data.view(np.float32).reshape(self._graph.tensors[tensor].shape)

    def set_outputs(self, tensors: Sequence[int]) -> None:
        self._graph.outputs = list(tensors)

    def set_constant(
        self, operator: Any, position: int, values: np.ndarray, scales: np.ndarray | None = None
    ) -> None:
        """Makes `values` an input of the operator. Int8 ones have a scale for each row."""
        number = self._add_tensor(values.shape, values)
        if scales is not None:
            quantisation = self._graph.tensors[number].quantization
            quantisation.scale = scales
            quantisation.zeroPoint = np.zeros(len(scales), np.int64)
        _set_input(operator, position, number)

    def scale_input(self, operator: Any, factors: np.ndarray) -> None:
        """Multiplies each channel of the operator's first input by its factor."""
        source = self._graph.tensors[operator.inputs[0]]
        scaled = self._add_tensor(source.shape)
        self._graph.tensors[scaled].shapeSignature = source.shapeSignature
        product = file_schema.OperatorT(
            opcodeIndex=self.operators(Operator.MUL)[0].opcodeIndex,
            inputs=[operator.inputs[0], self._add_tensor(factors.shape, factors)],
            outputs=[scaled],
            builtinOptionsType=file_schema.BuiltinOptions.MulOptions,
            builtinOptions=file_schema.MulOptionsT(),
        )
        self._graph.operators.insert(self._graph.operators.index(operator), product)
        _set_input(operator, 0, scaled)

    def _data(self, tensor: int) -> np.ndarray | None:
        return self._model.buffers[self._graph.tensors[tensor].buffer].data

    def _add_tensor(self, shape: Sequence[int], values: np.ndarray | None = None) -> int:
        """Adds a constant, or without `values` a float32 tensor for an operator to fill."""
        number = len(self._graph.tensors)
        tensor = file_schema.TensorT(
            shape=list(shape),
            name=f"added_{number}",
            quantization=file_schema.QuantizationParametersT(),
        )
        if values is not None:
            tensor.type = _TYPES[values.dtype]
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(file_schema.BufferT(data=values.ravel().view(np.uint8)))
        self._graph.tensors.append(tensor)
        return number


def _set_input(operator: Any, position: int, tensor: int) -> None:
    operator.inputs = [*operator.inputs[:position], tensor, *operator.inputs[position + 1 :]]
