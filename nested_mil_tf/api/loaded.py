"""A model that a program loads once, and then asks about DataFrames."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from nested_mil_tf.api.commands import PathLike, SourceLike, records
from nested_mil_tf.api.from_source import train_from_source
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.config import Precision
from nested_mil_tf.inference.interface import Interface
from nested_mil_tf.inference.model_card import target_prefix
from nested_mil_tf.options import Share, TrainOptions
from nested_mil_tf.prediction.model_choice import SPOT_SHARE, ModelChoice, checked_spot_share
from nested_mil_tf.prediction.portable_model import PortableModel
from nested_mil_tf.prediction.reading import announced, read_for
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.bag import Source
from tf_records.progress import shown_progress
from tf_records.sources import SourceOptions
from tf_records.sources.names import listing
from tf_records.tables.memory_table import held

if TYPE_CHECKING:
    import pandas as pd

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
    precision: Precision = "float32",
    spot_share: float = SPOT_SHARE,
    memory: PathLike | None = None,
) -> "LoadedModel":
    """Loads a run folder or an export."""
    policy = ReviewPolicy.from_flags(locals())
    is_run = RunFolder(os.fspath(path)).has_started
    run, saved_model = (path, None) if is_run else (None, path)
    return LoadedModel(ModelChoice(run, saved_model, policy, precision), spot_share, memory)


def fit(
    source: SourceLike,
    run: PathLike,
    source_options: SourceOptions | None = None,
    train_options: TrainOptions | None = None,
) -> "LoadedModel":
    """Writes records into the folder `run`, trains and evaluates there, and loads the model."""
    write = partial(records, source, options=source_options)
    with shown_progress():
        train_from_source(write, None, os.fspath(run), train_options or TrainOptions())
    return load(run)


class LoadedModel:
    """What `load` returns. A source is what `predict` takes, or a DataFrame in a manifest's form,
    in which a photo is a path, its bytes, a PIL image or an array of pixels.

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
        from nested_mil_tf.inference.outputs import task_of

        card = self._model.card
        lines = [f"A nested-mil model, from {self._path}"]
        for own in card.targets:
            asked = f"one of {listing(own.classes, 8)}" if own.classes else "an amount"
            asked = asked.replace("one of", "any of", task_of(own).entry == "several_classes")
            promised = card.promises.get(own.name)
            aim = f"; unflagged answers should be {promised:.0%} right" if promised else ""
            lines.append(f"  {own.name or own.amount_name or 'label'}: {asked}{aim}")
        lines.append(f"  views: {', '.join(card.sub_bags)}")
        if card.columns:
            lines.append(f"  columns: {', '.join(own.name for own in card.columns)}")
        return "\n".join(lines)

    def predict(self, source: SourceLike, options: SourceOptions | None = None) -> "pd.DataFrame":
        """The columns of predictions.csv, with a row a case.

        From a DataFrame, each answer has the index of its case's first row.
        """
        import pandas as pd

        from nested_mil_tf.prediction.ranked_rows import RankedRows
        from nested_mil_tf.prediction.rows import header, number_columns

        card = self._model.card
        with self._alone(), RankedRows() as ranked:
            read = self._read(source, options)
            for prediction in self._predictions(read, explain=False):
                ranked.add(prediction)
            rows = [list(row.values()) for row in ranked]
        answers = _frame(rows, header(card), number_columns(card))
        for own in (own for own in card.targets if own.label_type != "str"):
            answers[target_prefix(own) + "label"] = _typed(
                answers[target_prefix(own) + "label"], own.label_type
            )
        if isinstance(source, str | os.PathLike):
            return answers
        if isinstance(source, pd.DataFrame):
            return answers.set_axis(_index_like(source, answers, read.first_rows))
        # Other frames have no index, and pair rows by their order.
        first_rows = answers["bag_id"].map(read.first_rows)
        return answers.loc[first_rows.sort_values(kind="stable").index].reset_index(drop=True)

    def explain(self, source: SourceLike, options: SourceOptions | None = None) -> "pd.DataFrame":
        """The columns of predictions.evidence.csv, without its pictures."""
        from nested_mil_tf.prediction.evidence_table import evidence_cells
        from nested_mil_tf.prediction.prediction_files import EVIDENCE_HEADER

        with self._alone():
            rows = [
                evidence_cells(prediction.bag, item)
                for prediction in self._predictions(self._read(source, options), explain=True)
                for item in prediction.evidence(self._model.card)
            ]
        return _frame(rows, EVIDENCE_HEADER[:-1], {"effect", "top", "left", "bottom", "right"})

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with _LOCKS.setdefault(os.getpid(), threading.Lock()), self._model.choice.settings():
            yield

    def _read(self, source: SourceLike, options: SourceOptions | None) -> Source:
        from nested_mil_tf.prediction.predictions import check_source

        card = self._model.card
        read = announced(read_for(Interface.from_card(card), held(source), options))
        check_source(read, card)
        for item in read.left_out:
            _log.warning(
                "%s: the %s %r is left out: %s.", item.origin, item.kind, item.name, item.reason
            )
        return read

    def _predictions(self, read: Source, explain: bool) -> "Iterator[Prediction]":
        from nested_mil_tf.prediction.rows import predictions
        from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos

        served, index = self._model.served(), self._model.choice.photo_index
        with EarlierPhotos(index, served.card.copy_threshold, self._memory) as earlier:
            for prediction in predictions(
                served, read.bags, earlier, explain=explain, spot_share=self._spot_share
            ):
                for own in prediction.rejections:
                    _log.warning("%s: %r can't be used: %s.", own.origin, own.path, own.reason)
                yield prediction


def _typed(labels: "pd.Series", kind: str) -> "pd.Series":
    """As they came. Text stays if an append has brought a class that is no such value."""
    import pandas as pd

    given = labels.where(labels != "")
    if kind == "bool":
        typed = given.map({"TRUE": True, "FALSE": False}).astype("boolean")
    else:
        typed = pd.to_numeric(given, errors="coerce")
        typed = typed.astype("Int64") if kind == "int" and not (typed % 1).any() else typed
    if typed.isna().sum() > given.isna().sum():
        return labels
    return typed if typed.hasnans or kind == "float" else pd.Series(typed.tolist())


def _index_like(
    frame: "pd.DataFrame", answers: "pd.DataFrame", first_rows: Mapping[str, int]
) -> "pd.Index":
    """So that pandas, which pairs rows by their index, gives no row another case's answer."""
    import pandas as pd

    positions = [first_rows.get(case, 0) - 1 for case in answers["bag_id"]]
    index = frame.index[positions]
    # A case that only `cases` has is in no row.
    if -1 in positions:
        index = pd.Index(
            [None if at < 0 else own for at, own in zip(positions, index, strict=True)]
        )
    # pandas refuses to sort or merge by a name that both a column and the index have.
    return index.set_names([None if name in answers else name for name in index.names])


def _frame(rows: list[list[Any]], header: Sequence[str], numbers: Iterable[str]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(rows, columns=list(header))
    for name in numbers:
        frame[name] = [float("nan") if cell == "" else float(cell) for cell in frame[name]]
    return frame
