"""The tf.data pipeline from plans to cropped pixels: fill, read, decode and crop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import tensorflow as tf

from tf_records.photos.decoding import decode_stored, resize_photo
from tf_records.pipeline.batch_plans import (
    CENTRE,
    MIRRORED,
    BatchPlan,
    FillRule,
    all_rows,
    crop_corner,
    fill_rule,
    row_plan,
)
from tf_records.pipeline.fill import (
    PACKED_PLANS_SPEC,
    PackedPlans,
    PlannedBatch,
    filled_batches,
    pack_plans,
)
from tf_records.pipeline.loaded import HOST, LoadedBatch
from tf_records.pipeline.parallel import parallel_interleave, parallel_map, read_ahead
from tf_records.pipeline.read import (
    LOCATIONS_SPEC,
    PHOTOS_FEATURE,
    RecordLocations,
    explain_damage,
    read_feature,
    record_locations,
)
from tf_records.progress import progress
from tf_records.records import Records

_MOST_BYTES_IN_MEMORY = 2 * 2**30
_PHOTOS_PER_READ = 64


@dataclass(frozen=True)
class Framing:
    """How a photo becomes a network's square input."""

    size: int
    scaled_size: int
    """Photos are scaled to this, and cropped if it is more than `size`."""

    def crop(self, scaled: tf.Tensor, crop: tf.Tensor | int = CENTRE) -> tf.Tensor:
        """Cuts [..., size, size, 3] out of [..., scaled_size, scaled_size, 3].

        `crop` numbers a point on the grid of offsets (see `CROP_GRID`). If it also asks for a
        mirror image, the flip is left to the caller.
        """
        top, left = crop_corner(crop, self.scaled_size - self.size)
        cut = scaled[..., top : top + self.size, left : left + self.size, :]
        return tf.ensure_shape(cut, [*scaled.shape[:-3], self.size, self.size, 3])


def pixel_batches(
    records: Records, framing: Framing | None, plans: Sequence[BatchPlan]
) -> Iterator[LoadedBatch]:
    """Yields each plan's photos, as float32 [instances, size, size, 3] in the host's memory.

    They are read ahead. Without a `framing` the photos stay encoded, as strings [instances].
    """
    if not plans:
        return
    rows = all_rows(plans)
    bag_of_row, _ = records.locate(rows)
    bags, record_of_row = np.unique(bag_of_row, return_inverse=True)
    # A photo's address is its record's position in `bags`, and its own position in that record.
    addresses = np.stack([record_of_row, records.positions_in_record(rows)], axis=1)
    with tf.device(HOST):
        pipeline = _pipeline_from_records(framing, fill_rule(plans))
        batches = iter(pipeline(pack_plans(plans, addresses), record_locations(records, bags)))
    with explain_damage(records, bags):
        yield from batches


class RepeatedPhotos:
    """`pixel_batches` for many epochs: the photos of `rows` are decoded once, if they fit."""

    def __init__(self, records: Records, framing: Framing, rows: np.ndarray) -> None:
        self._records = records
        self._framing = framing
        self._rows = np.sort(rows)
        self._shape = (len(rows), framing.scaled_size, framing.scaled_size, 3)

    def __call__(self, plans: Sequence[BatchPlan]) -> Iterator[LoadedBatch]:
        """Yields what `pixel_batches` would, from memory unless the photos are too many for it."""
        if not plans or np.prod(self._shape) > _MOST_BYTES_IN_MEMORY:
            return pixel_batches(self._records, self._framing, plans)
        addresses = np.searchsorted(self._rows, all_rows(plans))[:, None]
        with tf.device(HOST):
            pipeline = _pipeline_from_memory(self._framing, fill_rule(plans))
            return iter(pipeline(pack_plans(plans, addresses), self._scaled_photos))

    @cached_property
    def _scaled_photos(self) -> tf.Tensor:
        """Decodes every photo, to uint8 [rows, scaled_size, scaled_size, 3], before any crop."""
        uncropped = Framing(self._framing.scaled_size, self._framing.scaled_size)
        starts = range(0, len(self._rows), _PHOTOS_PER_READ)
        plans = [row_plan(self._rows[start : start + _PHOTOS_PER_READ]) for start in starts]
        batches = pixel_batches(self._records, uncropped, plans)
        pixels = np.empty(self._shape, np.uint8)
        shown_starts = progress(starts, "Decoding", len(starts), "batches")
        for start, batch in zip(shown_starts, batches, strict=True):
            pixels[start : start + _PHOTOS_PER_READ] = batch.instances.numpy()
        return tf.constant(pixels)


@cache
def _pipeline_from_records(
    framing: Framing | None, rule: FillRule | None
) -> tf.types.experimental.PolymorphicFunction:
    """Returns a traced function from plans and record locations to a data set of `LoadedBatch`.

    A photo's address is its record's position among the locations, and its own in that record.
    """

    def pipeline(packed: PackedPlans, locations: RecordLocations) -> tf.data.Dataset:
        encoded = parallel_interleave(
            filled_batches(packed, rule), lambda batch: _read_photos(batch, locations)
        )
        if framing is None:
            loaded = parallel_map(encoded, lambda batch, photos: LoadedBatch(photos, batch.slots))
        else:
            loaded = _crop_photos(_decode_photos(encoded, framing.scaled_size), framing)
        return read_ahead(loaded)

    signature = [PACKED_PLANS_SPEC, LOCATIONS_SPEC]
    return tf.function(pipeline, input_signature=signature, autograph=False)


@cache
def _pipeline_from_memory(
    framing: Framing, rule: FillRule | None
) -> tf.types.experimental.PolymorphicFunction:
    """Returns a traced function from plans and scaled photos to a data set of `LoadedBatch`.

    A photo's address is its position among the scaled photos.
    """

    def pipeline(packed: PackedPlans, scaled_photos: tf.Tensor) -> tf.data.Dataset:
        def fetch(batch: PlannedBatch) -> tuple[PlannedBatch, tf.Tensor]:
            return batch, tf.gather(scaled_photos, batch.addresses[:, 0])

        return read_ahead(_crop_photos(parallel_map(filled_batches(packed, rule), fetch), framing))

    photos_spec = tf.TensorSpec([None, framing.scaled_size, framing.scaled_size, 3], tf.uint8)
    return tf.function(pipeline, input_signature=[PACKED_PLANS_SPEC, photos_spec], autograph=False)


def _read_photos(batch: PlannedBatch, locations: RecordLocations) -> tf.data.Dataset:
    """Returns a data set of one element: the batch, and its encoded photos [instances].

    Each record that the batch needs is read once.
    """
    needed_records, record_of_photo = tf.unique(batch.addresses[:, 0], tf.int64)
    needed = RecordLocations(*(tf.gather(field, needed_records) for field in locations))
    # One table [records, photos], padded with empty strings.
    tables = read_feature(needed, PHOTOS_FEATURE).padded_batch(tf.size(needed_records, tf.int64))
    cells = tf.stack([record_of_photo, batch.addresses[:, 1]], axis=1)
    return parallel_map(tables, lambda table: (batch, tf.gather_nd(table, cells)))


def _decode_photos(encoded: tf.data.Dataset, side: int) -> tf.data.Dataset:
    """Turns each (batch, encoded photos) into (batch, uint8 [instances, side, side, 3])."""

    def decode_one(photo: tf.Tensor) -> tf.Tensor:
        return resize_photo(decode_stored(photo), side)

    def decode(batch: PlannedBatch, photos: tf.Tensor) -> tuple[PlannedBatch, tf.Tensor]:
        spec = tf.TensorSpec([side, side, 3], tf.uint8)
        return batch, tf.map_fn(decode_one, photos, fn_output_signature=spec)

    return parallel_map(encoded, decode)


def _crop_photos(scaled: tf.data.Dataset, framing: Framing) -> tf.data.Dataset:
    """Turns each (batch, scaled photos) into a `LoadedBatch`, cropped and mirrored as planned."""

    def crop_one(photo_and_crop: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        photo, crop = photo_and_crop
        pixels = framing.crop(photo, crop)
        return tf.cond(crop >= MIRRORED, lambda: tf.reverse(pixels, [1]), lambda: pixels)

    def crop_all(batch: PlannedBatch, photos: tf.Tensor) -> LoadedBatch:
        spec = tf.TensorSpec([framing.size, framing.size, 3], tf.uint8)
        cropped = tf.map_fn(crop_one, (photos, batch.crops), fn_output_signature=spec)
        return LoadedBatch(tf.cast(cropped, tf.float32), batch.slots)

    return parallel_map(scaled, crop_all)
