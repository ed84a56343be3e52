"""Removes cases from the memory of photos that `predict` and `serve` keep."""

from collections.abc import Sequence

import nested_mil_tf

from .binary import Binary

binary = Binary("forget", __doc__)
binary.require("memory", "The folder that `predict` or `serve` was given as --memory.")
binary.require("bag_ids", "The ids of the cases to forget.", Sequence[str])
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.forget(FLAGS.memory, FLAGS.bag_ids)


if __name__ == "__main__":
    binary.run(main)
