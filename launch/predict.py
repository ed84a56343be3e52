"""Writes a CSV file with an answer for every case of a source."""

import nested_mil_tf
from nested_mil_tf.prediction.model_choice import MEMORY_HELP, SPOT_SHARE, SPOT_SHARE_HELP

from .binary import Binary

binary = Binary("predict", __doc__)
binary.require("source", "Anything that `records` reads, or records for their unlabelled cases.")
binary.require("out", "The CSV file to write.")
binary.define("run", str, None, "The run folder to predict with.")
binary.define("saved_model", str, None, "Or an export: DIR for its newest version, or DIR/N.")
binary.define("explain", bool, False, "Also write the evidence for each answer.")
binary.define("page", str, None, "Also write an HTML page on which to review the flagged cases.")
binary.define("spot_share", float, SPOT_SHARE, SPOT_SHARE_HELP)
binary.define("memory", str, None, MEMORY_HELP)
binary.define(
    "label_next",
    int,
    None,
    "Put on the --page, or in the queue, so many cases whose labels would teach most.",
)
binary.define_all(nested_mil_tf.SourceOptions)
binary.define_model_flags()
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.predict(
        FLAGS.source,
        FLAGS.out,
        binary.collect(nested_mil_tf.SourceOptions),
        run=FLAGS.run,
        saved_model=FLAGS.saved_model,
        explain=FLAGS.explain,
        page=FLAGS.page,
        spot_share=FLAGS.spot_share,
        memory=FLAGS.memory,
        label_next=FLAGS.label_next,
        **binary.model_flags(),
    )


if __name__ == "__main__":
    binary.run(main)
