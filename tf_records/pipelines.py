"""The tf.data pipeline from stored photos to cropped pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import tensorflow as tf

from tf_records.bag import Photo
from tf_records.errors import InputError
from tf_records.filling import CENTRE, CROP_GRID, MIRRORED
from tf_records.photos.decoding import decode_stored, resize_photo
from tf_records.records import Records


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


def stored_photos(records: Records, rows: np.ndarray) -> list[Photo]:
    bags, _ = records.locate(rows)
    read = {bag: records.read(bag).photos for bag in set(bags.tolist())}
    positions = rows - records.first_rows[bags, 0]
    return [read[bag][position] for bag, position in zip(bags, positions, strict=True)]


def pixel_batches(
    records: Records, framing: Framing, wanted: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Iterator[tf.Tensor]:
    """For each (rows, crops), uint8 [rows, size, size, 3], decoded ahead of the reader."""
    failures: list[InputError] = []

    def encoded() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        try:
            for rows, crops in wanted:
                contents = [photo.content for photo in stored_photos(records, rows)]
                yield np.array(contents, dtype=object), crops
        except InputError as error:  # tf.data would bury the message in a traceback.
            failures.append(error)

    signature = (tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32))
    dataset = tf.data.Dataset.from_generator(encoded, output_signature=signature)
    yield from dataset.map(_decoder(framing), num_parallel_calls=2).prefetch(2)
    if failures:
        raise failures[0]


@cache
def _decoder(framing: Framing) -> tf.types.experimental.PolymorphicFunction:
    def one(photo: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        encoded, crop = photo
        pixels = framing.crop(resize_photo(decode_stored(encoded), framing.scaled_size), crop)
        return tf.cond(crop >= MIRRORED, lambda: tf.reverse(pixels, [1]), lambda: pixels)

    def decode(encoded: tf.Tensor, crops: tf.Tensor) -> tf.Tensor:
        shape = tf.TensorSpec([framing.size, framing.size, 3], tf.uint8)
        return tf.map_fn(one, (encoded, crops), fn_output_signature=shape)

    return tf.function(decode, autograph=False)
