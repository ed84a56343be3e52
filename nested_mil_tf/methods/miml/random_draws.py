"""Noise and dropout masks, put together from values that were drawn once.

On a CPU, drawing every value anew takes longer than a small stream's matrix products. So a step
draws only which blocks of a fixed pool to use, at one random number for each block.
"""

import keras
import numpy as np
import tensorflow as tf

_BLOCKS = 4096
_BLOCK_LENGTH = 32


def noise_pool(deviation: float, seed: int) -> np.ndarray:
    """Returns blocks of Gaussian noise. Each comes with its negative, so the mean is exactly 0."""
    half = np.random.default_rng(seed).normal(0, deviation, (_BLOCKS // 2, _BLOCK_LENGTH))
    return np.concatenate([half, -half]).astype(np.float32)


def dropout_pool(rate: float, seed: int) -> np.ndarray:
    """Returns blocks of dropout's factors: 0 or `1 / (1 - rate)`.

    Every position in a block is dropped in the same share of the blocks, so no unit is favoured.
    """
    factors = np.where(np.arange(_BLOCKS) < rate * _BLOCKS, 0, 1 / (1 - rate))
    in_order = np.tile(factors[:, None], _BLOCK_LENGTH)
    return np.random.default_rng(seed).permuted(in_order, axis=0).astype(np.float32)


def draw(
    pool: np.ndarray, row_count: tf.Tensor, width: int, seeds: keras.random.SeedGenerator
) -> tf.Tensor:
    """Returns [row_count, width] of the pool's values, by blocks that are picked at random."""
    blocks_a_row = -(-width // _BLOCK_LENGTH)
    picks = keras.random.randint((row_count, blocks_a_row), 0, _BLOCKS, seed=seeds)
    rows = tf.reshape(tf.gather(pool, picks), [row_count, blocks_a_row * _BLOCK_LENGTH])
    return rows[:, :width]
