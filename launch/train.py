"""Trains a model, or goes on with a run that was stopped."""

from functools import partial

import nested_mil_tf
from nested_mil_tf.api.from_source import train_from_source

from .binary import Binary
from .record_flags import define_record_flags, record_flags

binary = Binary("train", __doc__)
binary.define("records", str, None, "The records folder; with --source, by default RUN/records.")
binary.require("run", "The run folder to write.")
binary.define_all(nested_mil_tf.TrainOptions)
binary.define(
    "source", str, None, "Also run `records` first, with the flags below, and `evaluate`."
)
_RECORD_FLAGS = define_record_flags(binary)
FLAGS = binary.flags


def main() -> None:
    """Trains on --records, or first writes them from --source."""
    options = binary.collect(nested_mil_tf.TrainOptions)
    if FLAGS.source:
        write = partial(nested_mil_tf.records, FLAGS.source, **record_flags(binary))
        train_from_source(write, FLAGS.records, FLAGS.run, options)
    elif not FLAGS.records:
        raise nested_mil_tf.InputError(
            "--records is needed, or --source. See `nested-mil train --help`."
        )
    elif given := [name for name in _RECORD_FLAGS if FLAGS[name].present]:
        raise nested_mil_tf.InputError(
            f"--{given[0]} is for reading a --source. Give one, or remove it."
        )
    else:
        nested_mil_tf.train(FLAGS.records, FLAGS.run, options)


if __name__ == "__main__":
    binary.run(main)
