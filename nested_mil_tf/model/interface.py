"""All that a caller must know of a model. Exports store it beside the graph."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import tensorflow as tf

from nested_mil_tf.features.base import Input
from nested_mil_tf.features.inputs import INPUTS
from nested_mil_tf.tasks import TASKS, Task
from tf_records.bag import ONLY_SUB_BAG, Column
from tf_records.records import Description


@dataclass(frozen=True)
class Interface:
    """Fields named as in the records' `Description` mean the same."""

    task: str
    classes: Sequence[str]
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
    value_name: str = ""
    group_column: str | None = None

    @classmethod
    def of(cls, data: Description, **of_model: Any) -> Self:
        shared = {f.name: getattr(data, f.name) for f in fields(cls) if hasattr(data, f.name)}
        return cls(**shared | of_model)

    def __post_init__(self) -> None:
        """An export's JSON gives each column as a dict."""
        columns = [Column(**own) if isinstance(own, dict) else own for own in self.columns]
        object.__setattr__(self, "columns", columns)

    @cached_property
    def answers(self) -> Task:
        return TASKS[self.task](self.classes)

    @cached_property
    def instances(self) -> Input:
        return INPUTS[self.input](self)

    @property
    def reads_sub_bags(self) -> bool:
        """A model trained without views takes photos under any name."""
        return list(self.sub_bags) != [ONLY_SUB_BAG]

    @property
    def describes_photos(self) -> bool:
        """Whether it has the signature that gives each photo's print."""
        return self.copy_bar is not None

    def input_specs(self) -> dict[str, tf.TensorSpec]:
        specs = self.instances.specs(self.reads_sub_bags)
        if self.takes_proposals:
            specs["proposals"] = tf.TensorSpec([None, 4])
        specs = {
            name: tf.TensorSpec([None, None, *one.shape], one.dtype, name)
            for name, one in specs.items()
        }
        if self.columns:
            specs["columns"] = tf.TensorSpec([None, len(self.columns)], tf.string, "columns")
        return specs
