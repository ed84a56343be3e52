"""What shared code may ask of a method."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

from nested_mil_tf.backbones.catalogue import BackboneSpec
from nested_mil_tf.config import AnyConfig
from nested_mil_tf.encoders.base import Encoder, Input
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.scaling import Standardising
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tasks import Task
from nested_mil_tf.train_loop.network import KerasNetwork, LinearProbeNetwork, Network
from tf_records.records import Entry, Records

if TYPE_CHECKING:
    from nested_mil_tf.train_loop.phase import Phase
    from nested_mil_tf.train_loop.trial import Trial

Settings = dict[str, Any]
"""Some of a config's fields, by name. The config refuses a name that it does not have."""


@dataclass(frozen=True)
class LearningProblem:
    """What a method is asked to learn."""

    records: Records
    task: Task
    input: Input
    given: Mapping[str, Any]
    """The options that have a value, by name: the user's, and any with a fixed default."""

    @property
    def training_entries(self) -> list[Entry]:
        """Returns the index's entries of the labelled training bags."""
        return [self.records.entries[bag] for bag in self.records.labelled("train")]

    def epochs_for(self, steps: int, batch_size: int, least: int, most: int) -> int:
        """Returns the epochs that make about `steps` steps, held between `least` and `most`."""
        bag_count = max(len(self.records.labelled("train")), 1)
        epochs = math.ceil(steps * batch_size / bag_count)
        return min(max(epochs, least), most)


class Variation(NamedTuple):
    """A change to a config that `auto` may try."""

    suits: bool
    """Whether it could help on this data. `auto` skips it if not."""
    label: str
    """The words for it in the plan and the leaderboard."""
    changes: Settings


class Method(ABC, Generic[AnyConfig]):
    """One paper's way to judge a bag: its network, its training, its defaults and its limits."""

    has_sampling_protocol: ClassVar[bool] = False
    """Whether `evaluate --protocol=paper` can test it, on several samples of each bag's photos."""

    @abstractmethod
    def network(
        self,
        config: AnyConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> KerasNetwork:
        """Returns a new, untrained network on what `encoder` gives. This imports TensorFlow."""

    def has_array_form(self, config: AnyConfig) -> bool:
        """Whether the config's trained network can run on NumPy arrays, without TensorFlow."""
        return False

    def array_network(
        self,
        config: AnyConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        weights: Arrays,
    ) -> Network:
        """Returns the network of these stored weights, for a config that `has_array_form`."""
        raise NotImplementedError

    def unsolved_probe(
        self, config: AnyConfig, sub_bags: Sequence[str], standardising: Standardising
    ) -> LinearProbeNetwork:
        """Returns the network without its head, for a config that `is_linear_probe`."""
        raise NotImplementedError

    @abstractmethod
    def phases(self, network: Any, trial: Trial[AnyConfig]) -> Iterable[Phase]:
        """Returns the phases that train `network`. Fit each before asking for the next."""

    @abstractmethod
    def passes_to_fine_tune(self, config: AnyConfig) -> int:
        """Returns the work of all phases with a backbone that learns, in forward passes a photo."""

    def served(self, config: AnyConfig, variables: Arrays) -> tuple[AnyConfig, Arrays]:
        """Returns the config and weights to serve: a trained network's, less any training aids.

        By default a network has no part that only training needs, and both come back unchanged.
        """
        return config, variables

    @abstractmethod
    def image_size(self, backbone: BackboneSpec, paper: bool) -> int:
        """Returns the default side of the backbone's input; `paper` is for --recipe=paper."""

    @abstractmethod
    def defaults(self, problem: LearningProblem, settled: Settings) -> Settings:
        """Returns default settings that suit this data, and go with those in `settled`.

        `settled` holds what the recipe, the choice of backbone and the user's options have fixed.
        The caller lays it over the result, so a default never overrides it.
        """

    @abstractmethod
    def conflicts(self, problem: LearningProblem, config: AnyConfig) -> Iterator[str]:
        """Yields a message for each flag that the method can't obey."""

    @abstractmethod
    def encoder_changes_to_try(self, problem: LearningProblem, start: AnyConfig) -> list[Settings]:
        """Returns the frozen encoders that `auto` may try, each as changes to `start`.

        There is at least one, and `auto` goes by the first. If that one has regions, the search
        begins with regions. Otherwise it is timed, to estimate what the other backbones cost.
        """

    @abstractmethod
    def variations(self, problem: LearningProblem, start: AnyConfig) -> list[Variation]:
        """Returns the other changes to `start` that `auto` may try, the most promising first."""


def backbones_to_try(
    problem: LearningProblem, backbones_and_sizes: Iterable[tuple[BackboneSpec, int]]
) -> list[Settings]:
    """Returns the settings for each backbone at its size, or at the user's --image_size.

    Repeats are left out, and so is a backbone that can't take its size.
    """
    sized = [(spec, problem.given.get("image_size", size)) for spec, size in backbones_and_sizes]
    fitting = [(spec, size) for spec, size in sized if spec.fits(size)]
    if not fitting:
        fitting = sized[:1]  # Loading it will tell the user which sizes do fit.
    distinct = dict.fromkeys((spec.name, size) for spec, size in fitting)
    return [{"backbone": name, "image_size": size} for name, size in distinct]
