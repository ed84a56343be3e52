"""What a phase feeds the towers: pixels, or the stored output of the blocks that are locked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Instances
from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.methods.miml.annotations import privileged_extras
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import NeutralFill, Place, neutral_fill_for, with_neutrals
from nested_mil_tf.train_loop.feeds import Batch, Feed, any_size
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import Scorer, TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans

_MOST_STORED_BYTES = 8 * 2**30
_SOLVE_BATCH = 128


class TowerInputs:
    def __init__(
        self, network: NestedNetwork, trial: Trial[NestedConfig], instances: Instances | None
    ) -> None:
        """`instances` enter block 0, if they are not the encoder's own."""
        self._instances = instances
        self._network, self._trial, self._data = network, trial, TrialData(trial)
        self._bags = np.concatenate([trial.train, trial.validation])
        self._stores: dict[int, Instances] = {}
        self._sampling = sampling = trial.config.sampling()
        solves = sampling.fill == "optimization"
        has_open = sampling.left_over(trial.records.counts).any()
        self._neutral = self._make_neutral_fill() if solves and has_open else None
        self._only_centre_crops = sampling.fill == "masked" or (solves and not has_open)

    def entering_at(self, lowest_unlocked: int, individual: bool) -> tuple[int, Feed, Scorer]:
        """The block at which instances will enter, the training feed, and a scorer."""
        network, trial = self._network, self._trial
        start = lowest_unlocked if self._can_store(lowest_unlocked) else 0
        instances = self._stored(start) if start else self._instances
        # What lies above the lowest unlocked block is about to go stale.
        self._stores = {at: store for at, store in self._stores.items() if at <= lowest_unlocked}
        feed = self._data.feed(instances, privileged_extras(trial))
        if self._neutral and not individual:
            feed = self._with_solved(feed) if start == network.depth else self._neutral.feed(feed)

        def scores(batch: Batch) -> tf.Tensor:
            graph = network.graph(None, start, individual)
            return graph([batch.instances, batch.slots], training=False)

        return (
            start,
            feed,
            self._data.scorer((start, individual), scores, self._data.feed(instances)),
        )

    def _can_store(self, start: int) -> bool:
        """A fill's crops and solves are worth storing only for the head's many epochs."""
        network = self._network
        if not network.backbone or not start:
            return False
        return start == network.depth or self._stores_every_block

    @cached_property
    def _stores_every_block(self) -> bool:
        """Blocks unlock from the top, so one pass gives the inputs of all the later phases."""
        backbone, trial = self._network.backbone, self._trial
        assert backbone
        values = sum(int(np.prod(shape)) for shape in backbone.block_shapes)
        size = (
            values
            * tf.as_dtype(trial.config.precision).size
            * trial.records.counts[self._bags].sum()
        )
        return trial.config.paper_schedule and self._only_centre_crops and size < _MOST_STORED_BYTES

    def _stored(self, stop: int) -> Instances:
        if stop in self._stores:
            return self._stores[stop]
        network, trial = self._network, self._trial
        start = stop - 1 if self._stores_every_block else 0
        feed = self._data.feed(self._stored(start) if start else None)
        advance = any_size(lambda batch: network.advance(batch.instances, batch.slots, start, stop))

        def compute(rows: np.ndarray, crop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            layouts = [
                replace(layout, crops=np.full_like(layout.crops, crop))
                for layout in self._data.whole_bag_plans(self._bags)
            ]
            for layout, batch in zip(layouts, feed(layouts), strict=True):
                yield layout.rows, advance(batch)

        self._stores[stop] = FeatureStore(trial.records.rows(self._bags), compute)
        return self._stores[stop]

    def _make_neutral_fill(self) -> NeutralFill:
        trial = self._trial
        fill = neutral_fill_for(self._network, trial.encoder)
        trial.board.solver_log = fill.take_log
        if not trial.encoder.frozen:
            trial.checkpoint.track("neutral", fill)
        return fill

    def _with_solved(self, embeddings: Feed) -> Feed:
        """Locked towers are solved once a phase, and a frozen backbone once for all trials."""
        trial, workspace = self._trial, self._trial.workspace
        encoder, neutral = trial.encoder, self._neutral
        assert neutral
        sampling = replace(self._sampling, mirror=False)
        bags = workspace.bags if encoder.frozen else trial.train
        bags = bags[sampling.left_over(trial.records.counts[bags]).any(axis=1)]

        @cache
        def solve() -> dict[Place, np.ndarray]:
            random = np.random.default_rng(0)
            layouts = epoch_plans(trial.records, bags, sampling, _SOLVE_BATCH, random)
            photos = self._data.feed(encoder.raw(trial.records, trial.records.rows(bags)))
            return neutral.embeddings(photos, layouts)

        def filled(layouts: Sequence[BatchPlan]) -> Iterator[Batch]:
            key = ("neutral", encoder.key, repr(sampling))
            solved = workspace.memo.get(key, solve) if encoder.frozen else solve()
            for layout, batch in zip(layouts, embeddings(layouts), strict=True):
                yield with_neutrals(layout, batch, solved)

        return filled
