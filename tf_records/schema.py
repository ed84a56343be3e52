"""The schema: what the cases of a source, of records or of a model consist of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

ColumnKind = Literal["number", "category", "date", "text"]

# The flags that say where a source has its ids and photos.
_FORMAT_FLAGS = (
    "bag_id_column",
    "sub_bag_column",
    "path_column",
    "view_columns",
    "encoding",
    "sheet",
    "cases_sheet",
    "ignore_file_names",
)
# The flags that name a column which describes a whole case.
_ROLE_FLAGS = (
    "label_column",
    "label_columns",
    "value_column",
    "group_column",
    "date_column",
    "split_column",
    "caption_column",
)


@dataclass(frozen=True, slots=True)
class Column:
    """A column of inputs, amounts or dates, and how its cells are read in any table."""

    name: str
    kind: ColumnKind
    decimal_comma: bool | None = None
    """Whether 1,200 means 1.2. None if no cell has settled it."""
    day_first: bool | None = None
    """Whether 03/04/2025 means 3 April. None if no cell has settled it."""
    unit: str = ""
    """The unit of its numbers, such as kg or €, if any cell named one."""
    placeholders: Sequence[str] = ()
    """The values, such as -999, that stand for a blank in it."""
    is_boolean: bool = False
    """Whether it holds only true and false, so that TRUE, yes and 1 are one value."""
    counts_percent: bool = False
    """Whether its bare numbers are on a scale of 0 to 100, so that 50% is 50 and not 0.5."""
    nan_word: str = ""
    """The word "None" or "NA", if that is one of its categories and it had no blank cell.

    pandas reads those words as NaN, so a NaN from a DataFrame is turned back into this word.
    """

    def __post_init__(self) -> None:
        # As a tuple, so that columns can be hashed and compared however they were made.
        object.__setattr__(self, "placeholders", tuple(self.placeholders))

    @property
    def convention(self) -> bool | None:
        """Returns how an ambiguous cell is read: `day_first` for dates, else `decimal_comma`."""
        return self.day_first if self.kind == "date" else self.decimal_comma

    def with_convention(self, convention: bool | None) -> Self:
        """Returns a copy whose `convention` is the one given."""
        if self.kind == "date":
            return replace(self, day_first=convention)
        return replace(self, decimal_comma=convention)


@dataclass(frozen=True)
class TargetSpec:
    """One thing to predict about a case: a class, several labels or an amount."""

    name: str
    """Blank where it is the only target."""
    task: str
    """The name of its task: one_label, several_labels, ordered or amount."""
    classes: tuple[str, ...] = ()
    """Every class, in the order of a model's outputs. A source leaves this to the writer."""
    declared_classes: tuple[str, ...] = ()
    """The classes that a format or a flag named. They stay even if no case has them."""
    amount: Column | None = None
    """The column of its amounts. None for a target of labels."""
    label_type: str = "str"
    """The name of the Python type that the labels came as."""
    class_descriptions: Mapping[str, str] = field(default_factory=dict)
    """The words that a text encoder is given for each class that the user named."""

    @property
    def amount_name(self) -> str:
        """Returns the name of the column of amounts, or "" for a target of labels."""
        return self.amount.name if self.amount else ""


@dataclass(frozen=True)
class Schema:
    """The targets and inputs that all cases of a source, of records or of a model share.

    A source leaves `input`, `sub_bags`, `feature_width`, `stored_size` and the fields from
    `group_column` on to the writer, which finds them in the cases and the flags.
    """

    targets: tuple[TargetSpec, ...] = ()
    """Empty for a source that is read only to be predicted."""
    method: str = "nested"
    """The name of the method that suits the source: nested or miml."""
    input: str = "photos"
    """The name of the kind of instance: photos or vectors."""
    sub_bags: tuple[str, ...] = ()
    """The names of the views, sorted."""
    feature_width: int | None = None
    """The length of a vector. None for photos."""
    feature_names: tuple[str, ...] = ()
    """The names of a vector's features, in order. Empty if the source gave none."""
    stored_size: int = 0
    """Photos are reduced to this many pixels on their longest side."""
    columns: tuple[Column, ...] = ()
    """The table columns that are inputs."""
    dates: Column | None = None
    """The column that says when each case happened."""
    group_column: str | None = None
    """The user's name for the column of groups, which prediction looks for."""
    table_formats: tuple[Mapping[str, Any], ...] = ()
    """How the sources so far listed their cases, as flags, the latest first.

    `predict` tries to read a new table in these ways.
    """
    role_columns: tuple[str, ...] = ()
    """What the sources so far called their targets, groups, dates, splits and captions."""
    ignored_columns: tuple[str, ...] = ()
    """In a model's schema, the input columns of the records that the model does not use."""

    @property
    def target(self) -> TargetSpec:
        """Returns the only target. Raises ValueError if there are several: see `of_target`."""
        if len(self.targets) != 1:
            raise ValueError(f"One target was expected, and there are {self.target_names}.")
        return self.targets[0]

    @property
    def target_names(self) -> list[str]:
        return [target.name for target in self.targets]

    def of_target(self, position: int) -> Self:
        """Returns the schema as it would be with only the target at this position."""
        target = self.targets[position]
        # MIML scores labels only.
        method = "nested" if target.amount else self.method
        return replace(self, targets=(target,), method=method)

    def remembering(self, source_flags: Mapping[str, Any]) -> Self:
        """Returns the schema with the table format and column names of one more source.

        `source_flags` are the options that the source was read with, by name without the "--".
        """
        latest = table_formats([source_flags])
        others = [flags for flags in self.table_formats if flags not in latest]
        return replace(
            self,
            group_column=source_flags.get("group_column", self.group_column),
            table_formats=(*latest, *others),
            role_columns=tuple(sorted({*self.role_columns, *role_columns([source_flags])})),
        )


@dataclass(frozen=True)
class RecordsInfo:
    """What is known of a records folder besides its schema."""

    source: str
    """The name of the first source."""
    bag_count: int
    fingerprint: str
    """A hash of the cases' content, targets and splits. A run finds its records by it."""
    rejected_photos: int = 0
    source_names_test: bool = False
    """Whether the first source said which cases are for the test."""
    source_names_splits: bool = False
    """Whether it named any split. If so, appended cases are never made test cases."""
    source_flags: Mapping[str, Any] = field(default_factory=dict)
    """The flags that the user described the latest source with."""


def table_formats(source_flags: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Returns, for each source, the options that say where it has its ids and photos.

    `source_flags` has each source's options, the oldest first. The result has the latest first, and
    no repeats.
    """
    formats: list[dict[str, Any]] = []
    for flags in reversed(source_flags):
        kept = {name: flags[name] for name in _FORMAT_FLAGS if name in flags}
        if kept and kept not in formats:
            formats.append(kept)
    return formats


def role_columns(source_flags: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the columns that the sources' options named as targets, groups, dates and so on."""
    names: set[str] = set()
    for flags in source_flags:
        for value in filter(None, map(flags.get, _ROLE_FLAGS)):
            names.update([value] if isinstance(value, str) else value)
    return sorted(names)
