"""Converts a TensorFlow function to the bytes of a LiteRT file."""

from __future__ import annotations

import contextlib
import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import flatbuffers
from ai_edge_litert import schema_py_generated as file_schema

from nested_mil_tf.keras_settings import silenced_errors
from nested_mil_tf.lazy_imports import tf
from tf_records.errors import InputError

_LAYERS_WITH_KERNELS = (
    file_schema.BuiltinOperator.FULLY_CONNECTED,
    file_schema.BuiltinOperator.CONV_2D,
)


class LiteRtFile(NamedTuple):
    """Holds a converted function."""

    content: bytes
    output_names: list[str]
    """In the file's order. The file itself does not keep them."""


def converted(
    function: Callable[[dict[str, tf.Tensor]], dict[str, tf.Tensor]],
    specs: Mapping[str, tf.TensorSpec],
    quantised: bool = False,
) -> LiteRtFile:
    """Traces `function` on inputs of these `specs`, and converts it with its variables frozen.

    If `quantised`, the weights become int8. An op that LiteRT lacks raises an InputError.
    """
    traced = tf.function(function, autograph=False).get_concrete_function(specs)

    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    try:
        with _quietly():
            converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
            converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantised else []
            content = converter.convert()
    except Exception as error:  # The converter's type of error is not public.
        missing_ops = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
        if not missing_ops:
            raise
        raise InputError(
            f"This model can't be a light export: LiteRT has no {', '.join(missing_ops)}, which it "
            "uses. Export a SavedModel."
        ) from error
    return LiteRtFile(content, sorted(traced.structured_outputs))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hides the converter's output, and keeps it from configuring the program's logging.

    It logs through absl, which calls `logging.basicConfig` if the root logger has no handler.
    """
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        with silenced_errors(), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)


def with_float_layers(int8_file: bytes, float_file: bytes, count: int) -> bytes:
    """Returns `int8_file` with the float kernels of its first `count` layers put back.

    Both files are of the same graph. It is for layers that lose too much in int8, which the
    converter has no option to leave in float.
    """
    mixed_model = file_schema.ModelT.InitFromPackedBuf(int8_file, 0)
    float_model = file_schema.ModelT.InitFromPackedBuf(float_file, 0)
    pairs = zip(_kernels(mixed_model)[:count], _kernels(float_model)[:count], strict=True)
    for kernel, float_kernel in pairs:
        mixed_model.buffers[kernel.buffer].data = float_model.buffers[float_kernel.buffer].data
        kernel.type = float_kernel.type
        kernel.quantization = None
    builder = flatbuffers.Builder(len(int8_file))
    builder.Finish(mixed_model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _kernels(model: Any) -> list[Any]:
    """Returns the kernel of each dense or convolutional layer of an unpacked file, in order."""
    graph = model.subgraphs[0]
    kernels = []
    for operator in graph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode in _LAYERS_WITH_KERNELS:
            kernels.append(graph.tensors[operator.inputs[1]])
    return kernels
