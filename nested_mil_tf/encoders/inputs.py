"""The kinds of instance that a bag may have."""

from nested_mil_tf.encoders.base import Input
from nested_mil_tf.encoders.photos import Photos
from nested_mil_tf.encoders.vectors import Vectors

INPUTS: dict[str, type[Input]] = {
    "photos": Photos,
    "vectors": Vectors,
}
