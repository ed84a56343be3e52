"""Turns a manifest, a folder or a feature file into TFRecords."""

import nested_mil_tf

from .binary import Binary
from .record_flags import define_record_flags, record_flags

binary = Binary("records", __doc__)
binary.require(
    "source",
    "A manifest or its address; a photo, VOC or COCO folder; a feature file; tfds:NAME; or, to "
    "append its decisions, a memory.",
)
binary.require("out", "The records folder to write.")
define_record_flags(binary)
binary.define("append", bool, False, "Add cases to the records in --out, and correct theirs.")
binary.define("memory", str, None, "Add the photos to this memory, where an export finds them.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.records(
        FLAGS.source, FLAGS.out, append=FLAGS.append, memory=FLAGS.memory, **record_flags(binary)
    )


if __name__ == "__main__":
    binary.run(main)
