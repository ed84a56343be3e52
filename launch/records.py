"""Turns a manifest, a folder or a feature file into TFRecords."""

import nested_mil_tf
from nested_mil_tf.commands import MAX_REJECTED, STORED_SIZE, STORED_SIZE_FOR_MARKS

from .binary import Binary

binary = Binary("records", __doc__)
binary.require("source", "A manifest; a photo, VOC or COCO folder; a feature file; or tfds:NAME.")
binary.require("out", "The records folder to write.")
binary.define_all(nested_mil_tf.SourceOptions)
binary.define(
    "stored_size",
    int,
    None,
    f"Photos are halved while their longest side stays at least this: {STORED_SIZE}, or "
    f"{STORED_SIZE_FOR_MARKS} with --boxes.",
)
binary.define("max_rejected", float, MAX_REJECTED, "The share of photos that may be unusable.")
binary.define(
    "beam_runner",
    str,
    None,
    "Run on Apache Beam with this runner, such as DataflowRunner, and not in local processes.",
)
binary.define("beam_options", str, "", "Flags for Beam, quoted as one: '--project=P --region=R'.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.records(
        FLAGS.source,
        FLAGS.out,
        binary.collect(nested_mil_tf.SourceOptions),
        stored_size=FLAGS.stored_size,
        max_rejected=FLAGS.max_rejected,
        beam_runner=FLAGS.beam_runner,
        beam_options=FLAGS.beam_options,
    )


if __name__ == "__main__":
    binary.run(main)
