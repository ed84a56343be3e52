"""Runs every command on rendered toy houses, with no download."""

import nested_mil_tf
from nested_mil_tf.api.demo import DEMO_FOLDER

from .binary import Binary

binary = Binary("demo", __doc__)
binary.define("out", str, DEMO_FOLDER, "The folder for the data, the run and the export.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.demo(FLAGS.out)


if __name__ == "__main__":
    binary.run(main)
