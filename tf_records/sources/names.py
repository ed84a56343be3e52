"""One spelling for each sub-bag, split and label."""

import unicodedata
from collections.abc import Iterable, Sequence

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, UNTAGGED_SUB_BAG, Split
from tf_records.errors import InputError
from tf_records.tables.table import column_key
from tf_records.tables.typed_truths import TRUTH_DIGITS

SPLIT_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "evaluation"), "test"),
}


def sub_bag_name(text: str) -> str:
    """The name that a sub-bag is stored and looked up by; a blank one is `untagged`."""
    return unicodedata.normalize("NFC", text.strip().casefold()) or UNTAGGED_SUB_BAG


def label_spelling(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def label_key(text: str) -> str:
    """The same for labels that differ only in letter case or spaces."""
    return "".join(label_spelling(text).casefold().split())


def split_name(text: str, where: str) -> Split:
    if text.casefold() not in SPLIT_SPELLINGS:
        raise InputError(
            f"{where}: {text!r} is not a split. Write train, validation or test, or leave it blank."
        )
    return SPLIT_SPELLINGS[text.casefold()]


def split_off_name(text: str, names: Iterable[str]) -> tuple[str | None, str]:
    """Splits `NAME:rest` after the longest of the columns' `names`, which may hold colons.

    Returns that name as `names` spells it and the rest, or else None and the whole text.
    """
    by_key = {column_key(name): name for name in names if name}
    colons = [at for at, character in enumerate(text) if character == ":"]
    for at in reversed(colons):
        if name := by_key.get(column_key(text[:at])):
            return name, text[at + 1 :]
    return None, text


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    quoted = [repr(str(name)[:80]) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unique_ids(short_ids: Sequence[str], long_ids: Sequence[str]) -> Sequence[str]:
    """The short ids, unless two bags would share one."""
    return short_ids if len(set(short_ids)) == len(short_ids) else long_ids


class LabelNames:
    """The labels of one source. Refuses two that differ only in letter case or spaces."""

    def __init__(self) -> None:
        self._first_seen: dict[str, tuple[str, str]] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(label for label, _ in self._first_seen.values())

    def add(self, text: str, where: str) -> str:
        label = label_spelling(text)
        if not label or LABEL_SEPARATOR in label or label.casefold() == NO_LABELS:
            raise InputError(
                f"{where}: {text!r} can't name a class. Give it a name that is not blank or "
                f"{NO_LABELS!r}, and has no {LABEL_SEPARATOR!r}."
            )
        key = label_key(label)
        first, first_where = self._first_seen.setdefault(key, (label, where))
        is_truth_word = key in TRUTH_DIGITS and len(key) > 1  # Excel writes TRUE, and pandas True
        if first != label and not is_truth_word:
            raise InputError(
                f"{where}: label {label!r} differs from {first!r} ({first_where}) only in letter "
                "case or spaces. Spell them alike, or rename one if they are two classes."
            )
        return first

    def parse_cell(self, cell: str, where: str) -> tuple[str, ...]:
        """The sorted labels of a cell such as `dent|crack` or `(none)`."""
        if cell.casefold() == NO_LABELS:
            return ()
        parts = [part for part in cell.split(LABEL_SEPARATOR) if part.strip()] or [cell]
        return tuple(sorted({self.add(part, where) for part in parts}))
