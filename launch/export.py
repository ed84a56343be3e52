"""Writes a SavedModel, or a light export that needs no TensorFlow."""

import nested_mil_tf
from nested_mil_tf.api.commands import ExportFormat

from .binary import Binary

binary = Binary("export", __doc__)
binary.require("run", "The run folder.")
binary.require("out", "Each export adds a numbered folder here: 1, 2, ...")
binary.define(
    "format", ExportFormat, "saved_model", "lite is for LiteRT: small, and quick to start."
)
binary.define_model_flags(" int8 is for --format=lite.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.export(FLAGS.run, FLAGS.out, format=FLAGS.format, **binary.model_flags())


if __name__ == "__main__":
    binary.run(main)
