"""The end of the graph, which puts names in place of positions."""

import tensorflow as tf

from nested_mil_tf.checks.reasons import CHECKS, SEPARATOR
from nested_mil_tf.layers.text import joined
from nested_mil_tf.model.answering import Outputs
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.requests import OK, Read


def worded(numeric: Outputs, model: Model, read: Read) -> Outputs:
    outputs = numeric | model.task.worded(numeric)
    answered, reasons = outputs.pop("answered"), outputs.pop("reasons")
    for name in outputs.keys() & {"ask_for", "photo_sub_bags"}:
        outputs[name] = tf.gather(["", *model.data.sub_bags], outputs[name] + 1)
    return outputs | {
        "review": tf.reduce_any(reasons, axis=1),
        "review_reason": joined(reasons, list(CHECKS), SEPARATOR),
        "status": tf.where(answered, OK, read.status),
    }
