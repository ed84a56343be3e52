"""Chooses the precision in which training's backbone is quickest, with all that it costs counted.

The choice rests on the machine and the number of photos, and never on what the cache holds. So the
same command gives the same model, and a later run finds this one's features.
"""

from dataclasses import replace

from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.quantised import check_suits_int8
from nested_mil_tf.layers.gpus import visible_gpus
from nested_mil_tf.methods.base import LearningProblem
from nested_mil_tf.train_loop.machine import BFLOAT16_SPEEDUP, int8_speedup

# With fewer photos, int8 saves less than it costs to score some again in float32, and bfloat16 less
# than it costs to start TensorFlow.
_MANY_PHOTOS = 500
_LEAST_GAIN = 1.2


def with_quickest_features(config: AnyConfig, problem: LearningProblem) -> AnyConfig:
    """Returns the config with the precision of whole photos' frozen features settled.

    Its `precision` must be the one that Keras is to use. That still holds for whatever LiteRT can't
    run, such as the regions or the fine-tuning that `auto` may try.
    """
    asked = problem.given.get("precision")
    if asked == "int8":
        check_suits_int8(config)
        return replace(config, may_quantise=True)
    if asked or config.backbone is None or visible_gpus():
        return config
    if problem.records.row_count >= _MANY_PHOTOS:
        to_beat = BFLOAT16_SPEEDUP if config.precision == "bfloat16" else _LEAST_GAIN
        return replace(config, may_quantise=int8_speedup() > to_beat)
    needs_keras = config.fine_tune or config.sees_regions or problem.given["recipe"] == "auto"
    return config if needs_keras else replace(config, precision="float32")
