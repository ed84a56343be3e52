"""A made-up case to warm a model up with. Imports no TensorFlow."""

import io

from PIL import Image

from nested_mil_tf.inference.interface import Interface
from tf_records.bag import Bag, Photo


def sample_bag(interface: Interface) -> Bag:
    """For a model of photos: one in every view, so that every tower runs."""
    return Bag("", None, tuple(Photo(view, sample_photo(), "", "") for view in interface.sub_bags))


def sample_photo() -> bytes:
    photo = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").save(photo, "JPEG")
    return photo.getvalue()
