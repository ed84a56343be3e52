"""The pipeline's stage that reads TFRecords at their offsets, in any order, and parses them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_records import storage
from tf_records.pipeline.loaded import HOST
from tf_records.pipeline.parallel import parallel_interleave, parallel_map, read_ahead
from tf_records.records import Records

PHOTOS_FEATURE = "photo/encoded"
_VECTORS_FEATURE = "vectors/float32"
# The index's offset is that of a record's content. TensorFlow reads from the header before it,
# which holds the record's length and that length's checksum.
_HEADER_BYTES = 12


class RecordLocations(NamedTuple):
    """Where some bags' records lie. Each tensor is [bags]."""

    files: tf.Tensor
    offsets: tf.Tensor
    lengths: tf.Tensor


LOCATIONS_SPEC = RecordLocations(
    files=tf.TensorSpec([None], tf.string),
    offsets=tf.TensorSpec([None], tf.int64),
    lengths=tf.TensorSpec([None], tf.int32),
)


def record_locations(records: Records, bags: np.ndarray) -> RecordLocations:
    """Returns each bag's shard, the offset of its record's header, and its content's length."""
    entries = [records.entries[bag] for bag in bags]
    shards = {entry.shard for entry in entries}
    paths = {shard: os.fsencode(storage.join(records.folder, shard)) for shard in shards}
    return RecordLocations(
        files=tf.constant([paths[entry.shard] for entry in entries], tf.string),
        offsets=tf.constant([entry.offset - _HEADER_BYTES for entry in entries], tf.int64),
        lengths=tf.constant([entry.length for entry in entries], tf.int32),
    )


def read_feature(locations: RecordLocations, feature: str) -> tf.data.Dataset:
    """Returns a data set with each record's list of bytes named `feature`, as a string tensor.

    TensorFlow verifies the checksums, and a record's length must be the one in the index.
    """

    def open_record(location: RecordLocations) -> tf.data.Dataset:
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=location.files,
            byte_offsets=location.offsets,
            compression_type="",
            buffer_size=0,
        )
        record = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(1)
        # A shard that ends before the offset would otherwise give nothing, in silence.
        record = record.apply(tf.data.experimental.assert_cardinality(1))
        return tf.data.Dataset.zip(record, tf.data.Dataset.from_tensors(location.lengths))

    def parse(record: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.assert_equal(tf.strings.length(record), length)]):
            bytes_list = tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True)
            return tf.io.parse_single_example(record, {feature: bytes_list})[feature]

    records = parallel_interleave(tf.data.Dataset.from_tensor_slices(locations), open_record)
    return parallel_map(records, parse)


@contextmanager
def explain_damage(records: Records, bags: np.ndarray) -> Iterator[None]:
    """Turns a pipeline's failure on a damaged record into a message that names it, and the remedy.

    tf.data buries the cause in a traceback, so the bags are read again one by one in Python.
    """
    try:
        yield
    except tf.errors.OpError:
        for bag in bags:
            records.read(bag)  # Raises the better error if this record is the damaged one.
        raise


def stored_vectors(records: Records, bags: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each bag's feature vectors, [instances, width]."""
    with tf.device(HOST):
        flat_vectors = _vector_pipeline()(record_locations(records, bags))
    with explain_damage(records, bags):
        for values in flat_vectors.as_numpy_iterator():
            yield values.reshape(-1, records.schema.feature_width)


@cache
def _vector_pipeline() -> tf.types.experimental.PolymorphicFunction:
    """Returns a function, traced once, from locations to a data set of each bag's flat floats."""

    def decode(sub_bags: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_raw(tf.strings.reduce_join(sub_bags), tf.float32)

    def pipeline(locations: RecordLocations) -> tf.data.Dataset:
        return read_ahead(parallel_map(read_feature(locations, _VECTORS_FEATURE), decode))

    return tf.function(pipeline, input_signature=[LOCATIONS_SPEC], autograph=False)
