"""One column's cells, and settling once what they mean."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from statistics import median

from tf_records.bag import Column, ColumnKind
from tf_records.errors import InputError
from tf_records.tables.column_kinds import KINDS, as_truth_digit, blanks_among
from tf_records.tables.conventions import Spelling, evidence, shown_convention, spelling
from tf_records.tables.placeholders import placeholders_among
from tf_records.tables.table import Table
from tf_records.tables.typed_numbers import PLAIN_UNIT

_FEWEST_TO_JUDGE = 8
_READ_AS_NAN = frozenset(("None", "NA"))
"""The words that pandas reads as a blank, and that may be a category here."""


@dataclass
class ColumnCells:
    """The cells that are not blank, by case."""

    name: str
    table: Table
    stored: Mapping[str, str] = field(default_factory=dict)
    """The column's cells in the records that these cases join. Numbers and dates are canonical."""
    typed: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    blanks: dict[str, str] = field(default_factory=dict)
    """A blank cell of each case that has one. Its other rows may be filled in."""
    kind: ColumnKind = "number"
    is_boolean: bool = False
    spellings: dict[str, Spelling] = field(default_factory=dict)
    """Of numbers and dates."""

    def take_as(self, kind: ColumnKind, is_boolean: bool = False) -> None:
        """Drops the cells that are blanks in such a column, and parses numbers and dates."""
        self.kind, self.is_boolean = kind, is_boolean
        blanks = blanks_among("number" if is_boolean else kind)
        self.typed = {
            case: cell for case, cell in self.typed.items() if cell.casefold() not in blanks
        }
        if kind in ("number", "date"):
            self.spellings = {
                case: spelling(kind, as_truth_digit(cell) if is_boolean else cell)
                for case, cell in self.typed.items()
            }

    def named(self, case: str) -> str:
        return f"{self.places[case]} is {self.typed[case][:80]!r}"

    @property
    def ambiguous(self) -> list[str]:
        return [case for case, own in self.spellings.items() if own.is_ambiguous]

    def against(self, convention: bool) -> str | None:
        """A case whose cell can only be read the other way."""
        cases = self.spellings.items()
        return next((case for case, own in cases if evidence([own]) == {not convention}), None)

    def settled(
        self, known: Column | None, stated: bool | None, beside: Collection[Spelling]
    ) -> Column:
        """For training. `known` is the column of the records that these cases join."""
        column = known or Column(self.name, self.kind, nan_word=self._nan_word())
        if stated is not None:
            column = column.with_convention(stated)
        elif self.spellings:
            column = column.with_convention(self._convention(known, beside))
        counts_percent = column.counts_percent or self._counts_percent(column)
        unit = self._unit(column.unit)
        return replace(column, unit=unit, is_boolean=self.is_boolean, counts_percent=counts_percent)

    def with_placeholders(self, column: Column) -> Column:
        """Adds those of these cells that stand apart from all the column, stored cases included."""
        meanings = {case: cell.meaning(column) for case, cell in self.spellings.items()}
        values = {case: text for case, text in meanings.items() if text}
        if not values:
            return column
        all_values = list({**self.stored, **values}.values())
        found = set(placeholders_among(self.kind, all_values)).intersection(values.values())
        return replace(column, placeholders=tuple(sorted({*column.placeholders, *found})))

    def _nan_word(self) -> str:
        words = _READ_AS_NAN.intersection(self.typed.values())
        has_blanks = self.blanks.keys() - self.typed.keys()
        return min(words) if self.kind == "category" and len(words) == 1 and not has_blanks else ""

    def _counts_percent(self, column: Column) -> bool:
        """Whether the bare numbers are more like 47 than like 0.47, beside a cell such as 16%."""
        if self.kind != "number" or column.unit not in ("", "%"):
            return False
        sizes: dict[str, list[float]] = {"": [], "%": []}
        sizes[column.unit] += [abs(float(cell)) for cell in self.stored.values()]
        for cell in self.spellings.values():
            if text := cell.meaning(column):
                sizes.setdefault(cell.unit, []).append(abs(float(text)))
        bare, fractions = (list(filter(None, sizes[unit])) for unit in ("", "%"))
        has_another_unit = len(sizes) > 2
        if has_another_unit or len(bare) < (1 if fractions else _FEWEST_TO_JUDGE):
            return False
        if not 10 * median(fractions or [0.1]) < median(bare) <= 100:
            return False
        if column.unit == "%":
            cases = (case for case, cell in self.spellings.items() if not cell.unit)
            raise InputError(
                f"{self.named(next(cases))}, and the records have percentages in that column. "
                "Write 47% or 0.47, and not 47."
            )
        return True

    def _convention(self, known: Column | None, beside: Collection[Spelling]) -> bool | None:
        ambiguous, before = self.ambiguous, known.convention if known else None
        # A file that is added may be the review page's, which says nothing of the user's own.
        if known and not ambiguous:
            return before
        if before is not None:
            if contrary := self.against(before):
                why = f"The records have it one way, but {self.named(contrary)}"
                raise self._unsettled(ambiguous[0], why)
            return before
        shown = shown_convention(self.spellings.values(), beside, self.table.delimiter)
        if shown is None and ambiguous:
            is_mixed = len(evidence(self.spellings.values())) > 1
            why = "The column has both ways" if is_mixed else "Nothing in the table settles it"
            raise self._unsettled(ambiguous[0], why)
        return shown

    def _unsettled(self, case: str, why: str) -> InputError:
        ways = self.spellings[case].readings
        return InputError(
            f"{self.named(case)}, which may be {_short(ways[False])} or {_short(ways[True])}. "
            f"{why}. Give {self.flag_for(False)} for the first, or {self.flag_for(True)} for the "
            "second."
        )

    def flag_for(self, convention: bool) -> str:
        word = next(word for word, own in KINDS.items() if own == (self.kind, convention))
        return f"--column_kinds={shlex.quote(f'{self.name}:{word}')}"

    def _unit(self, known: str) -> str:
        units = {case: own.unit for case, own in self.spellings.items() if own.unit}
        if not known and 2 * len(units) < len(self.spellings):
            # Among bare numbers, the word in `1.2m` or `40 approx` is a slip, and no unit.
            units = {case: own for case, own in units.items() if re.fullmatch(PLAIN_UNIT, own)}
        firsts = {own: case for case, own in reversed(units.items())}
        unit = known or next(iter(units.values()), "")
        for other, case in firsts.items():
            if other != unit:
                first = f"the records have {unit!r}" if known else self.named(firsts[unit])
                raise InputError(
                    f"The column {self.name!r} mixes the units {unit!r} and {other!r}: {first}, "
                    f"and {self.named(case)}. Convert them to one unit."
                )
        return unit


def _short(canonical: str) -> str:
    return canonical.rstrip("0") if "." in canonical else canonical
