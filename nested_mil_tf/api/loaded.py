"""A model that a program loads once, and then asks about DataFrames."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from nested_mil_tf.api.commands import PathLike, SourceLike, records
from nested_mil_tf.api.from_source import train_from_source
from nested_mil_tf.api.source_notes import log_source_notes, warn_of_left_out
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, Share
from nested_mil_tf.config import BackbonePrecision
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.prediction.model_choice import SPOT_SHARE, ModelChoice, checked_spot_share
from nested_mil_tf.prediction.portable_model import PortableModel
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.bag import Source
from tf_records.errors import InputError, listing
from tf_records.progress import print_messages
from tf_records.schema import TargetSpec
from tf_records.sources import SourceOptions, read_source
from tf_records.tables.memory_table import MemoryTable, as_table_source

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from nested_mil_tf.prediction.rows import Prediction

_log = logging.getLogger(__name__)
# Keras's settings, which each call sets and puts back, belong to the whole process.
# Each process has a lock of its own, since a fork may inherit one that is held.
_LOCKS: dict[int, threading.Lock] = {}


def load(
    path: PathLike,
    *,
    target_accuracy: Share | None = None,
    costs: PathLike | None = None,
    target_recall: Sequence[str] | None = None,
    review_share: Share | None = None,
    interval_share: Share | None = None,
    tolerance: str | None = None,
    review_above: str | float | None = None,
    precision: BackbonePrecision = "float32",
    spot_share: float = SPOT_SHARE,
    memory: PathLike | None = None,
) -> "LoadedModel":
    """Loads a run folder or an export.

    The keywords mean what the options of the same names do in `nested-mil predict`.
    """
    # This picks the review policy's keywords out of the arguments.
    policy = ReviewPolicy.from_flags(locals())
    if RunFolder(os.fspath(path)).has_started:
        choice = ModelChoice(path, None, policy, precision)
    else:
        choice = ModelChoice(None, path, policy, precision)
    return LoadedModel(choice, spot_share, memory)


def fit(
    source: SourceLike,
    run: PathLike,
    source_options: SourceOptions | None = None,
    train_options: TrainOptions | None = None,
) -> "LoadedModel":
    """Writes records into the folder `run`, trains and evaluates there, and loads the model."""
    write = partial(records, source, options=source_options)
    with print_messages():
        train_from_source(write, None, os.fspath(run), train_options or TrainOptions())
    return load(run)


class LoadedModel:
    """A model that `load` or `fit` returns.

    A source is what `predict` takes, or a DataFrame in a manifest's form, in which a photo is a
    path, its bytes, a PIL image or an array of pixels.

    Threads and forked workers may share it. A pickle holds the model's path, and not its weights.
    """

    def __init__(self, choice: ModelChoice, spot_share: float, memory: PathLike | None) -> None:
        self._spot_share = checked_spot_share(spot_share)
        self._memory = None if memory is None else os.fspath(memory)
        if self._memory:
            self._memory = storage.resolve(self._memory)
        self._model = PortableModel(choice)
        self._path = choice.run or choice.saved_model

    def __repr__(self) -> str:
        card = self._model.card
        lines = [f"A nested-mil model, from {self._path}"]
        for target in card.targets:
            lines.append(f"  {_describe_target(target, card.promises.get(target.name))}")
        lines.append(f"  views: {', '.join(card.sub_bags)}")
        if card.columns:
            lines.append(f"  columns: {', '.join(column.name for column in card.columns)}")
        return "\n".join(lines)

    @property
    def schema(self) -> "pa.Schema":
        """Returns the Arrow schema that every frame from `predict` fits, whatever its cases."""
        import pyarrow as pa

        from nested_mil_tf.api.frames import answer_types

        arrow = {"str": pa.string(), "float": pa.float64(), "int": pa.int64(), "bool": pa.bool_()}
        types = answer_types(self._model.card)
        return pa.schema({name: arrow[type_name] for name, type_name in types.items()})

    def predict(self, source: SourceLike, options: SourceOptions | None = None) -> "pd.DataFrame":
        """Returns the columns of predictions.csv, with a row a case.

        From a pandas DataFrame, each answer has the index of its case's first row. A frame
        without rows gives none.
        """
        from nested_mil_tf.api import frames
        from nested_mil_tf.prediction.rows import RankedRows

        table = as_table_source(source)
        if _is_empty(table):
            return frames.answers_frame([], self._model.card)
        with self._exclusive_use(), RankedRows() as ranked:
            cases = self._read(table, options)
            for prediction in self._predictions(cases, explain=False):
                ranked.add(prediction)
            rows = [list(row.values()) for row in ranked]
        answers = frames.answers_frame(rows, self._model.card)
        if isinstance(source, str | os.PathLike):
            return answers
        return frames.aligned_with(source, answers, cases.first_rows)

    def explain(self, source: SourceLike, options: SourceOptions | None = None) -> "pd.DataFrame":
        """Returns the columns of predictions.evidence.csv, without its pictures."""
        from nested_mil_tf.api import frames
        from nested_mil_tf.prediction.evidence_table import evidence_cells

        table = as_table_source(source)
        if _is_empty(table):
            return frames.evidence_frame([])
        rows = []
        with self._exclusive_use():
            for prediction in self._predictions(self._read(table, options), explain=True):
                for evidence in prediction.evidence(self._model.card):
                    rows.append(evidence_cells(prediction.bag, evidence))
        return frames.evidence_frame(rows)

    def embed(
        self, source: SourceLike, options: SourceOptions | None = None, *, by_photo: bool = False
    ) -> "pd.DataFrame":
        """Returns the features that the model sees, with a row a case, or a row a photo.

        The rows of cases are indexed as those of `predict` are. It needs a run, and not an export.
        """
        if not self._model.choice.run:
            raise InputError(f"{self._path} is an export, which gives no features. Load its run.")
        import pandas as pd
        import pyarrow as pa

        from nested_mil_tf.api import frames
        from nested_mil_tf.prediction.features import feature_tables

        table = as_table_source(source)
        if _is_empty(table):
            return pd.DataFrame({"bag_id": []}, dtype=str)
        with self._exclusive_use():
            cases = self._read(table, options)
            tables = list(feature_tables(self._model.served(), cases, cases.bags, by_photo))
        features = pa.concat_tables(tables).to_pandas()
        if by_photo or isinstance(source, str | os.PathLike):
            return features
        return frames.aligned_with(source, features, cases.first_rows)

    @contextmanager
    def _exclusive_use(self) -> Iterator[None]:
        """Runs the block with the model's Keras settings, while other threads wait their turn."""
        with _LOCKS.setdefault(os.getpid(), threading.Lock()), self._model.choice.settings():
            yield

    def _read(self, source: str | MemoryTable, options: SourceOptions | None) -> Source:
        """Returns the source's cases, once checked, and warns of all that it left out."""
        from nested_mil_tf.prediction.write_predictions import check_source

        card = self._model.card
        cases = log_source_notes(read_source(source, options, card))
        check_source(cases, card)
        warn_of_left_out(cases)
        return cases

    def _predictions(self, cases: Source, explain: bool) -> "Iterator[Prediction]":
        """Yields each case's prediction, and warns of each photo that could not be used."""
        from nested_mil_tf.prediction.for_review import in_batches, with_evidence
        from nested_mil_tf.prediction.rows import predictions
        from nested_mil_tf.reports.review_page.recorder import Recorder
        from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos

        model = self._model.served()
        index_folder = self._model.choice.photo_index
        with (
            EarlierPhotos(index_folder, model.card.copy_threshold, self._memory) as earlier,
            nullcontext()
            if self._memory is None
            else Recorder(self._memory, model.card) as recorder,
        ):
            answered = predictions(
                model, cases.bags, earlier, explain=explain, spot_share=self._spot_share
            )
            for batch in in_batches(answered):
                if explain or recorder:
                    batch = with_evidence(batch, model, earlier, explain=explain)
                if recorder:
                    recorder.add(batch)
                for photo in chain.from_iterable(prediction.rejections for prediction in batch):
                    _log.warning(
                        "%s: %r can't be used: %s.", photo.origin, photo.path, photo.reason
                    )
                yield from batch


def _is_empty(table: str | MemoryTable) -> bool:
    """Whether it is a frame without rows. Unlike an empty file, that is usual in a batch job."""
    return isinstance(table, MemoryTable) and not table.rows


def _describe_target(target: TargetSpec, promised: float | None) -> str:
    """Returns a line such as "damage: one of 'dent', 'crack'", with any promise after it."""
    from nested_mil_tf.inference.outputs import task_of

    answers = {
        "one_class": f"one of {listing(target.classes, 8)}",
        "several_classes": f"any of {listing(target.classes, 8)}",
        "number": "an amount",
    }
    line = f"{target.name or target.amount_name or 'label'}: {answers[task_of(target).entry]}"
    if promised:
        line += f"; unflagged answers should be {100 * promised:g}% right"
    return line
