"""Erases cases from records, runs and memories."""

from collections.abc import Sequence

import nested_mil_tf

from .binary import Binary

binary = Binary("forget", __doc__)
binary.require("bag_ids", "The ids of the cases to forget.", Sequence[str])
binary.define("records", Sequence[str], (), "Records folders, with commas between them.")
binary.define("run", Sequence[str], (), "Run folders.")
binary.define("memory", Sequence[str], (), "Folders that other commands were given as --memory.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.forget(FLAGS.memory, FLAGS.bag_ids, records=FLAGS.records, run=FLAGS.run)


if __name__ == "__main__":
    binary.run(main)
