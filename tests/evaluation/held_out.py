import numpy as np

from nested_mil_tf.tasks.base import HeldOut


def held(scores, error_cues, truth, trained_on):
    """Bags that are in no group."""
    bags = np.arange(len(scores))
    return HeldOut(
        bags, scores, error_cues, truth, np.random.default_rng(0).permutation(bags) % 5, trained_on
    )
