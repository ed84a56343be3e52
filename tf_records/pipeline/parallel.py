"""How every stage of a tf.data pipeline runs: on the host, on all cores, and in order.

The order matters: a batch is matched to its plan, and so to its targets, by position alone.
"""

from collections.abc import Callable
from typing import Any

import joblib
import tensorflow as tf

# Each batch under way takes memory, so a machine with many cores does not use them all.
_PARALLEL_CALLS = min(joblib.cpu_count(), 16)


def parallel_map(dataset: tf.data.Dataset, stage: Callable[..., Any]) -> tf.data.Dataset:
    """Applies `stage` to each element, on several cores, and keeps the order."""
    unconverted = tf.autograph.experimental.do_not_convert(stage)
    return dataset.map(unconverted, num_parallel_calls=_PARALLEL_CALLS, deterministic=True)


def parallel_interleave(
    dataset: tf.data.Dataset, open_one: Callable[..., tf.data.Dataset]
) -> tf.data.Dataset:
    """Replaces each element by the one element of the data set `open_one(element)`, in order."""
    unconverted = tf.autograph.experimental.do_not_convert(open_one)
    return dataset.interleave(unconverted, num_parallel_calls=_PARALLEL_CALLS, deterministic=True)


def read_ahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Ends a pipeline with a prefetch of fixed size.

    Autotuning is off, since closing an iterator waits for the tuner to wake, for up to a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(_PARALLEL_CALLS).with_options(options)
