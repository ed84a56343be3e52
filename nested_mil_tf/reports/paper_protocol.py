"""The nested paper's test: slots filled as in training, and the surest of several samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import neutral_fill_for
from nested_mil_tf.train_loop.feeds import Batch, Feed, any_size, make_feed
from tf_records.pipeline.batch_plans import epoch_plans
from tf_records.progress import progress
from tf_records.records import Records

_SAMPLES = 5
_BATCH_SIZE = 16


def sampled_scores(
    member: Member,
    records: Records,
    bags: np.ndarray,
    hidden: Sequence[int | None] = (None,),
    encoded: Feed | None = None,
) -> np.ndarray:
    """[hidden, samples, bags, classes]: the scores without each `hidden` sub-bag; None hides none.

    `bags` are in ascending order, and the run's seed fixes the draws. `encoded` gives a frozen
    encoder's features with their slots filled, where they are known already.
    """
    config, encoder, network = member.config, member.encoder, member.network
    assert isinstance(network, NestedNetwork)
    sampling = replace(config.sampling(), mirror=False, hide_rate=0.0)
    feed = encoded or make_feed(records, network.task, encoder.raw(records, records.rows(bags)))
    if sampling.fill == "optimization" and not encoded:
        feed = neutral_fill_for(network, encoder).feed(feed)

    def scores(batch: Batch) -> tf.Tensor:
        instances = batch.instances if encoded else encoder(batch.instances, {})
        embedded = network.embed(instances, batch.slots, {})
        shown = [np.arange(network.sub_bag_count)[:, None] != sub_bag for sub_bag in hidden]
        return tf.stack([network.scores(embedded, tf.where(s, batch.slots, -1), {}) for s in shown])

    traced = any_size(scores)
    overfull = (records.counts[bags] > sampling.slots).any()
    count = _SAMPLES if overfull or sampling.fill in ("reproduction", "random") else 1
    samples = np.zeros((len(hidden), count, len(bags), network.task.outputs), np.float32)
    for sample in progress(range(count), "Sampling", count, "samples"):
        random = np.random.default_rng([config.seed, sample])
        layouts = epoch_plans(records, bags, sampling, _BATCH_SIZE, random)
        for layout, batch in zip(layouts, feed(layouts), strict=True):
            samples[:, sample, np.searchsorted(bags, layout.bags)] = traced(batch)
    return samples[:, np.arange(_SAMPLES) % count]


def surest(probabilities: np.ndarray) -> np.ndarray:
    """Of [samples, bags, classes], each bag's vector with the largest maximum."""
    best = probabilities.max(axis=-1).argmax(axis=0)
    return probabilities[best, np.arange(len(best))]
