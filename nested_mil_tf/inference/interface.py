"""All that a caller must know of a model. Exports store it. Imports no TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from nested_mil_tf.encoders.instances import INSTANCE_KINDS, InstanceKind
from nested_mil_tf.inference.answer_kinds import ANSWER_KINDS, AnswerKind
from tf_records.bag import ONLY_SUB_BAG, Column
from tf_records.schema import Description, role_columns, table_formats

ANSWER, DESCRIBE, EXPLAIN = "serving_default", "describe", "explain"
EFFECTS = "effects"
"""As EXPLAIN, without the second pass of a backbone that finds places. It is not exported."""

OK, NO_PHOTOS, UNKNOWN_SUB_BAG = "ok", "no_photos", "unknown_sub_bag"
TO_TAG, UNKNOWN = -1, -2
"""In place of a sub-bag's position."""


@dataclass(frozen=True)
class Target:
    task: str
    classes: Sequence[str]
    value_name: str = ""
    name: str = ""
    """Only where a model has several."""
    promised: float | None = None
    """The share of unflagged answers that should be right."""
    unmarked_class: str | None = None
    """Of two classes, the one that is the other's absence, and so shows nowhere."""
    label_type: str = "str"

    @property
    def prefix(self) -> str:
        return self.name and f"{self.name}."

    @cached_property
    def kind(self) -> AnswerKind:
        return ANSWER_KINDS[self.task](self.classes)

    def is_in_doubt(self, answer: Mapping[str, Any]) -> bool:
        if not self.name:
            return bool(answer["review"])
        return f"|{self.name}|" in f"|{answer['review_targets'].decode()}|"

    def own(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs or cells, as they would be with this target alone."""
        prefix = self.prefix
        return {**named, **{n[len(prefix) :]: v for n, v in named.items() if n.startswith(prefix)}}


@dataclass(frozen=True)
class Interface:
    """Fields named as in the records' `Description` mean the same."""

    targets: Sequence[Target]
    input: str
    sub_bags: Sequence[str]
    feature_width: int | None
    feature_names: Sequence[str]
    stored_size: int
    takes_proposals: bool
    columns: Sequence[Column] = ()
    tags_photos: bool = False
    tagging_accuracy: float | None = None
    copy_bar: float | None = None
    """The likeness from which a photo is another's copy."""
    group_column: str | None = None
    date_column: str | None = None
    table_formats: Sequence[Mapping[str, Any]] = ()
    role_columns: Sequence[str] = ()
    ignored_columns: Sequence[str] = ()
    """The records' input columns that the model does not use. A reviewed case keeps its cells."""
    review_share: float | None = None
    """The share of all cases that was to be flagged, if one was asked for."""
    model_id: str = ""
    """The same for a run and its exports. An export before version 4 has none."""

    @classmethod
    def of(cls, data: Description, **of_model: Any) -> Self:
        shared = {f.name: getattr(data, f.name) for f in fields(cls) if hasattr(data, f.name)}
        shared["date_column"] = data.dates and data.dates.name
        # A run before version 4 knows the flags of its latest source alone.
        shared["table_formats"] = data.table_formats or table_formats([data.source_flags])
        shared["role_columns"] = data.role_columns or role_columns([data.source_flags])
        used = of_model.get("columns", data.columns)
        unused = [column.name for column in data.columns if column not in used]
        shared["ignored_columns"] = [*data.ignored_columns, *unused]
        return cls(**shared | of_model)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        own = dict(stored)
        if "targets" not in own:  # Before version 3, there was one.
            own["targets"] = [{n: own.pop(n, "") for n in ("task", "classes", "value_name")}]
        own["targets"] = [Target(**target) for target in own["targets"]]
        own["columns"] = [Column(**column) for column in own.get("columns", ())]
        return cls(**own)

    @cached_property
    def instances(self) -> InstanceKind:
        return INSTANCE_KINDS[self.input](self)

    @property
    def reads_sub_bags(self) -> bool:
        """A model trained without views takes photos under any name."""
        return list(self.sub_bags) != [ONLY_SUB_BAG]

    @property
    def describes_photos(self) -> bool:
        """Whether it has the signature that gives each photo's print."""
        return self.copy_bar is not None

    @property
    def number_columns(self) -> set[str]:
        return {own.prefix + name for own in self.targets for name in own.kind.number_columns}


class Served(Protocol):
    """A run's model, or an export of either format."""

    interface: Interface

    def answer(self, signature: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Takes those of the `inputs` that it needs."""

    def device_line(self) -> str: ...
