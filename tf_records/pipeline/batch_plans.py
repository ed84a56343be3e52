"""Planning an epoch from the index alone: which bags share a batch, and which photos are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_records.pipeline.filling import CENTRE, DRAWS_A_SLOT, EMPTY, MIRRORED, Fill, Filling
from tf_records.records import Configuration, Records

_MOST_DEFAULT_SLOTS = 8


@dataclass(frozen=True)
class BatchPlan:
    """A batch before any instance is read. Each is listed once, however many slots use it."""

    bags: np.ndarray
    slots: np.ndarray
    """[bags, sub_bags, slots] int32: a position in `rows`, or EMPTY, or OPEN."""
    rows: np.ndarray
    crops: np.ndarray
    filling: Filling | None = None
    """None where empty slots stay empty."""

    def of_bags(self, part: slice) -> "BatchPlan":
        """Some of the bags, with only their own instances."""
        slots = self.slots[part].copy()
        kept, slots[slots >= 0] = np.unique(slots[slots >= 0], return_inverse=True)
        filling = self.filling and self.filling._replace(draws=self.filling.draws[part])
        return BatchPlan(self.bags[part], slots, self.rows[kept], self.crops[kept], filling)

    @property
    def configuration(self) -> Configuration:
        """The sub-bags that any of the bags has."""
        return tuple((self.slots != EMPTY).any(axis=(0, 2)).tolist())


@dataclass(frozen=True)
class Sampling:
    slots: Sequence[int]
    """For each sub-bag."""
    fill: Fill = "masked"
    whole_rounds: bool = True
    random_crops: bool = False
    """Where the fill does not dictate the crop."""
    mirror: bool = False
    hide_rate: float = 0.0
    """The chance of leaving out each sub-bag, and each photo; a bag always keeps one photo."""

    def left_over(self, counts: np.ndarray) -> np.ndarray:
        """Marks the [bags, sub_bags] that still have slots to fill after any whole rounds."""
        is_short = (counts > 0) & (counts < self.slots)
        is_uneven = np.array(self.slots) % np.maximum(counts, 1) > 0
        return is_short & is_uneven if self.whole_rounds else is_short


def default_slots(records: Records) -> list[int]:
    """Enough slots for 95% of each sub-bag's training bags, and at most 8."""
    counts = records.counts[records.labelled("train")]
    return [
        min(int(np.percentile(column[column > 0], 95, method="higher")), _MOST_DEFAULT_SLOTS)
        if column.any()
        else 1
        for column in counts.T
    ]


def epoch_plans(
    records: Records,
    bags: np.ndarray,
    sampling: Sampling,
    batch_size: int,
    random: np.random.Generator,
    richest_first: bool = False,
    by_configuration: bool = True,
) -> list[BatchPlan]:
    """Every bag once, in batches of one configuration each unless the model ignores sub-bags."""
    bags = random.permutation(bags)
    shown = _after_hiding(records.counts[bags], sampling.hide_rate, random)
    configurations, kinds = np.unique((shown > 0) & by_configuration, axis=0, return_inverse=True)
    order = random.permutation(len(configurations))
    if richest_first:
        order = order[np.argsort(-configurations[order].sum(axis=1), kind="stable")]
    layouts = []
    for kind in order:
        members = np.flatnonzero(kinds == kind)
        for part in np.array_split(members, -(-len(members) // batch_size)):
            layouts.append(_layout(records, bags[part], shown[part], sampling, random))
    return layouts if richest_first else [layouts[i] for i in random.permutation(len(layouts))]


def whole_bag_plans(
    records: Records, bags: np.ndarray, instances_per_batch: int
) -> list[BatchPlan]:
    """The bags in order, with every instance once, as prediction sees them."""
    sizes = records.counts[bags].sum(axis=1)
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // instances_per_batch)) + 1
    layouts = []
    for part in np.split(bags, starts) if len(bags) else []:
        counts = records.counts[part]
        used = np.arange(counts.max()) < counts[..., None]
        rows = records.rows(part)
        layouts.append(BatchPlan(part, _numbered(used), rows, np.full(len(rows), CENTRE)))
    return layouts


def row_plan(rows: np.ndarray, crop: int = CENTRE) -> BatchPlan:
    """Instances alone, in no bag."""
    return BatchPlan(rows[:0], np.zeros((0, 0, 0), np.int32), rows, np.full(len(rows), crop))


def single_photo_layouts(
    records: Records,
    bags: np.ndarray,
    sampling: Sampling,
    batch_size: int,
    random: np.random.Generator,
) -> list[BatchPlan]:
    """Every photo once, as a bag of its own.

    A bag's photos follow one another, so that a record is read for all of them, and a batch has
    work for every tower.
    """
    rows = records.rows(random.permutation(bags))
    layouts = []
    for part in np.split(rows, range(batch_size, len(rows), batch_size)):
        owners, sub_bags = records.locate(part)
        used = sub_bags[:, None, None] == np.arange(records.counts.shape[1])[:, None]
        crops = _free_crops(len(part), sampling, random)
        layouts.append(BatchPlan(owners, _numbered(used), part, crops))
    return layouts


def _numbered(used: np.ndarray) -> np.ndarray:
    slots = np.full(used.shape, EMPTY, np.int32)
    slots[used] = np.arange(used.sum())
    return slots


def _after_hiding(counts: np.ndarray, rate: float, random: np.random.Generator) -> np.ndarray:
    if not rate:
        return counts
    shown = random.binomial(counts, 1 - rate) * (random.random(counts.shape) >= rate)
    return np.where(shown.any(axis=1, keepdims=True), shown, counts)


def _free_crops(count: int, sampling: Sampling, random: np.random.Generator) -> np.ndarray:
    crops = (
        random.integers(MIRRORED, size=count) if sampling.random_crops else np.full(count, CENTRE)
    )
    return crops + MIRRORED * random.integers(2, size=count) if sampling.mirror else crops


def _layout(
    records: Records,
    bags: np.ndarray,
    shown: np.ndarray,
    sampling: Sampling,
    random: np.random.Generator,
) -> BatchPlan:
    counts = records.counts[bags]
    taken = np.minimum(shown, sampling.slots)
    positions = np.arange(max(counts.max(), *sampling.slots))
    photos = np.broadcast_to(positions, (*counts.shape, len(positions)))
    if (taken < counts).any():
        draws = np.where(photos < counts[..., None], random.random(photos.shape), 2)
        photos = np.where((taken < counts)[..., None], draws.argsort(axis=-1), photos)
    width = max(sampling.slots)
    rows = records.first_rows[bags][..., None] + photos[..., :width]
    rows = np.where(positions[:width] < taken[..., None], rows, EMPTY)
    crops = _free_crops(rows.size, sampling, random).reshape(rows.shape)
    filling = None
    if sampling.fill != "masked":
        draws = random.random((*counts.shape, DRAWS_A_SLOT * width), np.float32)
        filling = Filling(sampling.fill, sampling.whole_rounds, tuple(sampling.slots), draws)
    real = rows >= 0
    distinct, rows[real] = np.unique(rows[real] * 2 * MIRRORED + crops[real], return_inverse=True)
    own_rows, own_crops = np.divmod(distinct, 2 * MIRRORED)
    return BatchPlan(bags, rows.astype(np.int32), own_rows, own_crops, filling)
