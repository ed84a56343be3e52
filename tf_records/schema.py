"""What records say of themselves, and a model of the records that it learnt from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tf_records.bag import Column, TargetSpec

_FORMAT_FLAGS = (
    *("bag_id_column", "sub_bag_column", "path_column", "view_columns"),
    *("encoding", "sheet", "cases_sheet", "ignore_file_names"),
)
_ROLE_FLAGS = (
    *("label_column", "label_columns", "value_column"),
    *("group_column", "date_column", "split_column", "caption_column"),
)


@dataclass(frozen=True)
class Description:
    source: str
    method: str
    """The one that suits the source. It, the task and the input are known by name alone here."""
    task: str
    classes: Sequence[str]
    input: str
    sub_bags: Sequence[str]
    feature_width: int | None
    """None for photos."""
    feature_names: Sequence[str]
    """Empty where the source gave none."""
    stored_size: int
    source_names_test: bool
    rejected_photos: int
    bag_count: int
    fingerprint: str
    """Follows the bags' content, labels and splits, and not where they are stored."""
    columns: Sequence[Column] = ()
    amount: Column | None = None
    group_column: str | None = None
    """The user's own name for it, which prediction looks for."""
    source_names_splits: bool = False
    """If it named any, appended cases are never made test cases."""
    declared_classes: Sequence[str] = ()
    """Those of a format or an order, which stay though no case has them."""
    source_flags: Mapping[str, Any] = field(default_factory=dict)
    """The flags that the user described the latest source with."""
    dates: Column | None = None
    target_name: str = ""
    """Only where there are several targets."""
    label_type: str = "str"
    """The name of the Python type that the labels came as."""
    class_descriptions: Mapping[str, str] = field(default_factory=dict)
    """Of the classes that the user named, each in the words that it is looked for by."""
    further_targets: Sequence[TargetSpec] = ()
    table_formats: Sequence[Mapping[str, Any]] = ()
    """How the sources so far listed their cases, as flags. `predict` reads new ones that way."""
    role_columns: Sequence[str] = ()
    """What the sources so far called their targets, groups, dates, splits and captions."""
    ignored_columns: Sequence[str] = ()
    """In a model's description, the records' input columns that it was told to leave out."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        columns = [Column(**column) for column in stored.get("columns", ())]
        own: dict[str, Any] = {**stored, "columns": columns}
        # Version 2 kept only the name of the amount.
        if name := own.pop("value_name", ""):
            own["amount"] = {"name": name, "kind": "number"}
        own |= {name: own.get(name) and Column(**own[name]) for name in ("amount", "dates")}
        own["further_targets"] = [
            TargetSpec(**target | {"amount": target["amount"] and Column(**target["amount"])})
            for target in own.get("further_targets", ())
        ]
        return cls(**own)

    @property
    def questions(self) -> list[TargetSpec]:
        first = TargetSpec(**{own.name: getattr(self, own.name) for own in fields(TargetSpec)})
        return [first, *self.further_targets]

    @property
    def value_name(self) -> str:
        return self.amount.name if self.amount else ""


def table_formats(source_flags: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Keeps the flags that say where a source has its ids and photos, the latest source first."""
    formats: list[dict[str, Any]] = []
    for flags in reversed(source_flags):
        kept = {name: flags[name] for name in _FORMAT_FLAGS if name in flags}
        if kept and kept not in formats:
            formats.append(kept)
    return formats


def role_columns(source_flags: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the columns that the flags gave a role which describes a whole case."""
    names: set[str] = set()
    for flags in source_flags:
        for value in filter(None, map(flags.get, _ROLE_FLAGS)):
            names.update([value] if isinstance(value, str) else value)
    return sorted(names)
