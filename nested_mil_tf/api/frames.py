"""Answers as pandas DataFrames, typed and indexed to go beside the caller's own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from nested_mil_tf.inference.model_card import ModelCard, target_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.evidence_table import CORNER_COLUMNS, EVIDENCE_HEADER
from nested_mil_tf.prediction.rows import header, number_columns
from tf_records.schema import TargetSpec

_EVIDENCE_NUMBERS = ("effect", *CORNER_COLUMNS)
# The columns of every model that are not text.
_COMMON_TYPES = {
    "review": "bool",
    "review_rank": "int",
    "spot_check": "bool",
    "photos_used": "int",
    "photos_rejected": "int",
}
_TYPES_WITH_NULLS = {"bool": "boolean", "int": "Int64", "float": "float"}
_BOOLEANS = {"TRUE": True, "FALSE": False}


def answer_types(card: ModelCard) -> dict[str, str]:
    """Returns the name of the Python type of each column of predictions.csv, in their order.

    They follow from the model alone, so that the answers of any two calls fit in one table.
    """
    types = dict.fromkeys(header(card), "str") | _COMMON_TYPES
    types |= dict.fromkeys(number_columns(card), "float")
    for target in card.targets:
        if task_of(target).entry == "one_class":
            types[target_prefix(target) + "label"] = _label_type(target)
    return types


def answers_frame(rows: list[list[Any]], card: ModelCard) -> pd.DataFrame:
    """Returns rows of predictions.csv, with numbers as floats and labels typed as they came."""
    types = answer_types(card)
    answers = _frame(rows, list(types), number_columns(card))
    for name in (target_prefix(target) + "label" for target in card.targets):
        if types.get(name, "str") != "str":
            answers[name] = _labels_as(answers[name], types[name])
    return answers if rows else answers.astype(types)


def evidence_frame(rows: list[list[Any]]) -> pd.DataFrame:
    """Returns the rows of the evidence file, which come without its last column, the picture."""
    return _frame(rows, EVIDENCE_HEADER[:-1], _EVIDENCE_NUMBERS)


def aligned_with(source: Any, answers: pd.DataFrame, first_rows: Mapping[str, int]) -> pd.DataFrame:
    """Returns the answers so that they pair up with the rows of the frame that was asked about.

    `first_rows` has the number, from 1, of each case's first row in `source`. pandas pairs rows by
    their index, and other libraries by their order.
    """
    if isinstance(source, pd.DataFrame):
        return answers.set_axis(_index_of_first_rows(source, answers, first_rows))
    in_source_order = answers["bag_id"].map(first_rows).sort_values(kind="stable").index
    return answers.loc[in_source_order].reset_index(drop=True)


def _frame(rows: list[list[Any]], columns: Sequence[str], numbers: Iterable[str]) -> pd.DataFrame:
    """Returns the rows as a frame, in which the columns `numbers` are floats with NaN for blank."""
    frame = pd.DataFrame(rows, columns=list(columns))
    for name in numbers:
        frame[name] = [float("nan") if cell == "" else float(cell) for cell in frame[name]]
    return frame


def _label_type(target: TargetSpec) -> str:
    """Returns the type that the labels had in training: "bool", "int", "float" or "str".

    They are text if any class does not convert, as when an append has brought one of another kind.
    """
    if target.label_type == "str":
        return "str"
    if target.label_type == "bool":
        return "bool" if _BOOLEANS.keys() >= set(target.classes) else "str"
    numbers = pd.to_numeric(pd.Series(target.classes), errors="coerce")
    if numbers.hasnans:
        return "str"
    return "float" if (numbers % 1).any() else target.label_type


def _labels_as(labels: pd.Series, type_name: str) -> pd.Series:
    """Converts labels to "bool", "int" or "float". With a blank, the type is one that has nulls."""
    given = labels.where(labels != "")
    typed = given.map(_BOOLEANS) if type_name == "bool" else pd.to_numeric(given)
    return typed.astype(_TYPES_WITH_NULLS[type_name] if typed.hasnans else type_name)


def _index_of_first_rows(
    source: pd.DataFrame, answers: pd.DataFrame, first_rows: Mapping[str, int]
) -> pd.Index:
    """Returns, for each answer, the index that its case's first row has in `source`."""
    has_row = [case in first_rows for case in answers["bag_id"]]
    # A case without a row borrows the first row's index here, and gets None below.
    positions = [first_rows.get(case, 1) - 1 for case in answers["bag_id"]]
    index = source.index[positions]
    if not all(has_row):  # A case that only the table `cases` has is in no row.
        pairs = zip(index, has_row, strict=True)
        index = pd.Index([label if is_listed else None for label, is_listed in pairs])
    # pandas refuses to sort or merge by a name that both a column and the index have.
    return index.set_names([None if name in answers else name for name in index.names])
