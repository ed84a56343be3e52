"""What a reader is asked to find in a source. `planning.py` and `additions.py` make these plans."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from tf_records.schema import Schema, TargetSpec
from tf_records.sources.options import SourceOptions
from tf_records.tables.column_kinds import StatedKind

USUAL_LABEL_COLUMN = "label"


@dataclass(frozen=True)
class TargetColumn:
    """Where a source's tables have one target."""

    name: str
    """The column's name, as the flags or the records spell it."""
    spec: TargetSpec
    """What is known of the target before any cell is read: that it is an amount, or the order
    (`declared_classes`) and the names (`class_descriptions`) that its classes were given."""
    is_named: bool = True
    """False for the usual `label` column, which class folders or annotations can stand in for."""
    tick_columns: tuple[str, ...] = ()
    """The columns of --label_columns, one for each label with 1 or 0, if they hold the target."""
    is_stored: bool = False
    """Whether the records that the source joins have the target already."""
    required: Literal["always", "for_new_cases", "never"] = "always"
    """When a source that lacks the column is refused."""

    @property
    def is_amount(self) -> bool:
        return self.spec.amount is not None

    @property
    def flag(self) -> str:
        """Returns the name of the option by which the user names this kind of column."""
        return "value_column" if self.is_amount else "label_column"


@dataclass(frozen=True)
class ReadPlan:
    """The flags, and what is known of the cases before a source is opened."""

    options: SourceOptions
    """The flags in force: the user's, and those that the records or the model remember."""
    given: SourceOptions
    """The user's flags alone. Only these are refused if the source has no use for them."""
    schema: Schema
    """The schema to read with, as far as it is settled.

    Training knows only the targets that the flags ask for. An append has the stored columns and
    views too. Prediction has the model's schema without its targets, and so reads none.
    """
    target_columns: tuple[TargetColumn, ...]
    """The column of each target, in order. Prediction has them too, so that it does not take
    those columns for features or metadata."""
    stated_kinds: Mapping[str, StatedKind] = field(default_factory=dict)
    """What --column_kinds says, by the column's key."""
    stored_ids: frozenset[str] = frozenset()
    """The ids of the records that the source joins. Empty unless it is an append."""
    stored_values: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """The stored cases' inputs, amounts and dates, by the column's key and then the case's id."""

    @classmethod
    def for_usual_columns(cls) -> Self:
        """Returns the plan for training with no flags: the one target is the `label` column."""
        column = usual_label_column()
        return cls(SourceOptions(), SourceOptions(), Schema((column.spec,), "nested"), (column,))

    @property
    def wants_targets(self) -> bool:
        """Whether the schema has targets to read, and with them splits, dates and captions."""
        return bool(self.schema.targets)

    @property
    def wanted_targets(self) -> tuple[TargetColumn, ...]:
        """Returns the column of each of the schema's targets."""
        return self.target_columns if self.wants_targets else ()

    def without_targets(self) -> Self:
        """Returns the plan to read the cases alone, as prediction does."""
        return replace(self, schema=replace(self.schema, targets=()))

    def with_targets(self) -> Self:
        """Returns the plan to read every target too, as training does."""
        targets = tuple(column.spec for column in self.target_columns)
        return replace(self, schema=replace(self.schema, targets=targets))


def usual_label_column() -> TargetColumn:
    """Returns the target of a source whose flags name none."""
    return TargetColumn(USUAL_LABEL_COLUMN, TargetSpec("", "one_label"), is_named=False)
