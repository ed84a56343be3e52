"""The end of the graph, which puts names in place of positions."""

from collections.abc import Sequence

import tensorflow as tf

from nested_mil_tf.inference.answering import Outputs
from nested_mil_tf.inference.interface import NO_PHOTOS, OK
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.requests import Read
from nested_mil_tf.layers.text import joined
from nested_mil_tf.review.reasons import CHECKS, SEPARATOR


def worded(numeric: Outputs, models: Sequence[TargetModel], read: Read) -> Outputs:
    outputs = dict(numeric)
    for model in models:
        texts = model.task.worded(model.target.own(numeric))
        outputs |= {model.target.prefix + name: own for name, own in texts.items()}
    answered, reasons, in_doubt = (outputs.pop(n) for n in ("answered", "reasons", "in_doubt"))
    for name in outputs.keys() & {"ask_for", "photo_sub_bags"}:
        outputs[name] = tf.gather(["", *models[0].data.sub_bags], outputs[name] + 1)
    if len(models) > 1:
        outputs["review_targets"] = joined(in_doubt, [own.target.name for own in models], SEPARATOR)
    return outputs | {
        "review": tf.reduce_any(reasons, axis=1),
        "review_reason": joined(reasons, list(CHECKS), SEPARATOR),
        # Columns alone may answer. That is in order only for a case that brought no photo.
        "status": tf.where(answered & (read.status == NO_PHOTOS), OK, read.status),
    }
