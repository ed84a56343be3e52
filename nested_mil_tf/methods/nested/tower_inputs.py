"""What a phase feeds the towers: pixels, or the cached output of the blocks that are locked.

A locked block gives the same output in every epoch. So where memory allows, instances go through
the locked blocks once, and each step starts at the lowest unlocked block.

A slot is open if the fill "optimization" has no photo for it. It then gets a neutral instance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import InstanceLoader
from nested_mil_tf.encoders.feature_store import FeatureStore
from nested_mil_tf.methods.miml.privileged import privileged_extras
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import (
    NeutralFill,
    SubBagKey,
    neutral_fill_for,
    with_neutrals,
)
from nested_mil_tf.train_loop.feeds import Batch, Feed, trace_for_any_size
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import Scorer, TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans

_MOST_CACHED_BYTES = 8 * 2**30
_BAGS_A_SOLVE = 128


class PhaseInputs(NamedTuple):
    """How one phase gets its batches."""

    start: int
    """The block at which their instances enter the towers."""
    feed: Feed
    """The training batches, with any neutral instances and privileged data."""
    scorer: Scorer
    """Scores whole bags, for validation."""


class TowerInputs:
    """Gives each of a trial's phases its inputs, and keeps the caches that they can share."""

    def __init__(
        self, network: NestedNetwork, trial: Trial[NestedConfig], instances: InstanceLoader | None
    ) -> None:
        """Takes `instances`, which loads the towers' input, or None for the encoder's own."""
        self._network = network
        self._trial = trial
        self._instances = instances
        self._data = TrialData(trial)
        self._bags = np.concatenate([trial.train, trial.validation])
        self._cached_inputs_of_block: dict[int, InstanceLoader] = {}
        self._sampling = trial.config.sampling()

        solves = self._sampling.fill == "optimization"
        has_open_slots = self._sampling.left_over(trial.records.counts).any()
        self._neutral_fill = self._make_neutral_fill() if solves and has_open_slots else None
        # A cache is computed anew for each crop, and copies of a photo all take the same one.
        only_copies = solves and not has_open_slots
        self._fill_adds_no_crops = self._sampling.fill == "masked" or only_copies

    def for_phase(self, lowest_unlocked: int, individual: bool) -> PhaseInputs:
        """Returns the inputs of a phase that trains the blocks from `lowest_unlocked` up.

        An `individual` phase trains on single photos, which need no neutral instances.
        """
        network = self._network
        start = lowest_unlocked if self._should_cache(lowest_unlocked) else 0
        instances = self._cached_inputs(start) if start else self._instances
        # This phase changes the unlocked blocks, so the caches of their outputs are dropped.
        self._cached_inputs_of_block = {
            block: cached
            for block, cached in self._cached_inputs_of_block.items()
            if block <= lowest_unlocked
        }

        feed = self._data.feed(instances, privileged_extras(self._trial))
        if self._neutral_fill and not individual:
            if start == network.depth:
                feed = self._with_neutral_embeddings(feed, self._neutral_fill)
            else:
                feed = self._neutral_fill.feed(feed)

        def scores(batch: Batch) -> tf.Tensor:
            graph = network.graph(None, start, individual)
            return graph([batch.instances, batch.slots], training=False)

        scorer = self._data.scorer((start, individual), scores, self._data.feed(instances))
        return PhaseInputs(start, feed, scorer)

    def _should_cache(self, block: int) -> bool:
        """Whether to cache what enters `block`.

        At the towers' depth that is their embeddings, which are always worth caching for the
        head's many epochs. Nothing comes before block 0, and a frozen encoder has its own cache.
        """
        # The network has a backbone of its own only if that is fine-tuned.
        if not self._network.backbone or block == 0:
            return False
        return block == self._network.depth or self._caches_every_block

    @cached_property
    def _caches_every_block(self) -> bool:
        """Whether to cache each block's input, for the paper's steps that unlock block by block.

        The caches must fit `_MOST_CACHED_BYTES`, and the fill must add no crops. Blocks unlock from
        the top, so those below are still unchanged, and one pass gives the inputs of all steps.
        """
        backbone = self._network.backbone
        trial = self._trial
        assert backbone
        if not (trial.config.paper_schedule and self._fill_adds_no_crops):
            return False
        values_a_photo = sum(int(np.prod(shape)) for shape in backbone.block_shapes)
        bytes_a_photo = values_a_photo * tf.as_dtype(trial.config.precision).size
        return bytes_a_photo * trial.records.counts[self._bags].sum() < _MOST_CACHED_BYTES

    def _cached_inputs(self, block: int) -> InstanceLoader:
        """Returns a cache of what enters `block`, which computes each crop when first asked.

        If every block is cached, it computes from the cache below, and otherwise from pixels.
        """
        if block in self._cached_inputs_of_block:
            return self._cached_inputs_of_block[block]
        network = self._network
        start = block - 1 if self._caches_every_block else 0
        feed = self._data.feed(self._cached_inputs(start) if start else None)
        run_blocks = trace_for_any_size(
            lambda batch: network.run_blocks(batch.instances, batch.slots, start, stop=block)
        )

        def compute(rows: np.ndarray, crop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """Computes one crop of all the bags' instances, which is what `rows` always lists."""
            # Whole bags, since only an instance's sub-bag says which tower it takes.
            plans = [
                replace(plan, crops=np.full_like(plan.crops, crop))
                for plan in self._data.whole_bag_plans(self._bags)
            ]
            for plan, batch in zip(plans, feed(plans), strict=True):
                yield plan.rows, run_blocks(batch)

        cached = FeatureStore(self._trial.records.rows(self._bags), compute)
        self._cached_inputs_of_block[block] = cached
        return cached

    def _make_neutral_fill(self) -> NeutralFill:
        """Returns a fill that logs to TensorBoard, and is in the checkpoint if the towers learn."""
        trial = self._trial
        fill = neutral_fill_for(self._network, trial.encoder)
        trial.board.solver_log = fill.take_log
        if not trial.encoder.frozen:
            trial.checkpoint.track("neutral", fill)
        return fill

    def _with_neutral_embeddings(self, embeddings: Feed, fill: NeutralFill) -> Feed:
        """Returns the feed `embeddings`, with neutral instances' embeddings in its open slots.

        It serves phases in which no block learns. A sub-bag's neutral instance then stays the same,
        so all are solved from pixels when the first batch is asked for, and only their embeddings
        are kept. With a fine-tuned backbone they hold for this phase alone, and cover the training
        bags. With a frozen one they cover all bags, and the workspace keeps them for every trial.
        """
        trial = self._trial
        records = trial.records
        encoder = trial.encoder
        # One solution serves every epoch, so it is made from the photos as they are, unflipped.
        sampling = replace(self._sampling, mirror=False)
        bags = trial.workspace.bags if encoder.frozen else trial.train
        has_open_slots = sampling.left_over(records.counts[bags]).any(axis=1)
        open_bags = bags[has_open_slots]

        @cache
        def solve() -> dict[SubBagKey, np.ndarray]:
            """Returns each open sub-bag's neutral embedding. Every epoch asks; the first solves."""
            random = np.random.default_rng(0)
            plans = epoch_plans(records, open_bags, sampling, _BAGS_A_SOLVE, random)
            pixels = self._data.feed(encoder.raw(records, records.rows(open_bags)))
            return fill.embeddings(pixels, plans)

        def filled(plans: Sequence[BatchPlan]) -> Iterator[Batch]:
            if encoder.frozen:
                neutrals = trial.workspace.memo.get(("neutral", encoder.key, repr(sampling)), solve)
            else:
                neutrals = solve()
            for plan, batch in zip(plans, embeddings(plans), strict=True):
                yield with_neutrals(plan, batch, neutrals)

        return filled
