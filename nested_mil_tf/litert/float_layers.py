"""Putting some float weights back into a quantised file, which the converter has no option for."""

from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema


def with_float_layers(quantised: bytes, exact: bytes, count: int) -> bytes:
    """The first `count` layers get their weights from the `exact` file of the same graph."""
    kinds = schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.CONV_2D

    def kernels(model: Any) -> list[Any]:
        graph, codes = model.subgraphs[0], model.operatorCodes
        layers = [own for own in graph.operators if codes[own.opcodeIndex].builtinCode in kinds]
        return [graph.tensors[own.inputs[1]] for own in layers[:count]]

    mixed, floats = (schema.ModelT.InitFromPackedBuf(own, 0) for own in (quantised, exact))
    for ours, theirs in zip(kernels(mixed), kernels(floats), strict=True):
        mixed.buffers[ours.buffer].data = floats.buffers[theirs.buffer].data
        ours.type, ours.quantization = theirs.type, None
    builder = flatbuffers.Builder(len(quantised))
    builder.Finish(mixed.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
