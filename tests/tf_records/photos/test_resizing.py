import numpy as np
import pytest
import tensorflow as tf

from tf_records.photos.decoding import resize_photo
from tf_records.photos.resizing import resize_to_square, resize_with_antialiasing

SHAPES = [(1, 1), (2, 90), (16, 16), (24, 24), (30, 48), (47, 33), (96, 64), (336, 448), (601, 895)]


@pytest.mark.parametrize("side", [16, 20, 64, 168, 224])
def test_numpy_gives_tensorflows_pixels_to_the_last_bit(side):
    for shape in SHAPES:
        pixels = np.random.default_rng(side).integers(256, size=(*shape, 3), dtype=np.uint8)
        np.testing.assert_array_equal(resize_to_square(pixels, side), resize_photo(pixels, side))
        expected = tf.image.resize(pixels, (side, 32), antialias=True)
        np.testing.assert_array_equal(resize_with_antialiasing(pixels, side, 32), expected)
