"""The tf.data pipeline from a plan to cropped pixels: fill, read, parse, decode and crop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_records.photos.decoding import decode_stored, resize_photo
from tf_records.pipeline.batch_plans import BatchPlan, row_plan
from tf_records.pipeline.fill_stage import Planned
from tf_records.pipeline.filling import CENTRE, CROP_GRID, MIRRORED
from tf_records.pipeline.plan_stage import (
    AT_ONCE,
    HOST,
    PLAN_SPEC,
    FillRule,
    Plan,
    all_rows,
    fill_rule,
    filled_batches,
    in_parallel,
    joined,
    read_ahead,
)
from tf_records.pipeline.read_stage import (
    PHOTOS,
    PLACES_SPEC,
    Places,
    explained_damage,
    places_of,
    stored_lists,
)
from tf_records.progress import progress
from tf_records.records import Records

_MOST_HELD_BYTES = 2 * 2**30
_PHOTOS_PER_READ = 64


class Loaded(NamedTuple):
    """A layout with its sub-bags filled and its instances read."""

    instances: Any
    slots: Any


@dataclass(frozen=True)
class Framing:
    """How a photo becomes a network's square input."""

    size: int
    scaled_size: int
    """Photos are scaled to this, and cropped if it is more than `size`."""

    def crop(self, scaled: tf.Tensor, crop: tf.Tensor | int = CENTRE) -> tf.Tensor:
        """Cuts [..., size, size, 3] out of [..., scaled_size, scaled_size, 3], unmirrored."""
        margin = self.scaled_size - self.size
        top = crop % MIRRORED // CROP_GRID * margin // (CROP_GRID - 1)
        left = crop % CROP_GRID * margin // (CROP_GRID - 1)
        cut = scaled[..., top : top + self.size, left : left + self.size, :]
        return tf.ensure_shape(cut, [*scaled.shape[:-3], self.size, self.size, 3])


def pixel_batches(
    records: Records, framing: Framing | None, layouts: Sequence[BatchPlan]
) -> Iterator[Loaded]:
    """For each layout, float32 [instances, size, size, 3] in the host's memory, read ahead.

    Without a `framing` the photos stay encoded.
    """
    if not layouts:
        return
    rows = all_rows(layouts)
    bags, owners = np.unique(records.locate(rows)[0], return_inverse=True)
    addresses = np.stack([owners, records.stored_places(rows)], axis=1)
    with tf.device(HOST):
        pipeline = _from_records(framing, fill_rule(layouts))
        batches = iter(pipeline(joined(layouts, addresses), places_of(records, bags)))
    with explained_damage(records, bags):
        yield from batches


class RepeatedPhotos:
    """`pixel_batches` for many epochs: photos are decoded once, if they fit in memory."""

    def __init__(self, records: Records, framing: Framing, rows: np.ndarray) -> None:
        self._records, self._framing, self._rows = records, framing, np.sort(rows)
        self._shape = (len(rows), framing.scaled_size, framing.scaled_size, 3)

    def __call__(self, layouts: Sequence[BatchPlan]) -> Iterator[Loaded]:
        if not layouts or np.prod(self._shape) > _MOST_HELD_BYTES:
            return pixel_batches(self._records, self._framing, layouts)
        addresses = np.searchsorted(self._rows, all_rows(layouts))[:, None]
        with tf.device(HOST):
            pipeline = _from_memory(self._framing, fill_rule(layouts))
            return iter(pipeline(joined(layouts, addresses), self._decoded))

    @cached_property
    def _decoded(self) -> tf.Tensor:
        whole = Framing(self._framing.scaled_size, self._framing.scaled_size)
        starts = range(0, len(self._rows), _PHOTOS_PER_READ)
        layouts = [row_plan(self._rows[at : at + _PHOTOS_PER_READ]) for at in starts]
        batches = pixel_batches(self._records, whole, layouts)
        pixels = np.empty(self._shape, np.uint8)
        for at, batch in zip(
            progress(starts, "Decoding", len(starts), "batches"), batches, strict=True
        ):
            pixels[at : at + _PHOTOS_PER_READ] = batch.instances.numpy()
        return tf.constant(pixels)


@cache
def _from_records(
    framing: Framing | None, rule: FillRule
) -> tf.types.experimental.PolymorphicFunction:
    def pipeline(plan: Plan, places: Places) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def read(batch: Planned) -> tf.data.Dataset:
            bags, owners = tf.unique(batch.addresses[:, 0], tf.int64)
            wanted = tf.stack([owners, batch.addresses[:, 1]], axis=1)
            photos = stored_lists(Places(*(tf.gather(part, bags) for part in places)), PHOTOS)
            by_bag = photos.padded_batch(tf.size(bags, tf.int64))
            return in_parallel(by_bag, lambda table: (batch, tf.gather_nd(table, wanted)))

        encoded = filled_batches(plan, rule).interleave(
            read, num_parallel_calls=AT_ONCE, deterministic=True
        )
        if not framing:
            return read_ahead(in_parallel(encoded, lambda batch, own: Loaded(own, batch.slots)))
        return _cropped(_decoded(encoded, framing.scaled_size), framing)

    return tf.function(pipeline, input_signature=[PLAN_SPEC, PLACES_SPEC], autograph=False)


@cache
def _from_memory(framing: Framing, rule: FillRule) -> tf.types.experimental.PolymorphicFunction:
    def pipeline(plan: Plan, decoded: tf.Tensor) -> tf.data.Dataset:
        def fetch(batch: Planned) -> tuple[Planned, tf.Tensor]:
            return batch, tf.gather(decoded, batch.addresses[:, 0])

        return _cropped(in_parallel(filled_batches(plan, rule), fetch), framing)

    photos = tf.TensorSpec([None, framing.scaled_size, framing.scaled_size, 3], tf.uint8)
    return tf.function(pipeline, input_signature=[PLAN_SPEC, photos], autograph=False)


def _decoded(encoded: tf.data.Dataset, side: int) -> tf.data.Dataset:
    def one(photo: tf.Tensor) -> tf.Tensor:
        return resize_photo(decode_stored(photo), side)

    def decode(batch: Planned, photos: tf.Tensor) -> tuple[Planned, tf.Tensor]:
        shape = tf.TensorSpec([side, side, 3], tf.uint8)
        return batch, tf.map_fn(one, photos, fn_output_signature=shape)

    return in_parallel(encoded, decode)


def _cropped(scaled: tf.data.Dataset, framing: Framing) -> tf.data.Dataset:
    def one(photo: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        pixels = framing.crop(*photo)
        return tf.cond(photo[1] >= MIRRORED, lambda: tf.reverse(pixels, [1]), lambda: pixels)

    def crop(batch: Planned, photos: tf.Tensor) -> Loaded:
        shape = tf.TensorSpec([framing.size, framing.size, 3], tf.uint8)
        cut = tf.map_fn(one, (photos, batch.crops), fn_output_signature=shape)
        return Loaded(tf.cast(cut, tf.float32), batch.slots)

    return read_ahead(in_parallel(scaled, crop))
