"""Writes a SavedModel that needs only TensorFlow."""

import nested_mil_tf

from .binary import Binary

binary = Binary("export", __doc__)
binary.require("run", "The run folder.")
binary.require("out", "Each export adds a numbered folder here: 1, 2, ...")
binary.define_model_flags()
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.export(FLAGS.run, FLAGS.out, **binary.model_flags())


if __name__ == "__main__":
    binary.run(main)
