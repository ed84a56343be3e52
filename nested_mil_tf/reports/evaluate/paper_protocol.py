"""The nested paper's test: slots filled as in training, and the surest of several samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from nested_mil_tf.methods.member import Member
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import neutral_fill_for
from nested_mil_tf.train_loop.feeds import Batch, Feed, make_feed, trace_for_any_size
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
    """Returns the member's scores [hidden, samples, bags, classes] on several draws of each case.

    The run's seed fixes the draws.

    Args:
        bags: positions in the records, in ascending order.
        hidden: an item for each set of scores: the position of the view to hide, or None for none.
        encoded: a feed whose batches hold the frozen encoder's features, in place of photos. If it
            is None, the photos are read and encoded here.
    """
    config = member.config
    encoder = member.encoder
    network = member.network
    assert isinstance(network, NestedNetwork)
    sampling = replace(config.sampling(), mirror=False, hide_rate=0.0)
    feed = encoded
    if feed is None:
        feed = make_feed(records, network.task, encoder.raw(records, records.rows(bags)))
        if sampling.fill == "optimization":
            feed = neutral_fill_for(network, encoder).feed(feed)

    def score_batch(batch: Batch) -> tf.Tensor:
        """Returns [hidden, bags, classes]. Hiding a view sets its slots to -1, for empty."""
        features = batch.instances if encoded else encoder(batch.instances, {})
        embeddings = network.embed(features, batch.slots, {})
        scores = []
        for hidden_view in hidden:
            is_shown = np.arange(network.sub_bag_count)[:, None] != hidden_view
            scores.append(network.scores(embeddings, tf.where(is_shown, batch.slots, -1), {}))
        return tf.stack(scores)

    traced = trace_for_any_size(score_batch)
    # Where chance plays no part, every sample is the same, and one is drawn.
    has_spare_photos = (records.counts[bags] > sampling.slots).any()
    is_random = has_spare_photos or sampling.fill in ("reproduction", "random")
    draw_count = _SAMPLES if is_random else 1
    draws = np.zeros((len(hidden), draw_count, len(bags), network.task.outputs), np.float32)
    for draw in progress(range(draw_count), "Sampling", draw_count, "samples"):
        random = np.random.default_rng([config.seed, draw])
        plans = epoch_plans(records, bags, sampling, _BATCH_SIZE, random)
        for plan, batch in zip(plans, feed(plans), strict=True):
            draws[:, draw, np.searchsorted(bags, plan.bags)] = traced(batch)
    return np.repeat(draws, _SAMPLES // draw_count, axis=1)


def surest(probabilities: np.ndarray) -> np.ndarray:
    """Returns [bags, classes]: each bag's most confident sample of [samples, bags, classes]."""
    surest_samples = probabilities.max(axis=-1).argmax(axis=0)
    return probabilities[surest_samples, np.arange(len(surest_samples))]
