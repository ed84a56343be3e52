"""What a model sees: backbones, and the encoders of photos, vectors and columns."""

from nested_mil_tf.features.base import Encoder, Input
from nested_mil_tf.features.photos import Photos
from nested_mil_tf.features.vectors import Vectors

INPUTS: dict[str, type[Input]] = {
    "photos": Photos,
    "vectors": Vectors,
}

__all__ = ["INPUTS", "Encoder", "Input"]
