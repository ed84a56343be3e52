"""Writes a table of every answer and decision in a memory."""

from collections.abc import Sequence

import nested_mil_tf

from .binary import Binary

binary = Binary("history", __doc__)
binary.require("memory", "The folder that `predict` or `serve` was given as --memory.")
binary.require("out", "The CSV or .xlsx file to write.")
binary.define("bag_ids", Sequence[str], (), "Keep to these cases.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.history(FLAGS.memory, FLAGS.out, FLAGS.bag_ids)


if __name__ == "__main__":
    binary.run(main)
