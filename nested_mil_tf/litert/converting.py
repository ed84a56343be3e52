"""Converts a TensorFlow function to the bytes of a LiteRT file."""

from __future__ import annotations

import contextlib
import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nested_mil_tf.keras_settings import silenced_errors
from nested_mil_tf.lazy_imports import tf
from tf_records.errors import InputError


class LiteRtFile(NamedTuple):
    """Holds a converted function."""

    content: bytes
    output_names: list[str]
    """In the file's order. The file itself does not keep them."""


def converted(
    function: Callable[[dict[str, tf.Tensor]], dict[str, tf.Tensor]],
    specs: Mapping[str, tf.TensorSpec],
) -> LiteRtFile:
    """Traces `function` on inputs of these `specs`, and converts it with its variables frozen.

    An op that LiteRT lacks raises an InputError.
    """
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    try:
        with _quietly():
            content = tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()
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
