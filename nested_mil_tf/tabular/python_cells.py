"""Cells to the numbers that the converted graph takes, as the SavedModel's first steps do it."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import regex

from nested_mil_tf.tabular import text_rules as rules
from tf_records.bag import Column
from tf_records.tables.cells import ESCAPED_RETURN, SPREADSHEET_ERROR
from tf_records.tables.column_kinds import as_truth_digit, blanks_among
from tf_records.tables.conventions import spelling


def folded(text: str) -> str:
    return unicodedata.normalize("NFD", text.casefold()).strip()


class CellReader:
    """`known` has each column's names or terms, if it is a category or text."""

    def __init__(self, columns: Sequence[Column], known: Sequence[Sequence[str]]) -> None:
        self._columns = columns
        self._places = [
            {
                re.sub(*rules.LEADING_ZEROS, name) if column.kind == "category" else name: at
                for at, name in reversed(list(enumerate(names)))
            }
            for column, names in zip(columns, known, strict=True)
        ]

    def __call__(self, cells: Sequence[str]) -> dict[str, np.ndarray]:
        """Of one case."""
        arrays, blank, unreadable = {}, [], []
        for at, (column, cell) in enumerate(zip(self._columns, cells, strict=True)):
            text = re.sub(ESCAPED_RETURN, "\r", cell).strip()
            text = as_truth_digit(text) if column.is_boolean else text
            is_filled = text.casefold() not in blanks_among(column.kind)
            text = text * (is_filled and not re.fullmatch(SPREADSHEET_ERROR, text))
            meaning, arrays[f"column_{at}"] = _READERS[column.kind](text, column, self._places[at])
            blank.append(not meaning or meaning in column.placeholders)
            unreadable.append(is_filled and not meaning)
        return arrays | {"blank": np.array([blank]), "unreadable": np.array([unreadable])}


Read = tuple[str, np.ndarray]
"""The cell's meaning, which is "" if it has none, and its numbers [1, ...]."""


def _typed(text: str, column: Column, places: Any) -> Read:
    meaning, value = spelling(column.kind, text).meaning(column), np.nan
    if meaning and meaning not in column.placeholders:
        is_date = column.kind == "date"
        value = (date.fromisoformat(meaning) - date(1970, 1, 1)).days if is_date else float(meaning)
    return meaning, np.array([value], np.float32)


def _category(text: str, column: Column, places: Mapping[str, int]) -> Read:
    name = re.sub(*rules.POINT_ZERO, folded(text[: rules.MOST_NAME_CHARACTERS]))
    name = re.sub(*rules.LEADING_ZEROS, name)
    return name, np.array([places.get(name, -1)], np.int32)


def _text(text: str, column: Column, places: Mapping[str, int]) -> Read:
    text, marks = folded(text[: rules.MOST_CHARACTERS]), np.zeros((1, len(places)), np.float32)
    marks[0, [places[term] for term in _terms(text) if term in places]] = 1
    return text, marks


def _terms(text: str) -> Iterator[str]:
    for word in regex.sub(rules.BETWEEN_WORDS, " ", re.sub(rules.ACCENTS, "", text)).split():
        yield (spaced := f" {word[: rules.MOST_WORD_CHARACTERS]} ")
        yield from _pieces(spaced, [rules.PIECE_LENGTH])
    for between, lengths in rules.BETWEEN_RUNS.items():
        for run in regex.split(between, text):
            yield from _pieces(run, lengths)


def _pieces(word: str, lengths: Sequence[int]) -> list[str]:
    return [word[at : at + size] for size in lengths for at in range(len(word) - size + 1)]


_READERS = {"number": _typed, "date": _typed, "category": _category, "text": _text}
