"""The request that TensorFlow Serving runs when it loads a model, so that no caller waits."""

import numpy as np
import tensorflow as tf

from nested_mil_tf.exports.requests import request_specs
from nested_mil_tf.exports.serving_graph import ANSWER
from nested_mil_tf.inference.cases import sample_photo
from nested_mil_tf.inference.model_card import ModelCard

# Field numbers in Serving's prediction_log.proto, predict.proto and model.proto. Its own Python
# package would bring a second requirement on TensorFlow's version.
_PREDICT_LOG = 6
_REQUEST = 1
_MODEL_SPEC = 1
_INPUTS = 2
_SIGNATURE_NAME = 3
_MAP_KEY = 1
_MAP_VALUE = 2

_LENGTH_DELIMITED = 2
"""Protobuf's wire type for strings and messages."""


def write_warm_up(card: ModelCard, path: str) -> None:
    """Writes a TFRecord file that holds one `PredictionLog`."""
    request = _field(_MODEL_SPEC, _field(_SIGNATURE_NAME, ANSWER.encode()))
    for name, array in _sample_request(card).items():
        tensor = tf.make_tensor_proto(array).SerializeToString()
        request += _field(_INPUTS, _field(_MAP_KEY, name.encode()) + _field(_MAP_VALUE, tensor))
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(_field(_PREDICT_LOG, _field(_REQUEST, request)))


def _sample_request(card: ModelCard) -> dict[str, np.ndarray]:
    """Returns one case with an instance in every view, so that every tower runs.

    Its other inputs are blank.
    """
    views = list(card.sub_bags)
    contents = {"photos": sample_photo(), "sub_bags": views, "mask": True}
    request = {}
    for name, spec in request_specs(card).items():
        case_shape = [len(views) if size is None else size for size in spec.shape[1:]]
        blank = b"" if spec.dtype == tf.string else 0
        request[name] = np.empty([1, *case_shape], spec.dtype.as_numpy_dtype)
        request[name][...] = contents.get(name, blank)
    return request


def _field(number: int, content: bytes) -> bytes:
    """Encodes a string or a message in protobuf's wire format: its tag, length and content."""
    header = [number << 3 | _LENGTH_DELIMITED]
    # The length goes in groups of 7 bits, lowest first. A byte's top bit says that more follow.
    length = len(content)
    while length >= 128:
        length, low_bits = divmod(length, 128)
        header.append(128 + low_bits)
    return bytes([*header, length]) + content
