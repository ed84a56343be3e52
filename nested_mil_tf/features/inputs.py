"""The kinds of instance that a bag may have."""

from nested_mil_tf.features.base import Input
from nested_mil_tf.features.photos import Photos
from nested_mil_tf.features.vectors import Vectors

INPUTS: dict[str, type[Input]] = {
    "photos": Photos,
    "vectors": Vectors,
}
