"""Writes the features that a run's model sees in each case of a source."""

import nested_mil_tf
from nested_mil_tf.config import BackbonePrecision

from .binary import Binary

binary = Binary("embed", __doc__)
binary.require("run", "The run folder.")
binary.require("source", "Anything that `records` reads, or records for all their cases.")
binary.require("out", "The Parquet file to write.")
binary.define("by_photo", bool, False, "Write a row for each photo, and not for each case.")
binary.define("precision", BackbonePrecision, "float32", "Of the backbone, as in `predict`.")
binary.define_all(nested_mil_tf.SourceOptions)
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.embed(
        FLAGS.source,
        FLAGS.out,
        binary.collect(nested_mil_tf.SourceOptions),
        run=FLAGS.run,
        by_photo=FLAGS.by_photo,
        precision=FLAGS.precision,
    )


if __name__ == "__main__":
    binary.run(main)
