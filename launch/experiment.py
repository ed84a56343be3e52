"""Runs one of the papers' tables on any records, with the paper's figures beside ours."""

import nested_mil_tf
from nested_mil_tf.api.commands import SEEDS, Experiment

from .binary import Binary

binary = Binary("experiment", __doc__)
binary.require("name", "The table or figure.", Experiment)
binary.require("records", "The records folder.")
binary.require("out", "The folder for trials and tables. Tables with the same flags can share one.")
binary.define("seeds", int, SEEDS, "How many times to run each cell.")
binary.define_all(nested_mil_tf.TrainOptions)
FLAGS = binary.flags


def main() -> None:
    options = binary.collect(nested_mil_tf.TrainOptions)
    print(
        nested_mil_tf.experiment(FLAGS.name, FLAGS.records, FLAGS.out, options, seeds=FLAGS.seeds)
    )


if __name__ == "__main__":
    binary.run(main)
