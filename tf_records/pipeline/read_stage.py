"""The pipeline's stages that read records at their offsets, in a planned order, and parse them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_records import storage
from tf_records.pipeline.plan_stage import AT_ONCE, HOST, in_parallel, read_ahead
from tf_records.records import Records

PHOTOS, VECTORS = "photo/encoded", "vectors/float32"
# A record's length and that length's checksum come before the offset in the index.
_HEADER_BYTES = 12


class Places(NamedTuple):
    """Of some bags' records."""

    files: tf.Tensor
    offsets: tf.Tensor
    lengths: tf.Tensor


PLACES_SPEC = Places(*(tf.TensorSpec([None], kind) for kind in (tf.string, tf.int64, tf.int32)))


def places_of(records: Records, bags: np.ndarray) -> Places:
    entries = [records.entries[bag] for bag in bags]
    shards = {entry.shard for entry in entries}
    paths = {shard: os.fsencode(storage.join(records.folder, shard)) for shard in shards}
    return Places(
        tf.constant([paths[entry.shard] for entry in entries], tf.string),
        tf.constant([entry.offset - _HEADER_BYTES for entry in entries], tf.int64),
        tf.constant([entry.length for entry in entries], tf.int32),
    )


def stored_lists(places: Places, key: str) -> tf.data.Dataset:
    """For each record, its list of bytes named `key`. TensorFlow verifies the checksums."""

    @tf.autograph.experimental.do_not_convert
    def read(place: Places) -> tf.data.Dataset:
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=place.files, byte_offsets=place.offsets, compression_type="", buffer_size=0
        )
        record = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(1)
        # A shard that ends before the offset would otherwise give nothing, in silence.
        record = record.apply(tf.data.experimental.assert_cardinality(1))
        return tf.data.Dataset.zip(record, tf.data.Dataset.from_tensors(place.lengths))

    def parse(record: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.assert_equal(tf.strings.length(record), length)]):
            listed = tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True)
            return tf.io.parse_single_example(record, {key: listed})[key]

    records = tf.data.Dataset.from_tensor_slices(places).interleave(
        read, num_parallel_calls=AT_ONCE, deterministic=True
    )
    return in_parallel(records, parse)


@contextmanager
def explained_damage(records: Records, bags: np.ndarray) -> Iterator[None]:
    """tf.data buries a damaged record in a traceback; reading it alone names it, and the remedy."""
    try:
        yield
    except tf.errors.OpError:
        for bag in bags:
            records.read(bag)
        raise


def stored_vectors(records: Records, bags: np.ndarray) -> Iterator[np.ndarray]:
    """Each bag's [instances, width]."""
    with tf.device(HOST):
        flat = _vector_pipeline()(places_of(records, bags))
    with explained_damage(records, bags):
        for values in flat.as_numpy_iterator():
            yield values.reshape(-1, records.description.feature_width)


@cache
def _vector_pipeline() -> tf.types.experimental.PolymorphicFunction:
    def decode(parts: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_raw(tf.strings.reduce_join(parts), tf.float32)

    def pipeline(places: Places) -> tf.data.Dataset:
        return read_ahead(in_parallel(stored_lists(places, VECTORS), decode))

    return tf.function(pipeline, input_signature=[PLACES_SPEC], autograph=False)
