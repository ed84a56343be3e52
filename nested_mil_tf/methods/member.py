"""A member of a model: one design's encoder and network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from nested_mil_tf.design import Design
from nested_mil_tf.features.base import Encoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods import DESIGNS, method_named
from nested_mil_tf.tasks import Task
from nested_mil_tf.training.network import Network


@dataclass(frozen=True)
class Blueprint:
    """All that decides a member's answers, but for weights."""

    design: Design
    encoder_plan: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {**design_to_json(self.design), "encoder": self.encoder_plan}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(design_from_json(stored), stored["encoder"])


def design_to_json(design: Design) -> dict[str, Any]:
    return {"method": design.method, "design": asdict(design)}


def design_from_json(stored: Mapping[str, Any]) -> Design:
    return DESIGNS[stored["method"]](**stored["design"])


@dataclass(frozen=True)
class Member:
    design: Design
    encoder: Encoder
    network: Network


def build_member(
    design: Design,
    encoder: Encoder,
    task: Task,
    sub_bags: Sequence[str],
    devices: Devices | None = None,
) -> Member:
    method = method_named(design.method)
    network = method.network(design, encoder, task, sub_bags, devices or Devices())
    return Member(design, encoder, network)
