"""Says whether a new run is better than an old one, on test cases that neither has seen."""

import nested_mil_tf

from .binary import Binary

binary = Binary("compare", __doc__)
binary.require("run", "The old run's folder.")
binary.require("new_run", "The new run's folder.")
binary.define("records", str, None, "The records to score; by default the new run's.")
binary.define("out", str, None, "The folder to write to; by default the new run's.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.compare(FLAGS.run, FLAGS.new_run, records=FLAGS.records, out=FLAGS.out)


if __name__ == "__main__":
    binary.run(main)
