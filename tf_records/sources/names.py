"""Gives each view, split, label and case id one spelling."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, UNTAGGED_SUB_BAG, Split
from tf_records.errors import InputError
from tf_records.tables.table import column_key
from tf_records.tables.truth_values import TRUTH_DIGITS

SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "evaluation"), "test"),
}


def sub_bag_name(text: str) -> str:
    """Returns the name that a view is stored and looked up by. A blank one is `untagged`."""
    return unicodedata.normalize("NFC", text.strip().casefold()) or UNTAGGED_SUB_BAG


def label_spelling(text: str) -> str:
    """Returns a label as it is stored: without surrounding spaces, and with composed accents."""
    return unicodedata.normalize("NFC", text.strip())


def label_key(text: str) -> str:
    """Returns a key that is the same for labels that differ only in letter case or spaces."""
    return "".join(label_spelling(text).casefold().split())


def parse_split(text: str, where: str) -> Split:
    """Returns the split that a word such as `val` means. `where` locates it, for the error."""
    if text.casefold() not in SPLIT_SPELLINGS:
        raise InputError(
            f"{where}: {text!r} is not a split. Write train, validation or test, or leave it blank."
        )
    return SPLIT_SPELLINGS[text.casefold()]


def split_off_name(text: str, names: Iterable[str]) -> tuple[str | None, str]:
    """Splits a text such as `damage:light` into a column's name and the rest.

    The name must be one of `names`. Those may hold colons themselves, so the longest that fits is
    taken. Returns that name as `names` spells it and the rest, or else None and the whole text.
    """
    name_by_key = {column_key(name): name for name in names if name}
    colons = [index for index, character in enumerate(text) if character == ":"]
    for colon in reversed(colons):
        if name := name_by_key.get(column_key(text[:colon])):
            return name, text[colon + 1 :]
    return None, text


def unique_ids(short_ids: Sequence[str], long_ids: Sequence[str]) -> Sequence[str]:
    """Returns the short ids, or the long ones if two cases would share a short one."""
    return short_ids if len(set(short_ids)) == len(short_ids) else long_ids


class _FirstUse(NamedTuple):
    """How a label was first spelt, and where."""

    label: str
    where: str


class LabelNames:
    """The labels of one target in one source. Refuses two that differ only in case or spaces."""

    def __init__(self) -> None:
        self._first_uses: dict[str, _FirstUse] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        """Returns the labels so far, in the order that they first came."""
        return tuple(first.label for first in self._first_uses.values())

    def add(self, text: str, where: str) -> str:
        """Checks a label that was found at `where`, and returns it as it was first spelt."""
        label = label_spelling(text)
        if not label or LABEL_SEPARATOR in label or label.casefold() == NO_LABELS:
            raise InputError(
                f"{where}: {text!r} can't name a class. Give it a name that is not blank or "
                f"{NO_LABELS!r}, and has no {LABEL_SEPARATOR!r}."
            )
        key = label_key(label)
        first = self._first_uses.setdefault(key, _FirstUse(label, where))
        # Excel writes TRUE and pandas writes True, so such words may differ in letter case.
        is_truth_word = key in TRUTH_DIGITS and len(key) > 1
        if first.label != label and not is_truth_word:
            raise InputError(
                f"{where}: label {label!r} differs from {first.label!r} ({first.where}) only in "
                "letter case or spaces. Spell them alike, or rename one if they are two classes."
            )
        return first.label

    def parse_cell(self, cell: str, where: str) -> tuple[str, ...]:
        """Adds the labels of a cell such as `dent|crack` or `(none)`, and returns them sorted."""
        if cell.casefold() == NO_LABELS:
            return ()
        # A cell of separators alone goes to `add` whole, to be refused.
        parts = [part for part in cell.split(LABEL_SEPARATOR) if part.strip()] or [cell]
        return tuple(sorted({self.add(part, where) for part in parts}))
