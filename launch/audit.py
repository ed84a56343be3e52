"""Lists likely wrong labels, reused photos and odd photos, in audit.csv and audit.html."""

import nested_mil_tf

from .binary import Binary

binary = Binary("audit", __doc__)
binary.require("run", "The run folder.")
binary.define("records", str, None, "The records to look through; by default the run's own.")
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.audit(FLAGS.run, records=FLAGS.records)


if __name__ == "__main__":
    binary.run(main)
