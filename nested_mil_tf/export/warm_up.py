"""The request that TensorFlow Serving runs when it loads a model, so that no caller waits."""

import numpy as np
import tensorflow as tf

from nested_mil_tf.inference.interface import ANSWER, Interface
from nested_mil_tf.inference.requests import input_specs
from nested_mil_tf.inference.sample_case import sample_photo

# Field numbers in Serving's prediction_log.proto, predict.proto and model.proto. Its own Python
# package would bring a second requirement on TensorFlow's version.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _INPUTS, _SIGNATURE_NAME = 6, 1, 1, 2, 3
_MAP_KEY, _MAP_VALUE = 1, 2


def write_warm_up(interface: Interface, path: str) -> None:
    """A TFRecord file that holds one `PredictionLog`."""
    request = _field(_MODEL_SPEC, _field(_SIGNATURE_NAME, ANSWER.encode()))
    for name, tensor in _one_case(interface).items():
        value = tf.make_tensor_proto(tensor).SerializeToString()
        request += _field(_INPUTS, _field(_MAP_KEY, name.encode()) + _field(_MAP_VALUE, value))
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(_field(_PREDICT_LOG, _field(_REQUEST, request)))


def _one_case(interface: Interface) -> dict[str, np.ndarray]:
    """An instance in every view, so that every tower runs. Other inputs are blank."""
    views = list(interface.sub_bags)
    filled = {"photos": sample_photo(), "sub_bags": views, "mask": True}
    case = {}
    for name, spec in input_specs(interface).items():
        shape = [1, *(len(views) if size is None else size for size in spec.shape[1:])]
        case[name] = np.empty(shape, spec.dtype.as_numpy_dtype)
        case[name][...] = filled.get(name, b"" if spec.dtype == tf.string else 0)
    return case


def _field(number: int, content: bytes) -> bytes:
    """A string or a message in protobuf's wire format: tag, length in groups of 7 bits, content."""
    head, length = [number << 3 | 2], len(content)
    while length >= 128:
        length, low_bits = divmod(length, 128)
        head.append(128 + low_bits)
    return bytes([*head, length]) + content
