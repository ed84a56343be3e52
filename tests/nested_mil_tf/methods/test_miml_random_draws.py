import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.methods.miml.random_draws import draw, dropout_pool, noise_pool


def drawn(pool, seeds=None, rows=20_000, width=70):
    return draw(pool, tf.constant(rows), width, seeds or keras.random.SeedGenerator(0)).numpy()


def largest_correlation(values):
    return np.abs(np.corrcoef(values.T) - np.eye(values.shape[1])).max()


def test_noise_has_the_deviation_asked_for_and_no_two_features_move_together():
    noise = drawn(noise_pool(0.5, seed=0))

    assert noise.shape == (20_000, 70)
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(noise.std(axis=0), 0.5, atol=0.03)
    assert largest_correlation(noise) < 0.1


def test_dropout_drops_every_unit_alike_and_keeps_the_mean():
    factors = drawn(dropout_pool(0.2, seed=0))

    assert set(np.unique(factors)) == {0, 1.25}
    np.testing.assert_allclose((factors == 0).mean(axis=0), 0.2, atol=0.015)
    assert largest_correlation(factors) < 0.1


def test_each_draw_is_new_and_the_seed_repeats_them():
    pool = noise_pool(1.0, seed=0)
    seeds = keras.random.SeedGenerator(0)
    first = drawn(pool, seeds, rows=4)

    assert not np.allclose(first, drawn(pool, seeds, rows=4))
    np.testing.assert_array_equal(first, drawn(pool, rows=4))
