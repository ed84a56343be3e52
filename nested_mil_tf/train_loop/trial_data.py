"""A trial's bags as batches, scores and statistics."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nested_mil_tf.encoders.base import ExtrasLoader, InstanceLoader
from nested_mil_tf.encoders.regions import has_area
from nested_mil_tf.layers.arrays import Array
from nested_mil_tf.train_loop.feeds import Batch, Feed, make_feed, on_host, trace_for_any_size
from nested_mil_tf.train_loop.network import KerasNetwork, Network
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.validation import validation_figures
from tf_records.pipeline.batch_plans import BatchPlan, whole_bag_plans

FEATURES_PER_BATCH = 2048
_PHOTOS_PER_BATCH = 48
_PHOTOS_WITH_REGIONS_PER_BATCH = 16
_STATISTICS_BAGS = 2000
_COSTLY_STATISTICS_BAGS = 100

BatchFunction = Callable[[Batch], np.ndarray]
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

    def scorer(self, key: Hashable, score_batch: Callable[[Batch], Array], feed: Feed) -> Scorer:
        """Returns a scorer of whole bags. `score_batch` is traced once, and kept under `key`."""
        return self._whole_bag_scorer(self._traced(("scorer", key), score_batch), feed)

    def network_scorer(self, network: Network) -> Scorer:
        """Returns a scorer that runs the whole network, with whatever weights it has then."""

        def score_batch(batch: Batch) -> Array:
            embedded = network.embed(batch.instances, batch.slots, batch.extras)
            return network.scores(embedded, batch.slots, batch.extras)

        return self._whole_bag_scorer(self._on_arrays(network, "network", score_batch), self.feed())

    def embedded(self, network: Network, bags: np.ndarray) -> Iterator[tuple[BatchPlan, Batch]]:
        """Yields the bags in order, as plans and batches whose instances the network embedded."""

        def embed(batch: Batch) -> Array:
            return network.embed(batch.instances, batch.slots, batch.extras)

        embed_arrays = self._on_arrays(network, "embed", embed)
        plans = self.whole_bag_plans(bags)
        for plan, batch in zip(plans, self.feed()(plans), strict=True):
            yield plan, batch._replace(instances=embed_arrays(batch))

    def instance_features(
        self, network: Network, bags: np.ndarray
    ) -> Iterator[tuple[BatchPlan, np.ndarray]]:
        """Yields the bags in order, as plans and the network's [instances, width] for each."""
        for plan, batch in self.embedded(network, bags):
            embedded = batch.instances if network.runs_on_arrays else on_host(batch.instances)
            yield plan, np.asarray(network.instance_features(embedded, batch.extras))

    def head(self, network: Network) -> BatchFunction:
        """Returns `network.scores` for the batches that the method `embedded` yields."""

        def score_batch(batch: Batch) -> Array:
            return network.scores(batch.instances, batch.slots, batch.extras)

        return self._on_arrays(network, "head", score_batch)

    def _on_arrays(
        self, network: Network, key: Hashable, function: Callable[[Batch], Array]
    ) -> BatchFunction:
        """Returns a `function` of the network as it is, or traced if the network needs tensors."""
        return function if network.runs_on_arrays else self._traced(key, function)

    def _traced(self, key: Hashable, function: Callable[[Batch], Array]) -> BatchFunction:
        """Returns `function` as a graph, which is traced once and kept under `key`."""
        return self.trial.reused(key, lambda: trace_for_any_size(function))

    def _whole_bag_scorer(self, score_batch: BatchFunction, feed: Feed) -> Scorer:
        """Returns a scorer that takes the bags from `feed`, with all their instances."""
        workspace = self.trial.workspace

        def score(bags: np.ndarray) -> np.ndarray:
            # The empty array gives the result its shape if there are no bags.
            scores = [np.zeros((0, workspace.task.outputs), np.float32)]
            scores += [score_batch(batch) for batch in feed(self.whole_bag_plans(bags))]
            return workspace.placement.broadcast_from_chief(np.concatenate(scores))

        return score

    def validator(self, scorer: Scorer) -> Callable[[], Mapping[str, float]]:
        """Returns the function that gives the validation bags' figures, or none without bags."""
        workspace = self.trial.workspace
        bags = self.trial.validation

        def validate() -> Mapping[str, float]:
            if not len(bags):
                return {}
            return validation_figures(workspace.task, workspace.records, bags, scorer(bags))

        return validate

    def statistics_plans(self, bags: np.ndarray) -> list[BatchPlan]:
        """Returns the plans of an evenly spaced sample of the bags, to standardise by."""
        encoder = self.trial.encoder
        is_costly = encoder.has_regions or not encoder.frozen
        most_bags = _COSTLY_STATISTICS_BAGS if is_costly else _STATISTICS_BAGS
        return self.whole_bag_plans(bags[:: math.ceil(len(bags) / most_bags)])

    def sample_features(self, network: KerasNetwork) -> Iterator[np.ndarray]:
        """Yields the embeddings [instances, width] of some training bags, to standardise by."""
        for batch in self.feed()(self.statistics_plans(self.trial.train)):
            batch = on_host(batch)
            features = np.asarray(network.embed(batch.instances, batch.slots, batch.extras))
            if "regions" in batch.extras:
                features = features[has_area(batch.extras["regions"])]
            yield features.reshape(-1, features.shape[-1])
