"""A print of a photo from its colours alone, which needs no model and outlives a crop."""

import io
from functools import cache

import cv2
import numpy as np
from PIL import Image

from nested_mil_tf.review.neighbours import PRINT_WIDTH
from nested_mil_tf.review.photo_index import Described, content_of
from tf_records.bag import Bag

_SIDE = 96
# Of brightness, and of each of the two colour differences, which vary far less.
_STEPS = np.array([32, 6, 6])
_BINS = 256 // _STEPS + 1


def described_by_colours(bag: Bag) -> Described:
    """Describes a prepared bag's photos without a model. None of them counts as odd."""
    prints = [palette(content_of(photo)) for photo in bag.photos]
    return Described(np.array(prints), np.zeros(len(prints)))


def palette(photo: bytes) -> np.ndarray:
    """[PRINT_WIDTH]: the logarithms of the colours' counts, on fixed random axes."""
    image = Image.open(io.BytesIO(photo))
    image.draft("RGB", (_SIDE, _SIDE))
    pixels = cv2.cvtColor(
        np.asarray(image.convert("RGB").resize((_SIDE,) * 2)), cv2.COLOR_RGB2YCrCb
    )
    bins = np.ravel_multi_index(tuple((pixels.reshape(-1, 3) // _STEPS).T), _BINS)
    found, counts = np.unique(bins, return_counts=True)
    return np.log1p(counts, dtype=np.float32) @ _axes()[found]


@cache
def _axes() -> np.ndarray:
    """NumPy promises never to change what `RandomState` draws."""
    return np.random.RandomState(0).choice(
        np.array([-0.01, 0.01], "f4"), (_BINS.prod(), PRINT_WIDTH)
    )
