"""A member of a model: one design's encoder and network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods import CONFIGS, method_named
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.network import Network


@dataclass(frozen=True)
class MemberSpec:
    """All that decides a member's answers, but for weights."""

    config: ModelConfig
    encoder_plan: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {**config_to_json(self.config), "encoder": self.encoder_plan}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(config_from_json(stored), stored["encoder"])


def config_to_json(config: ModelConfig) -> dict[str, Any]:
    return {"method": config.method, "design": asdict(config)}


def config_from_json(stored: Mapping[str, Any]) -> ModelConfig:
    return CONFIGS[stored["method"]](**stored["design"])


@dataclass(frozen=True)
class Member:
    config: ModelConfig
    encoder: Encoder
    network: Network


def build_member(
    config: ModelConfig,
    encoder: Encoder,
    task: Task,
    sub_bags: Sequence[str],
    devices: Devices | None = None,
) -> Member:
    method = method_named(config.method)
    network = method.network(config, encoder, task, sub_bags, devices or Devices())
    return Member(config, encoder, network)
