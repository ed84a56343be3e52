"""What shared code may ask of an input, and of its encoders."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.encoding_workers import EncodingWorkers
from nested_mil_tf.encoders.instances import InstanceKind
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.dataset import Loaded
from tf_records.records import Records

Tensors = Mapping[str, tf.Tensor]
Instances = Callable[[Sequence[BatchPlan]], Iterable[Loaded]]
"""Gives each layout's instances, [instances, ...], and its slots once they are filled."""
Extras = Callable[[BatchPlan], Mapping[str, np.ndarray]]
"""Gives what a batch has beside its instances, by name."""


class Part(NamedTuple):
    """Some of an encoder's work, on the numbers of one photo."""

    function: Callable[[tf.Tensor], tf.Tensor]
    shape: Sequence[int | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Encoder(ABC):
    """The frozen part of a member. A subclass's own fields are its plan, which a model stores."""

    kind: ClassVar[str]
    has_regions: ClassVar[bool] = False
    same_units: ClassVar[bool]
    """Whether its features are all measured alike, as a backbone's are."""

    config: ModelConfig
    backbone: Backbone | None = None

    def plan(self) -> dict[str, Any]:
        own = fields(self)[len(fields(Encoder)) :]
        return {"kind": self.kind, **{part.name: getattr(self, part.name) for part in own}}

    @property
    def frozen(self) -> bool:
        """A backbone that is fine-tuned belongs to the network, and pixels pass through."""
        return not self.config.fine_tune

    @property
    @abstractmethod
    def feature_width(self) -> int: ...

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for encoders that give the same features."""

    @property
    def blocks(self) -> Sequence[keras.Model]:
        """Those that it runs itself."""
        return []

    @property
    def takes_proposals(self) -> bool:
        return False

    @abstractmethod
    def __call__(self, instances: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """From what `raw` gives to what a network takes."""

    @abstractmethod
    def raw(self, records: Records, rows: np.ndarray) -> Instances:
        """Of any of these rows, as they are before encoding."""

    @abstractmethod
    def encoded(self, records: Records, rows: np.ndarray, workers: EncodingWorkers) -> Instances:
        """Of any of these rows, each encoded once."""

    def parts(self) -> dict[str, Part]:
        """For a runtime that decodes photos itself."""
        return {}

    def extras(self, records: Records) -> Sequence[Extras]:
        return ()


class Input(InstanceKind):
    needs_backbone: ClassVar[bool]
    encoders: ClassVar[Sequence[type[Encoder]]]
    explains_instances: ClassVar[bool]
    """Whether they are few enough to answer again without each."""

    @abstractmethod
    def plan_encoder(self, config: ModelConfig, backbone: Backbone | None) -> Encoder:
        """For a new member."""

    def stored_encoder(
        self, plan: Mapping[str, Any], config: ModelConfig, backbone: Backbone | None
    ) -> Encoder:
        kind = next(kind for kind in self.encoders if kind.kind == plan["kind"])
        own = {name: value for name, value in plan.items() if name != "kind"}
        return kind(config=config, backbone=backbone, **own)

    @abstractmethod
    def specs(self, reads_sub_bags: bool) -> dict[str, tf.TensorSpec]:
        """Of one instance. Each tensor of a request is [bags, instances] of these."""

    @abstractmethod
    def given(self, request: Tensors) -> tf.Tensor:
        """[bags, instances]: which places are not padding."""

    @abstractmethod
    def read(
        self, request: Tensors, places: tf.Tensor, encoders: Sequence[Any]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """For each encoder, the usable instances at `places`; and each place's status."""
