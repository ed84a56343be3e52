"""run.json: what `train` was asked, and what that meant on the day that the run began.

A stopped run goes on with these settings, whatever a later release's defaults are.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from nested_mil_tf.config import ModelConfig, Precision
from nested_mil_tf.methods import read_config
from nested_mil_tf.options import TrainOptions

# Where a run trains is no part of what it learns, so these may change when it goes on.
_FLAGS_THAT_MAY_CHANGE = ("placement", "devices")


@dataclass(frozen=True)
class TargetSetup:
    """All that the flags left open for one target, as it was settled."""

    method: str
    config_fields: dict[str, Any]
    """The fields of the method's `ModelConfig`, before any search."""
    task: dict[str, Any]
    """The fields of the `Task`."""
    tags_photos: bool
    """Whether the model learns to give a view to photos that have none."""
    fixed_folds: int
    """How many folds the recipes `quick` and `paper` use. 1 stands for the validation split."""

    @classmethod
    def from_config(
        cls, config: ModelConfig, task: dict[str, Any], tags_photos: bool, fixed_folds: int
    ) -> Self:
        """Returns the setup of a target whose training starts from `config`."""
        return cls(config.method, asdict(config), task, tags_photos, fixed_folds)

    @property
    def config(self) -> ModelConfig:
        return read_config(self.method, self.config_fields, "run.json")


class TargetRequest(NamedTuple):
    """What a command asks for one target."""

    options: TrainOptions
    resolve: Callable[[Precision | None], TargetSetup]
    """Settles what the options leave open, for a precision or, with None, this machine's best."""


@dataclass(frozen=True)
class TargetSettings:
    """One target's entry in run.json."""

    name: str
    """The target's name in the schema. It is empty for an only target."""
    folder: str
    """Where the target's files are, inside the run. "" is the run's folder itself."""
    options: dict[str, Any]
    """The flags of `train` that have a value, with this target's part of the review policy."""
    asked: list[str]
    """The names of the options whose values were not merely the default."""
    setup: TargetSetup | None
    """None only in a finished run that was stored without one."""

    @classmethod
    def from_request(cls, number: int, name: str, request: TargetRequest) -> Self:
        """Returns the settings with which the target at position `number` starts afresh."""
        folder = f"targets/{number + 1}" if number else ""
        values = _stored_values(request.options)
        return cls(name, folder, values, _differing_from_defaults(values), request.resolve(None))

    def differences(self, options: TrainOptions) -> list[str]:
        """Returns a phrase for each flag that `options` give otherwise than the first command.

        A flag that neither command gave is no difference, even if its default has changed.
        """
        values = _stored_values(options)
        phrases = []
        for name in sorted({*self.asked, *_differing_from_defaults(values)}):
            if self.options.get(name) != values.get(name):
                before = self.options.get(name, "unset")
                phrases.append(f"--{name} was {before} and is now {values.get(name, 'unset')}")
        return phrases


@dataclass(frozen=True)
class RecordsReference:
    """Where a run's records are, and how to know them."""

    fingerprint: str
    paths: list[str]
    """Tried in order. A relative path starts at the run's folder, and the last is absolute."""


@dataclass(frozen=True)
class RunSettings:
    """The content of run.json."""

    records: RecordsReference
    targets: list[TargetSettings]
    """In the order of the schema's targets."""
    policy_flags: dict[str, Any]
    """The flags of the review policy as the command gave them, for a run that repeats this one."""


def _stored_values(options: TrainOptions) -> dict[str, Any]:
    """Returns the options' values as JSON would give them back, so that they can be compared."""
    values = options.given()
    for name in _FLAGS_THAT_MAY_CHANGE:
        values.pop(name, None)
    return json.loads(json.dumps(values))


def _differing_from_defaults(values: dict[str, Any]) -> list[str]:
    defaults = TrainOptions().given()
    return [name for name, value in values.items() if value != defaults.get(name)]
