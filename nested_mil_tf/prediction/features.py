"""`embed`: the features that a run's model sees in each case or photo, as tables."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, tee

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.predictor import Served
from nested_mil_tf.inference.scorers import FEATURES_OUTPUT, Detail
from nested_mil_tf.prediction.answers import answers
from nested_mil_tf.prediction.evidence import served_sub_bags
from nested_mil_tf.prediction.rows import prepared_cases
from nested_mil_tf.tasks.base import Answer
from tf_records import storage
from tf_records.bag import Bag, Source
from tf_records.errors import InputError
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.photos.prepared_bags import PreparedBag

_log = logging.getLogger(__name__)

_CASES_A_TABLE = 2048
# A Parquet file with this key in its metadata was written by `embed`, and may be replaced.
_MODEL_KEY = b"nested_mil_features_of"


def feature_tables(
    model: Served, source: Source, bags: Iterable[Bag], by_photo: bool
) -> Iterator[pa.Table]:
    """Yields the features of the source's `bags` in order, some thousands of cases at a time.

    A case's are the mean of its photos', and NaN if it has none that can be used.
    """
    prepared, to_answer = tee(prepared_cases(with_photos_fetched(bags), model, source.is_prepared))
    # The features owe nothing to the columns, and reading a text takes as long as a photo.
    without_columns = (replace(case.bag, columns={}) for case in to_answer)
    answered = answers(model, without_columns, Detail.FEATURES)
    cases = zip(prepared, (answer for _, answer in answered), strict=True)
    rows = (_rows_of(case, answer, model.card, by_photo) for case, answer in cases)
    while batch := list(islice(rows, _CASES_A_TABLE)):
        labels = [row for case_rows, _ in batch for row in case_rows]
        features = np.concatenate([of_case for _, of_case in batch], dtype=np.float32)
        yield _table(labels, features, model.card, by_photo)


def _rows_of(
    case: PreparedBag, answer: Answer, card: ModelCard, by_photo: bool
) -> tuple[list[tuple], np.ndarray]:
    """Returns the first cells of each of a case's rows, and their features [rows, width]."""
    for photo in case.rejections:
        _log.warning("%s: %r can't be used: %s.", photo.origin, photo.path, photo.reason)
    bag = case.bag
    views = served_sub_bags(bag, answer, card)
    features = answer[FEATURES_OUTPUT][: len(views)]  # It may be padded.
    if by_photo:
        names = [photo.name for photo in bag.photos] or map(str, range(len(views)))
        return [(bag.id, *cells) for cells in zip(views, names, strict=True)], features.copy()
    if not views:
        return [(bag.id, 0)], np.full((1, features.shape[1]), np.nan, np.float32)
    return [(bag.id, len(views))], features.mean(axis=0, keepdims=True)


def _table(
    labels: Sequence[tuple], features: np.ndarray, card: ModelCard, by_photo: bool
) -> pa.Table:
    types = {"bag_id": pa.string(), "photos_used": pa.int64()}
    if by_photo:
        types = {"bag_id": pa.string(), "sub_bag": pa.string(), "instance": pa.string()}
    columns = {
        name: pa.array([row[position] for row in labels], arrow_type)
        for position, (name, arrow_type) in enumerate(types.items())
    }
    for number, values in enumerate(np.ascontiguousarray(features.T)):
        columns[f"feature_{number}"] = pa.array(values)
    return pa.table(columns, metadata={_MODEL_KEY: card.model_id})


def check_out(out: str) -> None:
    """Refuses a path that is no Parquet file's, can't be written, or holds a user's file."""
    if not out.lower().endswith(".parquet"):
        raise InputError(f"--out={out} would be a Parquet file. Give a name that ends in .parquet.")
    if storage.exists(out) and not _holds_features(out):
        raise InputError(
            f"{out} exists and `embed` did not write it, so it is left alone. Move it, or give "
            "another --out."
        )
    storage.check_writable(out)


def _holds_features(path: str) -> bool:
    """Whether `embed` wrote the file, and nobody has added a column to it."""
    try:
        schema = parquet.read_schema(pa.BufferReader(storage.read_bytes(path)))
    except (pa.ArrowInvalid, InputError, OSError):
        return False
    own_names = ("bag_id", "photos_used", "sub_bag", "instance", "feature_")
    has_only_own = all(name.startswith(own_names) for name in schema.names)
    return has_only_own and _MODEL_KEY in (schema.metadata or {})


def write_features(tables: Iterator[pa.Table], out: str) -> None:
    """Writes the tables, of which there must be one, to a Parquet file. It appears when whole."""
    first = next(tables)
    row_count = len(first)
    # Features hardly repeat, so a dictionary of their values would only cost time.
    with (
        storage.new_file(out) as file,
        parquet.ParquetWriter(file, first.schema, use_dictionary=False) as writer,
    ):
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
            row_count += len(table)
    width = sum(name.startswith("feature_") for name in first.schema.names)
    _log.info("Wrote %s: %d rows of %d features.", out, row_count, width)
