import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from nested_mil_tf.encoders import squares
from nested_mil_tf.encoders.squares import SquareEncoder
from nested_mil_tf.inference.hirescam import box_around_peak
from nested_mil_tf.methods.nested.region_network import Marks, Whitener
from tests.nested_mil_tf.builders import normal, small_cnn, tiny_config


def encoded(height, width):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return tf.constant([file.getvalue()])


@pytest.fixture(scope="module")
def encoder():
    config = tiny_config(region_side=192, fine_tune=False)
    return SquareEncoder.planned_for(config, small_cnn(), stored_size=448)


@pytest.mark.parametrize(("size", "grid"), [((96, 64), (3, 2)), ((128, 384), (2, 6))])
def test_squares_tile_a_photo_in_its_own_shape_and_never_enlarge_it(encoder, size, grid):
    corners = encoder.corners(encoder(encoded(*size), {}))[0].numpy()
    firsts = np.array(list(np.ndindex(grid)))
    np.testing.assert_allclose(
        corners[: len(firsts)], np.hstack([firsts / grid, (firsts + 1) / grid]), atol=1e-6
    )
    assert not corners[len(firsts) :].any()


def test_strips_give_what_one_pass_gives(encoder, monkeypatch):
    in_one_pass = encoder(encoded(192, 64), {}).numpy()
    monkeypatch.setattr(squares, "STRIP_ROWS", 1)
    assert encoder.squares(in_one_pass).numpy()[0, :12].std(axis=0).max() > 0
    np.testing.assert_allclose(encoder(encoded(192, 64), {}), in_one_pass, atol=2e-3, rtol=2e-3)


def test_whitened_squares_are_nearly_independent():
    mixed = (normal(4000, 3) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]] + 7).astype(np.float32)
    whitener = Whitener(3)
    whitener.adapt(lambda: np.split(mixed, 4))
    white = whitener(mixed).numpy()
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=1e-3)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=0.1)


def test_a_bag_scores_its_strongest_mark_and_each_views():
    marks, layer = normal(5, 2), Marks(sub_bags=2, classes=2)
    layer.by_view.assign(by_view := normal(2, 2, seed=1))
    slots = np.array([[[0, 1], [2, -1]], [[-1, -1], [3, 4]]])
    of_views = [[marks[:2].max(axis=0), marks[2]], [np.zeros(2), marks[3:].max(axis=0)]]
    strongest = [marks[:3].max(axis=0), marks[3:].max(axis=0)]
    expected = strongest + (by_view * np.maximum(of_views, 0)).sum(axis=1)
    np.testing.assert_allclose(layer(marks, slots), expected, atol=1e-6)


def test_a_place_is_the_box_around_what_stands_out():
    shares = np.zeros((2, 4, 4), np.float32)
    shares[0, 1, 2:] = 5, 4
    np.testing.assert_allclose(
        box_around_peak(tf.constant(shares)), [[0.25, 0.5, 0.5, 1], [0, 0, 1, 1]]
    )
