"""Plans an epoch from the index alone: which bags share a batch, and which photos are drawn.

Every random choice is made here, before anything is read. So there is no shuffle buffer to save,
and workers with one seed plan the same epoch.

In the nested paper (Stec, Klabjan and Utke), sub-bag j takes a fixed number of instances, I_j.
These are its slots. A row is an instance's number among all those of the records.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tf_records.records import Configuration, Records

Fill = Literal["masked", "reproduction", "random", "optimization"]
"""What goes into the slots that a sub-bag has no photo for. "masked" leaves them empty. The others
are those of the paper's section "Variable instances within a sub-bag"."""

EMPTY = -1
"""A slot that counts for nothing."""
OPEN = -2
"""A slot that waits for a neutral instance: a made-up photo that embeds as its sub-bag's mean."""

# A crop is a point on a square grid of offsets, numbered row by row from the top left.
# MIRRORED is the number of those points, and adding it to a crop flips that left to right.
CROP_GRID = 9
MIRRORED = CROP_GRID**2
CROP_COUNT = 2 * MIRRORED
CENTRE = MIRRORED // 2
CORNERS = (0, CROP_GRID - 1, MIRRORED - CROP_GRID, MIRRORED - 1)

DRAWS_A_SLOT = 3
"""The random numbers that a fill needs for each slot: one for its crop, and two for the order."""

_DEFAULT_SLOTS_PERCENTILE = 95
_MOST_DEFAULT_SLOTS = 8


class FillRule(NamedTuple):
    """How the pipeline fills the slots of short sub-bags. Its graph is traced for each rule."""

    fill: Fill
    whole_rounds: bool
    """Whether every photo is first copied as often as all of them fit (the paper's "max exact
    fill"). Without that, optimization leaves open even the slots that a round would fill."""
    slots: tuple[int, ...]
    """The number of slots of each sub-bag."""


class Filling(NamedTuple):
    """What a plan leaves to the pipeline: a fill's rule, and all of its random choices."""

    rule: FillRule
    draws: np.ndarray
    """[bags, sub_bags, DRAWS_A_SLOT * slots] float32, uniform in [0, 1)."""


@dataclass(frozen=True)
class BatchPlan:
    """A batch before any instance is read. Each is listed once, however many slots use it."""

    bags: np.ndarray
    """[bags]: positions in the records' index."""
    slots: np.ndarray
    """[bags, sub_bags, slots] int32: a position in `rows`, or EMPTY, or OPEN."""
    rows: np.ndarray
    """[instances]: the row of each in the records."""
    crops: np.ndarray
    """[instances]: the crop of each."""
    filling: Filling | None = None
    """None where empty slots stay empty."""

    def of_bags(self, part: slice | np.ndarray) -> "BatchPlan":
        """Returns the plan of some of the bags, which lists only their instances."""
        slots = self.slots[part].copy()
        has_instance = slots >= 0
        kept, new_positions = np.unique(slots[has_instance], return_inverse=True)
        slots[has_instance] = new_positions
        filling = Filling(self.filling.rule, self.filling.draws[part]) if self.filling else None
        return BatchPlan(self.bags[part], slots, self.rows[kept], self.crops[kept], filling)

    @property
    def configuration(self) -> Configuration:
        """Marks the sub-bags that any of the bags has: the paper's delta_c."""
        return tuple((self.slots != EMPTY).any(axis=(0, 2)).tolist())


@dataclass(frozen=True)
class Sampling:
    """How training draws a bag's instances."""

    slots: Sequence[int]
    """The number of slots of each sub-bag."""
    fill: Fill = "masked"
    whole_rounds: bool = True
    """As in `FillRule`."""
    random_crops: bool = False
    """Whether to crop at random, where the fill does not dictate the crop."""
    mirror: bool = False
    """Whether to flip half of the photos."""
    hide_rate: float = 0.0
    """The chance of leaving out each sub-bag, and each photo; a bag always keeps one photo."""

    def left_over(self, counts: np.ndarray) -> np.ndarray:
        """Marks the sub-bags that still have slots to fill after any whole rounds of copies.

        `counts` is [bags, sub_bags], as is the result. In the paper these have o = I mod m > 0.
        """
        is_short = (counts > 0) & (counts < self.slots)
        if not self.whole_rounds:
            return is_short
        has_remainder = np.array(self.slots) % np.maximum(counts, 1) > 0
        return is_short & has_remainder


def all_rows(plans: Sequence[BatchPlan]) -> np.ndarray:
    """Returns the plans' rows, end to end."""
    return np.concatenate([plan.rows for plan in plans])


def fill_rule(plans: Sequence[BatchPlan]) -> FillRule | None:
    """Returns the rule that the plans share, or None if their empty slots stay empty."""
    filling = plans[0].filling if plans else None
    return filling.rule if filling else None


def default_slots(records: Records) -> list[int]:
    """Returns enough slots for each sub-bag in 95% of the training bags that have it, up to 8."""
    slots = []
    for counts in records.counts[records.labelled("train")].T:
        if counts.any():
            enough = np.percentile(counts[counts > 0], _DEFAULT_SLOTS_PERCENTILE, method="higher")
            slots.append(min(int(enough), _MOST_DEFAULT_SLOTS))
        else:
            slots.append(1)
    return slots


def epoch_plans(
    records: Records,
    bags: np.ndarray,
    sampling: Sampling,
    batch_size: int,
    random: np.random.Generator,
    richest_first: bool = False,
    by_configuration: bool = True,
) -> list[BatchPlan]:
    """Plans an epoch of training, which has each of `bags` once.

    With `by_configuration`, a batch's bags all have the same sub-bags, so that one graph serves
    them. A model that ignores sub-bags needs no such thing.

    The batches come in random order. With `richest_first` they come in the order of the paper's
    Phase 2: from the most sub-bags to the fewest, with ties at random.
    """
    bags = random.permutation(bags)
    shown_counts = _counts_after_hiding(records.counts[bags], sampling.hide_rate, random)
    # Without `by_configuration` all rows are equal, which puts all bags in one group.
    has_sub_bag = shown_counts > 0 if by_configuration else np.zeros(shown_counts.shape, bool)
    configurations, configuration_of_bag = np.unique(has_sub_bag, axis=0, return_inverse=True)
    order = random.permutation(len(configurations))
    if richest_first:
        sub_bag_counts = configurations[order].sum(axis=1)
        order = order[np.argsort(-sub_bag_counts, kind="stable")]

    plans = []
    for configuration in order:
        members = np.flatnonzero(configuration_of_bag == configuration)
        for batch in np.array_split(members, math.ceil(len(members) / batch_size)):
            plans.append(_sample_batch(records, bags[batch], shown_counts[batch], sampling, random))
    if richest_first:
        return plans
    return [plans[index] for index in random.permutation(len(plans))]


def whole_bag_plans(
    records: Records, bags: np.ndarray, instances_per_batch: int
) -> list[BatchPlan]:
    """Plans the bags in order, with the centre crop of every instance, as prediction sees them.

    A bag is never split, so a batch may run over `instances_per_batch` by part of its last bag.
    """
    if not len(bags):
        return []
    sizes = records.counts[bags].sum(axis=1)
    batch_of_bag = (np.cumsum(sizes) - sizes) // instances_per_batch
    plans = []
    for batch in np.split(bags, np.flatnonzero(np.diff(batch_of_bag)) + 1):
        counts = records.counts[batch]
        is_used = np.arange(counts.max()) < counts[..., None]
        rows = records.rows(batch)
        plans.append(BatchPlan(batch, _number_slots(is_used), rows, np.full(len(rows), CENTRE)))
    return plans


def crop_corner(crop: Any, margin: int) -> tuple[Any, Any]:
    """Returns the top and the left of a crop, in a photo that is `margin` pixels wider than it.

    `crop` is an integer or a tensor, and numbers a point on the grid of offsets.
    """
    grid_row = crop % MIRRORED // CROP_GRID
    grid_column = crop % CROP_GRID
    return grid_row * margin // (CROP_GRID - 1), grid_column * margin // (CROP_GRID - 1)


def row_plan(rows: np.ndarray, crop: int = CENTRE) -> BatchPlan:
    """Plans a batch that only loads these rows, all in one crop. It has no bags and no slots."""
    no_bags = rows[:0]
    return BatchPlan(no_bags, np.zeros((0, 0, 0), np.int32), rows, np.full(len(rows), crop))


def single_photo_plans(
    records: Records,
    bags: np.ndarray,
    sampling: Sampling,
    batch_size: int,
    random: np.random.Generator,
) -> list[BatchPlan]:
    """Plans an epoch of the paper's pretraining: every photo once, as a bag of one.

    A bag's photos follow one another, so that a record is read for all of them, and a batch has
    work for every tower.
    """
    all_rows = records.rows(random.permutation(bags))
    sub_bag_count = records.counts.shape[1]
    plans = []
    for rows in np.split(all_rows, range(batch_size, len(all_rows), batch_size)):
        bag_of_photo, sub_bag_of_photo = records.locate(rows)
        is_used = sub_bag_of_photo[:, None] == np.arange(sub_bag_count)
        slots = _number_slots(is_used[..., None])
        plans.append(BatchPlan(bag_of_photo, slots, rows, _draw_crops(len(rows), sampling, random)))
    return plans


def _number_slots(is_used: np.ndarray) -> np.ndarray:
    """Returns a table of slots that has 0, 1, 2, ... where `is_used`, and EMPTY elsewhere."""
    slots = np.full(is_used.shape, EMPTY, np.int32)
    slots[is_used] = np.arange(is_used.sum())
    return slots


def _counts_after_hiding(
    counts: np.ndarray, rate: float, random: np.random.Generator
) -> np.ndarray:
    """Returns how many of the [bags, sub_bags] instances are left after hiding some at random.

    Each instance and each whole sub-bag goes at `rate`. A bag that would lose all loses none.
    """
    if not rate:
        return counts
    kept_counts = random.binomial(counts, 1 - rate)
    keeps_sub_bag = random.random(counts.shape) >= rate
    shown_counts = np.where(keeps_sub_bag, kept_counts, 0)
    return np.where(shown_counts.any(axis=1, keepdims=True), shown_counts, counts)


def _draw_crops(count: int, sampling: Sampling, random: np.random.Generator) -> np.ndarray:
    """Returns `count` crops: central or random, and mirrored or not, as `sampling` says."""
    crops = np.full(count, CENTRE)
    if sampling.random_crops:
        crops = random.integers(MIRRORED, size=count)
    if sampling.mirror:
        crops += MIRRORED * random.integers(2, size=count)
    return crops


def _sample_batch(
    records: Records,
    bags: np.ndarray,
    shown_counts: np.ndarray,
    sampling: Sampling,
    random: np.random.Generator,
) -> BatchPlan:
    """Plans one batch, with at most `shown_counts` [bags, sub_bags] instances of each sub-bag."""
    rows = _sample_rows(records, bags, shown_counts, sampling.slots, random)
    crops = _draw_crops(rows.size, sampling, random).reshape(rows.shape)
    filling = None
    if sampling.fill != "masked":
        rule = FillRule(sampling.fill, sampling.whole_rounds, tuple(sampling.slots))
        shape = (*shown_counts.shape, DRAWS_A_SLOT * max(sampling.slots))
        filling = Filling(rule, random.random(shape, np.float32))

    # A row and a crop are packed into one number, to list each distinct pair once.
    has_instance = rows >= 0
    packed = rows[has_instance] * CROP_COUNT + crops[has_instance]
    distinct, positions = np.unique(packed, return_inverse=True)
    slots = np.full(rows.shape, EMPTY, np.int32)
    slots[has_instance] = positions
    distinct_rows, distinct_crops = np.divmod(distinct, CROP_COUNT)
    return BatchPlan(bags, slots, distinct_rows, distinct_crops, filling)


def _sample_rows(
    records: Records,
    bags: np.ndarray,
    shown_counts: np.ndarray,
    slot_counts: Sequence[int],
    random: np.random.Generator,
) -> np.ndarray:
    """Returns the row in each slot, [bags, sub_bags, slots], or EMPTY.

    A sub-bag that has more instances than it may show gets a random choice of them, without
    replacement: the paper's case m > I. Any other gets all of them, in order.
    """
    counts = records.counts[bags]
    taken_counts = np.minimum(shown_counts, slot_counts)
    positions = np.arange(max(counts.max(), *slot_counts))
    order = np.broadcast_to(positions, (*counts.shape, len(positions)))
    has_too_many = taken_counts < counts
    if has_too_many.any():
        # Sorting by random keys in [0, 1) shuffles. Positions past a sub-bag's end get 2: last.
        keys = np.where(positions < counts[..., None], random.random(order.shape), 2)
        order = np.where(has_too_many[..., None], keys.argsort(axis=-1), order)
    width = max(slot_counts)
    rows = records.first_rows[bags][..., None] + order[..., :width]
    return np.where(positions[:width] < taken_counts[..., None], rows, EMPTY)
