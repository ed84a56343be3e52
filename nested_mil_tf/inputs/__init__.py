"""What a bag's instances are, and the encoders that turn them into what a network takes."""

from nested_mil_tf.inputs.base import Encoder, Input
from nested_mil_tf.inputs.photos import Photos
from nested_mil_tf.inputs.vectors import Vectors

INPUTS: dict[str, type[Input]] = {
    "photos": Photos,
    "vectors": Vectors,
}

__all__ = ["INPUTS", "Encoder", "Input"]
