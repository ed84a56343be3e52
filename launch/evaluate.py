"""Writes a run's metrics.json and report.html."""

from collections.abc import Sequence

import nested_mil_tf
from nested_mil_tf.api.commands import AveragePrecision, EvaluatedSplit, Protocol

from .binary import Binary

binary = Binary("evaluate", __doc__)
binary.require("run", "The run folder.")
binary.define("records", str, None, "The records to score; by default those it was trained on.")
binary.define(
    "split",
    EvaluatedSplit,
    None,
    "By default test; or folds, after `train --folds` on a source with no test split.",
)
binary.define(
    "protocol",
    Protocol,
    "every_photo",
    "paper fills and samples the slots as the nested paper does.",
)
binary.define("ap", AveragePrecision, "area", "voc2007 is the 11-point average precision.")
binary.define(
    "segments",
    Sequence[str],
    (),
    "Also give the figures for each value of these columns, which need not be inputs.",
)
binary.define("out", str, None, "The folder to write to; by default the run's.")
binary.define_model_flags()
FLAGS = binary.flags


def main() -> None:
    nested_mil_tf.evaluate(
        FLAGS.run,
        records=FLAGS.records,
        split=FLAGS.split,
        protocol=FLAGS.protocol,
        ap=FLAGS.ap,
        segments=FLAGS.segments,
        out=FLAGS.out,
        **binary.model_flags(),
    )


if __name__ == "__main__":
    binary.run(main)
