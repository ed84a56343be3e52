"""A trial's bags as batches, scores and statistics."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import ExtrasLoader, InstanceLoader
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.train_loop.feeds import Batch, Feed, make_feed, on_host, trace_for_any_size
from nested_mil_tf.train_loop.network import Network
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.validation import validation_figures
from tf_records.pipeline.batch_plans import BatchPlan, whole_bag_plans

FEATURES_PER_BATCH = 2048
_PHOTOS_PER_BATCH = 48
_PHOTOS_WITH_REGIONS_PER_BATCH = 16
_STATISTICS_BAGS = 2000
_COSTLY_STATISTICS_BAGS = 100

Scorer = Callable[[np.ndarray], np.ndarray]
"""Takes bags to scores [bags, outputs], using every instance."""


@dataclass(frozen=True)
class TrialData:
    """Feeds a trial's bags to its network outside the training steps, and makes the steps' feed."""

    trial: Trial

    def feed(
        self, instances: InstanceLoader | None = None, extras: Sequence[ExtrasLoader] = ()
    ) -> Feed:
        """Returns the feed of these `instances`, or by default of what the encoder gives."""
        workspace = self.trial.workspace
        encoder = self.trial.encoder
        instances = instances or workspace.instances(encoder)
        all_extras = [*encoder.extras(workspace.records), *extras]
        return make_feed(workspace.records, workspace.task, instances, all_extras)

    def whole_bag_plans(self, bags: np.ndarray) -> list[BatchPlan]:
        """Returns batches of the bags in order, with all their instances, sized for the encoder."""
        encoder = self.trial.encoder
        if encoder.has_regions:
            instances_per_batch = _PHOTOS_WITH_REGIONS_PER_BATCH
        elif encoder.frozen:
            instances_per_batch = FEATURES_PER_BATCH
        else:
            instances_per_batch = _PHOTOS_PER_BATCH
        return whole_bag_plans(self.trial.records, bags, instances_per_batch)

    def scorer(
        self, key: Hashable, score_batch: Callable[[Batch], tf.Tensor], feed: Feed
    ) -> Scorer:
        """Returns a scorer of whole bags. `score_batch` is traced once, and kept under `key`."""
        workspace = self.trial.workspace
        traced = self.trial.reused(("scorer", key), lambda: trace_for_any_size(score_batch))

        def score(bags: np.ndarray) -> np.ndarray:
            # The empty array gives the result its shape if there are no bags.
            scores = [np.zeros((0, workspace.task.outputs), np.float32)]
            scores += [traced(batch) for batch in feed(self.whole_bag_plans(bags))]
            return workspace.placement.broadcast_from_chief(np.concatenate(scores))

        return score

    def network_scorer(self, network: Network) -> Scorer:
        """Returns a scorer that runs the whole network, with whatever weights it has then."""

        def score_batch(batch: Batch) -> tf.Tensor:
            embedded = network.embed(batch.instances, batch.slots, batch.extras)
            return network.scores(embedded, batch.slots, batch.extras)

        return self.scorer("network", score_batch, self.feed())

    def embedded(self, network: Network, bags: np.ndarray) -> Iterator[tuple[BatchPlan, Batch]]:
        """Yields the bags in order, as plans and batches whose instances the network embedded."""

        def embed(batch: Batch) -> tf.Tensor:
            return network.embed(batch.instances, batch.slots, batch.extras)

        traced = self.trial.reused("embed", lambda: trace_for_any_size(embed))
        plans = self.whole_bag_plans(bags)
        for plan, batch in zip(plans, self.feed()(plans), strict=True):
            yield plan, batch._replace(instances=traced(batch))

    def head(self, network: Network) -> Callable[[Batch], np.ndarray]:
        """Returns a traced `network.scores`, for the batches that the method `embedded` yields."""

        def score_batch(batch: Batch) -> tf.Tensor:
            return network.scores(batch.instances, batch.slots, batch.extras)

        return self.trial.reused("head", lambda: trace_for_any_size(score_batch))

    def validator(self, scorer: Scorer) -> Callable[[], Mapping[str, float]]:
        """Returns the function that gives the validation bags' figures, or none without bags."""
        workspace = self.trial.workspace
        bags = self.trial.validation

        def validate() -> Mapping[str, float]:
            if not len(bags):
                return {}
            return validation_figures(workspace.task, workspace.records, bags, scorer(bags))

        return validate

    def sample_features(self, network: Network) -> Iterator[np.ndarray]:
        """Yields the embeddings [instances, width] of some training bags, to standardise by."""
        encoder = self.trial.encoder
        train = self.trial.train
        is_costly = encoder.has_regions or not encoder.frozen
        most_bags = _COSTLY_STATISTICS_BAGS if is_costly else _STATISTICS_BAGS
        sample = train[:: math.ceil(len(train) / most_bags)]
        for batch in self.feed()(self.whole_bag_plans(sample)):
            batch = on_host(batch)
            features = np.asarray(network.embed(batch.instances, batch.slots, batch.extras))
            if "regions" in batch.extras:
                features = features[has_area(batch.extras["regions"])]
            yield features.reshape(-1, features.shape[-1])
