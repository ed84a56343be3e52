"""A TensorFlow function as the bytes of a LiteRT file."""

import contextlib
import io
import re
from collections.abc import Callable, Mapping

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from nested_mil_tf.keras_settings import silenced_errors
from tf_records.errors import InputError


def converted(
    function: Callable[[dict[str, tf.Tensor]], dict[str, tf.Tensor]],
    specs: Mapping[str, tf.TensorSpec],
    quantised: bool = False,
) -> tuple[bytes, list[str]]:
    """With the names of its outputs, in order."""
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantised else []
    try:
        with silenced_errors(), contextlib.redirect_stdout(io.StringIO()):
            return converter.convert(), sorted(traced.structured_outputs)
    except Exception as error:  # The converter's own type is not public.
        if not (lacking := sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))):
            raise
        raise InputError(
            f"This model can't be a light export: LiteRT has no {', '.join(lacking)}, which it "
            "uses. Export a SavedModel."
        ) from error
