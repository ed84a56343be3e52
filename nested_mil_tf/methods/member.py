"""A member of a model: one config's frozen encoder, and the network that is trained on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.methods import method_named, read_config
from nested_mil_tf.storage.weights import Arrays, Weights
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.network import KerasNetwork, Network
from tf_records import storage

AnyNetwork = TypeVar("AnyNetwork", bound=Network, covariant=True)


@dataclass(frozen=True)
class _StoredSpec:
    """A `MemberSpec` as it is stored. `design` holds the fields of the config of `method`."""

    method: str
    design: dict[str, Any]
    encoder: dict[str, Any]


@dataclass(frozen=True)
class MemberSpec:
    """Everything that decides a member's answers, except its weights."""

    config: ModelConfig
    encoder_plan: dict[str, Any]
    """What `Encoder.plan` gave: its kind, and the crops, blocks or windows that it takes."""

    def to_json(self) -> dict[str, Any]:
        """Returns the plain values that a trial's and a model's files hold."""
        fields = storage.to_json(self.config)
        return storage.to_json(_StoredSpec(self.config.method, fields, self.encoder_plan))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], path: str = "A member's stored config") -> Self:
        """Reads what `to_json` gave, or raises that the file at `path` is damaged."""
        spec = storage.from_json(stored, _StoredSpec, path)
        return cls(read_config(spec.method, spec.design, path), spec.encoder)


@dataclass(frozen=True)
class Member(Generic[AnyNetwork]):
    """A config with its encoder and network. A model adds up the scores of one or more members."""

    config: ModelConfig
    encoder: Encoder
    network: AnyNetwork


def build_member(
    config: ModelConfig,
    encoder: Encoder,
    task: Task,
    sub_bags: Sequence[str],
    devices: Devices | None = None,
) -> Member[KerasNetwork]:
    """Returns a member with a new, untrained Keras network of the config's method."""
    method = method_named(config.method)
    network = method.network(config, encoder, task, sub_bags, devices or Devices())
    return Member(config, encoder, network)


def trained_member(
    config: ModelConfig, encoder: Encoder, task: Task, sub_bags: Sequence[str], weights: Arrays
) -> Member[Network]:
    """Returns a member with these stored weights: on arrays if it can be, and else in Keras."""
    method = method_named(config.method)
    if method.has_array_form(config):
        network = method.array_network(config, encoder, task, sub_bags, weights)
        return Member(config, encoder, network)
    return keras_member(config, encoder, task, sub_bags, weights)


def keras_member(
    config: ModelConfig, encoder: Encoder, task: Task, sub_bags: Sequence[str], weights: Arrays
) -> Member:
    """Returns a member whose network is in Keras, with these stored weights."""
    member = build_member(config, encoder, task, sub_bags)
    Weights(member.network.variables).restore(weights)
    return member
