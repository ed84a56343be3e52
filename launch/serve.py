"""Answers cases over HTTP."""

from nested_mil_tf.api.commands import serve
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.serving.options import ServerOptions

from .binary import Binary

binary = Binary("serve", __doc__)
binary.define("run", str, None, "The run folder to answer with.")
binary.define("saved_model", str, None, "Or an export: DIR for its newest version, or DIR/N.")
binary.define_all(ServerOptions)
binary.define_model_flags()
FLAGS = binary.flags


def main() -> None:
    flags = binary.model_flags()
    precision = flags.pop("precision")
    choice = ModelChoice(FLAGS.run, FLAGS.saved_model, ReviewPolicy.from_flags(flags), precision)
    serve(choice, binary.collect(ServerOptions))


if __name__ == "__main__":
    binary.run(main)
