"""What shared code may ask of a method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from nested_mil_tf.backbones.catalogue import BackboneSpec
from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.base import Encoder, Input
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.network import Network
from nested_mil_tf.train_loop.phase import Phase
from nested_mil_tf.train_loop.trial import Trial
from tf_records.records import Entry, Records

Settings = dict[str, Any]
"""Of a design, by field. The design refuses a name that it does not have."""


@dataclass(frozen=True)
class Assignment:
    """What a method is asked to learn."""

    records: Records
    task: Task
    input: Input
    given: Mapping[str, Any]
    """The flags that the user gave."""

    @property
    def training_entries(self) -> list[Entry]:
        return [self.records.entries[bag] for bag in self.records.labelled("train")]

    def epochs_for(self, steps: int, batch_size: int, least: int, most: int) -> int:
        """A small set needs more passes to get as many steps."""
        bags = max(len(self.records.labelled("train")), 1)
        return min(max(math.ceil(steps * batch_size / bags), least), most)


class Variation(NamedTuple):
    """A change that `auto` may try."""

    suits: bool
    label: str
    changes: Settings


class Method(ABC, Generic[AnyConfig]):
    @abstractmethod
    def network(
        self,
        config: AnyConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> Network: ...

    @abstractmethod
    def phases(self, network: Any, trial: Trial[AnyConfig]) -> Iterable[Phase]:
        """Each is asked for when the one before has been fitted."""

    def served(self, config: AnyConfig, variables: Arrays) -> tuple[AnyConfig, Arrays]:
        """A trained network without the parts that only training needs."""
        return config, variables

    @abstractmethod
    def image_size(self, backbone: BackboneSpec, paper: bool) -> int: ...

    @abstractmethod
    def defaults(self, assignment: Assignment, settled: Settings) -> Settings:
        """For what the recipe and the user have not `settled`."""

    @abstractmethod
    def conflicts(self, assignment: Assignment, config: AnyConfig) -> Iterator[str]:
        """A message for each flag that it can't obey."""

    @abstractmethod
    def encoders_to_try(self, assignment: Assignment, start: AnyConfig) -> list[Settings]:
        """Changes to a design with a frozen backbone, the cheapest first."""

    @abstractmethod
    def variations(self, assignment: Assignment, start: AnyConfig) -> list[Variation]:
        """In order of usual worth."""


def backbones_to_try(
    assignment: Assignment, listed: Iterable[tuple[BackboneSpec, int]]
) -> list[Settings]:
    """The listed backbones and sizes, or each at the size that the user gave, if it fits."""
    sized = [(spec, assignment.given.get("image_size", size)) for spec, size in listed]
    # If none fits, loading the first will say which sizes do.
    fitting = [(spec, size) for spec, size in sized if spec.fits(size)] or sized[:1]
    pairs = dict.fromkeys((spec.name, size) for spec, size in fitting)
    return [{"backbone": name, "image_size": size} for name, size in pairs]
