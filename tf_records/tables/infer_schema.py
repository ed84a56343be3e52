"""Infers from a table's cells how each column is to be read, once and for all later tables.

For each column that is its kind, its convention (see `parse_values`), its unit, the scale of its
percentages, and the values that stand for a blank. What nothing settles is refused, not guessed.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Literal

from tf_records.errors import InputError
from tf_records.schema import Column, ColumnKind
from tf_records.tables.cells import cell_fault
from tf_records.tables.column_kinds import StatedKind, holds_truth_values, infer_kind
from tf_records.tables.number_grammar import is_plain_unit
from tf_records.tables.parse_values import Spelling
from tf_records.tables.read import ColumnCells, convention_flag

_WORDS_READ_AS_NAN = frozenset(("None", "NA"))
"""The words that pandas reads as a blank, and that may be a category here."""

_MIN_VALUES_TO_COMPARE = 8
_TYPICAL_FRACTION = 0.1
_TIMES_APART = 10

_PLACEHOLDER_NUMBER = re.compile(r"-?9{2,}(\.9+0?)?|-[19]")
# The ends of the calendars of SQL Server, Excel, Unix and others, and what people make up.
_PLACEHOLDER_DATE = re.compile(
    r"(0001|1753|1800|1900|1901|1904|1970|2100)-01-01|1899-12-3[01]|(1969|2\d99)-12-31|2079-06-06|"
    r"(2999|[3-9]\d{3})-.*"
)
_YEARS_APART = 5


@dataclass(frozen=True)
class ColumnToInfer:
    """A column's cells, with all that is known of the column apart from them."""

    cells: ColumnCells
    use: Literal["input", "amount", "date"] = "input"
    """Only an input's kind is open: amounts are numbers, and the cases' dates are dates."""
    stated: StatedKind | None = None
    """What --column_kinds says of it."""
    keeps_placeholders: bool = False
    """Whether the user said that values such as -999 are real in it."""
    stored: Column | None = None
    """The column in the records that these cells join. What it has settled stays settled."""
    stored_values: Mapping[str, str] = field(default_factory=dict)
    """Its values in those records, by case id. Numbers and dates are canonical."""


def infer_schema(requests: Sequence[ColumnToInfer]) -> list[Column]:
    """Returns a `Column` for each request, in order. Raises InputError for what stays ambiguous."""
    drafts = [_column_with_kind(request) for request in requests]
    columns = []
    for request, column in zip(requests, drafts, strict=True):
        # The inputs and amounts of one kind in one table are most likely written alike.
        neighbours = (
            spelling
            for other, draft in zip(requests, drafts, strict=True)
            if other.use != "date"
            and other.cells.table is request.cells.table
            and draft.kind == column.kind
            for spelling in other.cells.spellings(draft).values()
        )
        column = column.with_convention(_convention_of(request, column, neighbours))
        column = replace(
            column,
            counts_percent=column.counts_percent or _counts_percent(request, column),
            unit=_unit_of(request.cells, column),
        )
        columns.append(replace(column, placeholders=_placeholders_of(request, column)))
    return columns


def infer_convention(
    spellings: Collection[Spelling], neighbours: Iterable[Spelling], delimiter: str | None
) -> bool | None:
    """Returns a column's convention, or None if nothing shows it or the signs conflict.

    The column's `spellings` decide if any of them fits only one convention. Failing that its
    `neighbours` do, which are the cells of the same kind in the table. Failing that, the style of
    the ambiguous cells does, with the `delimiter` of their CSV file.
    """
    conventions = proven_conventions(spellings) or proven_conventions(neighbours)
    if not conventions:
        for spelling in spellings:
            if (
                spelling.is_ambiguous
                and (guess := _guess_by_style(spelling, delimiter)) is not None
            ):
                conventions.add(guess)
    return conventions.pop() if len(conventions) == 1 else None


def proven_conventions(spellings: Iterable[Spelling]) -> set[bool]:
    """Returns the conventions of those cells that fit only one."""
    conventions = (spelling.only_convention for spelling in spellings)
    return {convention for convention in conventions if convention is not None}


def _guess_by_style(spelling: Spelling, delimiter: str | None) -> bool | None:
    """Returns the convention that an ambiguous cell's style points to, or None.

    Spreadsheets separate by commas just where the point is the decimal mark, and by semicolons
    mostly where it is not. Such a hint counts only if it also makes the number a whole one. So
    1,200 is 1200 in a comma-separated file or in $ or £, and so is 1.200 € in a file with
    semicolons.
    """
    # The readings' keys say whether the decimal mark is a comma.
    is_whole_with_point = "." not in spelling.readings[False]
    is_whole_with_comma = "." not in spelling.readings[True]
    # A date has no point either way, and neither has 1.000.
    if is_whole_with_point and is_whole_with_comma:
        return spelling.usual_convention
    if is_whole_with_point and (delimiter == "," or spelling.unit in ("$", "£")):
        return False
    is_money = spelling.unit not in ("", "%") and is_plain_unit(spelling.unit)
    if is_whole_with_comma and delimiter == ";" and is_money:
        return True
    return None


def _column_with_kind(request: ColumnToInfer) -> Column:
    """Returns the stored column or a new one, with its kind and whether it is boolean."""
    cells = request.cells
    if request.use != "input":
        return request.stored or Column(cells.name, "date" if request.use == "date" else "number")

    sound_cells = [cell for cell in cells.filled.values() if not cell_fault(cell)]
    if request.stored:
        column = request.stored
    elif request.stated:
        column = Column(cells.name, request.stated.kind)
    else:
        column = Column(cells.name, infer_kind(cells.name, sound_cells))
    may_be_boolean = column.kind in ("number", "category")
    if may_be_boolean and holds_truth_values([*sound_cells, *request.stored_values.values()]):
        return replace(column, is_boolean=True)
    if column.kind == "category" and not request.stored:
        return replace(column, nan_word=_nan_word(cells))
    return column


def _nan_word(cells: ColumnCells) -> str:
    """Returns "None" or "NA" if a NaN in this column would have to be that word; otherwise "".

    pandas reads both words as NaN. That can be undone in later tables if the column has just one of
    them as a category, and no blank case.
    """
    words = _WORDS_READ_AS_NAN.intersection(cells.filled.values())
    has_blank_case = bool(cells.blanks.keys() - cells.filled.keys())
    return min(words) if len(words) == 1 and not has_blank_case else ""


def _convention_of(
    request: ColumnToInfer, column: Column, neighbours: Iterable[Spelling]
) -> bool | None:
    """Returns the convention that is stated, or else stored, or else shown by the cells.

    Raises InputError if a cell is ambiguous and nothing settles it, or if other cells contradict
    the stored convention that would.
    """
    if request.stated and request.stated.convention is not None:
        return request.stated.convention
    cells = request.cells
    spellings = cells.spellings(column).values()
    ambiguous_case = cells.first_ambiguous(column)
    # An appended file may be the review page's, which says nothing of how the user's are written.
    if not spellings or (request.stored and ambiguous_case is None):
        return column.convention

    if column.convention is None:
        convention = infer_convention(spellings, neighbours, cells.table.delimiter)
        if convention is not None or ambiguous_case is None:
            return convention
        has_both = len(proven_conventions(spellings)) > 1
        why = "The column has both ways" if has_both else "Nothing in the table settles it"
    elif contradicting_case := cells.first_contradicting(column):
        why = f"The records have it one way, but {cells.describe(contradicting_case)}"
    else:
        return column.convention

    assert ambiguous_case is not None
    readings = cells.spellings(column)[ambiguous_case].readings
    raise InputError(
        f"{cells.describe(ambiguous_case)}, which may be {_without_padding(readings[False])} or "
        f"{_without_padding(readings[True])}. {why}. Give {convention_flag(column, False)} for the "
        f"first, or {convention_flag(column, True)} for the second."
    )


def _without_padding(canonical: str) -> str:
    """Removes, for a message, the zero that `canonical_number` adds: 1.2340 becomes 1.234."""
    return canonical.rstrip("0") if "." in canonical else canonical


def _counts_percent(request: ColumnToInfer, column: Column) -> bool:
    """Whether a column's bare numbers are on a scale of 0 to 100, so that 47 means 47%.

    They are if their median is at most 100, and over ten times that of the column's percentages as
    fractions (16% is 0.16), or of `_TYPICAL_FRACTION` if it has none. Raises an InputError if they
    are, and the records already hold that column's percentages as fractions.
    """
    if column.kind != "number" or column.unit not in ("", "%"):
        return False
    spellings = request.cells.spellings(column)
    sizes_by_unit: dict[str, list[float]] = {"": [], "%": []}
    sizes_by_unit[column.unit] += [abs(float(value)) for value in request.stored_values.values()]
    for spelling in spellings.values():
        if value := spelling.meaning(column):
            if spelling.unit not in sizes_by_unit:
                return False
            sizes_by_unit[spelling.unit].append(abs(float(value)))

    bare_numbers = [size for size in sizes_by_unit[""] if size]
    fractions = [size for size in sizes_by_unit["%"] if size]
    if len(bare_numbers) < (1 if fractions else _MIN_VALUES_TO_COMPARE):
        return False
    typical_fraction = median(fractions) if fractions else _TYPICAL_FRACTION
    if not _TIMES_APART * typical_fraction < median(bare_numbers) <= 100:
        return False
    if column.unit == "%":
        bare_case = next(case_id for case_id, spelling in spellings.items() if not spelling.unit)
        raise InputError(
            f"{request.cells.describe(bare_case)}, and the records have percentages in that "
            "column. Write 47% or 0.47, and not 47."
        )
    return True


def _unit_of(cells: ColumnCells, column: Column) -> str:
    """Returns the one unit that the stored column and the cells have. Refuses two."""
    spellings = cells.spellings(column)
    units = {case_id: spelling.unit for case_id, spelling in spellings.items() if spelling.unit}
    if not column.unit and 2 * len(units) < len(spellings):
        # Among bare numbers, the word in `1.2m` or `40 approx` is a typing mistake, and no unit.
        units = {case_id: unit for case_id, unit in units.items() if is_plain_unit(unit)}
    if not units:
        return column.unit

    first_case = next(iter(units))
    unit = column.unit or units[first_case]
    for case_id, other_unit in units.items():
        if other_unit != unit:
            first = f"the records have {unit!r}" if column.unit else cells.describe(first_case)
            raise InputError(
                f"The column {cells.name!r} mixes the units {unit!r} and {other_unit!r}: {first}, "
                f"and {cells.describe(case_id)}. Convert them to one unit."
            )
    return unit


def _placeholders_of(request: ColumnToInfer, column: Column) -> tuple[str, ...]:
    """Returns the stored placeholders, and those among these cells, such as -999 or 9999-12-31.

    A placeholder looks like one, and stands apart from the whole column, stored cases included.
    """
    if request.keeps_placeholders:
        return ()
    new_values = {}
    for case_id, spelling in request.cells.spellings(column).items():
        if value := spelling.meaning(column):
            new_values[case_id] = value
    looks_like_one = (_PLACEHOLDER_DATE if column.kind == "date" else _PLACEHOLDER_NUMBER).fullmatch
    all_values = {**request.stored_values, **new_values}.values()
    ordinary_values = [value for value in all_values if not looks_like_one(value)]
    suspects = set(filter(looks_like_one, new_values.values()))
    found = {value for value in suspects if _stands_apart(column.kind, value, ordinary_values)}
    return tuple(sorted({*column.placeholders, *found}))


def _stands_apart(kind: ColumnKind, suspect: str, others: Collection[str]) -> bool:
    """Whether a canonical date or number is far outside the range of the column's other values."""
    if kind == "date":
        years = {int(day[:4]) for day in others}
        if not years:
            return True
        return not min(years) - _YEARS_APART <= int(suspect[:4]) <= max(years) + _YEARS_APART

    value = float(suspect)
    numbers = [float(other) for other in others]
    is_the_only_negative = value < 0 <= min(numbers, default=0)
    if is_the_only_negative:
        # Among small numbers, -1 or -9 is as likely a floor or a score.
        return value < -9 or median(numbers or [0]) >= 2 * _TIMES_APART * -value
    largest = max(map(abs, numbers), default=0)
    is_huge = abs(value) >= max(99, _TIMES_APART * largest)
    return is_huge and len(numbers) >= _MIN_VALUES_TO_COMPARE
