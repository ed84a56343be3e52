"""Answers as pandas DataFrames, typed and indexed to go beside the caller's own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from nested_mil_tf.inference.model_card import ModelCard, target_prefix
from nested_mil_tf.prediction.evidence_table import CORNER_COLUMNS, EVIDENCE_HEADER
from nested_mil_tf.prediction.rows import header, number_columns

_EVIDENCE_NUMBERS = ("effect", *CORNER_COLUMNS)


def answers_frame(rows: list[list[Any]], card: ModelCard) -> pd.DataFrame:
    """Returns rows of predictions.csv, with numbers as floats and labels typed as they came."""
    answers = _frame(rows, header(card), number_columns(card))
    for target in card.targets:
        if target.label_type != "str":
            column = target_prefix(target) + "label"
            answers[column] = _labels_as(answers[column], target.label_type)
    return answers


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


def _labels_as(labels: pd.Series, type_name: str) -> pd.Series:
    """Converts labels to the type that they had in training: "bool", "int" or "float".

    They stay text if any does not convert, as when an append has brought a class of another kind.
    """
    given = labels.where(labels != "")
    if type_name == "bool":
        typed = given.map({"TRUE": True, "FALSE": False}).astype("boolean")
    else:
        typed = pd.to_numeric(given, errors="coerce")
        if type_name == "int" and not (typed % 1).any():
            typed = typed.astype("Int64")
    if typed.isna().sum() > given.isna().sum():
        return labels
    if typed.hasnans or type_name == "float":
        return typed
    return pd.Series(typed.tolist())  # Without blanks, plain bool or int serves.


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
