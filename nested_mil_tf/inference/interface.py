"""TEMPORARY(predictor): until prediction/reading.py takes a `ModelCard`."""

from dataclasses import dataclass, fields
from typing import Any

from nested_mil_tf.inference.model_card import ModelCard
from tf_records.schema import TargetSpec


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


class _Spec(TargetSpec):
    @property
    def value_name(self) -> str:
        return self.amount_name


def Target(task: str, classes: Any) -> TargetSpec:
    return TargetSpec("", task, tuple(classes))


@dataclass(frozen=True)
class Interface(ModelCard):
    targets: tuple[_Spec, ...]

    @property
    def date_column(self) -> str | None:
        return self.dates.name if self.dates else None

    @classmethod
    def from_card(cls, card: Any, **changes: Any) -> "Interface":
        given = _fields(card) | changes
        given["targets"] = tuple(_Spec(**_fields(target)) for target in given["targets"])
        return cls(**given)

    @classmethod
    def of(cls, description: Any, **changes: Any) -> "Interface":
        return cls.from_card(description.schema, **changes)
