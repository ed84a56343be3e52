"""A trial's bags as batches, scores and statistics."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Extras, Instances
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.train_loop.feeds import Batch, Feed, any_size, make_feed, on_host
from nested_mil_tf.train_loop.network import Network
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.validation import validation_figures
from tf_records.pipeline.batch_plans import BatchPlan, whole_bag_plans

FEATURES_PER_BATCH = 2048
_PHOTOS_PER_BATCH, _PHOTOS_OF_REGIONS_PER_BATCH = 48, 16
_STATISTICS_BAGS = 2000
_COSTLY_STATISTICS_BAGS = 100

Scorer = Callable[[np.ndarray], np.ndarray]
"""Takes bags to scores [bags, outputs], using every instance."""


@dataclass(frozen=True)
class TrialData:
    trial: Trial

    def feed(self, instances: Instances | None = None, extras: Sequence[Extras] = ()) -> Feed:
        """By default of the encoder's own instances."""
        workspace, encoder = self.trial.workspace, self.trial.encoder
        instances = instances or workspace.instances(encoder)
        extras = [*encoder.extras(workspace.records), *extras]
        return make_feed(workspace.records, workspace.task, instances, extras)

    def whole_bag_plans(self, bags: np.ndarray) -> list[BatchPlan]:
        encoder = self.trial.encoder
        size = FEATURES_PER_BATCH if encoder.frozen else _PHOTOS_PER_BATCH
        if encoder.has_regions:
            size = _PHOTOS_OF_REGIONS_PER_BATCH
        return whole_bag_plans(self.trial.records, bags, size)

    def scorer(self, key: Hashable, scores: Callable[[Batch], tf.Tensor], feed: Feed) -> Scorer:
        workspace = self.trial.workspace
        traced = self.trial.reused(("scorer", key), lambda: any_size(scores))

        def score(bags: np.ndarray) -> np.ndarray:
            none = np.zeros((0, workspace.task.outputs), np.float32)
            scored = np.concatenate([none, *map(traced, feed(self.whole_bag_plans(bags)))])
            return workspace.placement.agreed(scored)

        return score

    def network_scorer(self, network: Network) -> Scorer:
        def scores(batch: Batch) -> tf.Tensor:
            embedded = network.embed(batch.instances, batch.slots, batch.extras)
            return network.scores(embedded, batch.slots, batch.extras)

        return self.scorer("network", scores, self.feed())

    def embedded(self, network: Network, bags: np.ndarray) -> Iterator[tuple[BatchPlan, Batch]]:
        """The bags in order, in batches whose instances the network has embedded."""
        embed = self.trial.reused(
            "embed", lambda: any_size(lambda b: network.embed(b.instances, b.slots, b.extras))
        )
        layouts = self.whole_bag_plans(bags)
        for layout, batch in zip(layouts, self.feed()(layouts), strict=True):
            yield layout, batch._replace(instances=embed(batch))

    def head(self, network: Network) -> Callable[[Batch], np.ndarray]:
        """Scores the batches of `embedded`."""
        return self.trial.reused(
            "head", lambda: any_size(lambda b: network.scores(b.instances, b.slots, b.extras))
        )

    def validator(self, scorer: Scorer) -> Callable[[], Mapping[str, float]]:
        workspace, bags = self.trial.workspace, self.trial.validation

        def validate() -> Mapping[str, float]:
            if not len(bags):
                return {}
            return validation_figures(workspace.task, workspace.records, bags, scorer(bags))

        return validate

    def sample_features(self, network: Network) -> Iterator[np.ndarray]:
        """Batches [instances, width] of training features, evenly spread, for statistics."""
        encoder, train = self.trial.encoder, self.trial.train
        is_costly = encoder.has_regions or not encoder.frozen
        every = math.ceil(len(train) / (_COSTLY_STATISTICS_BAGS if is_costly else _STATISTICS_BAGS))
        for batch in self.feed()(self.whole_bag_plans(train[::every])):
            batch = on_host(batch)
            features = np.asarray(network.embed(batch.instances, batch.slots, batch.extras))
            if "regions" in batch.extras:
                features = features[has_area(batch.extras["regions"])]
            yield features.reshape(-1, features.shape[-1])
