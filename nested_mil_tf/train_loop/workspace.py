"""What the trials of one command share: backbones, features and annotations, each made once."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.catalogue import load_backbone, spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, Instances
from nested_mil_tf.encoders.inputs import INPUTS
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.train_loop.placement import Placement
from tf_records.records import Records
from tf_records.splitting.folds import Folds

Made = TypeVar("Made")


class Memo:
    """Makes a thing when it is first asked for, and keeps it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class Workspace:
    def __init__(
        self,
        records: Records,
        bags: np.ndarray,
        placement: Placement | None = None,
        task: Task | None = None,
        seed: int = 0,
        models: Memo | None = None,
    ) -> None:
        """Features are computed for `bags` alone, and `seed` deals them into folds.

        `models` holds the backbones and encoders of another workspace on the same photos.
        """
        self.records = records
        self._all_bags, self._seed = np.sort(bags), seed
        self.bags = self._all_bags[records.counts[self._all_bags].any(axis=1)]
        self.placement = placement or Placement()
        self.task = task or TASKS[records.description.task].of(records)
        self.input = INPUTS[records.description.input](records.description)
        self.memo = Memo()
        self._models = models or Memo()

    @cached_property
    def folds(self) -> Folds:
        return Folds.of(self.records, self._all_bags, self._seed)

    def go_forward(self, dates: np.ndarray) -> None:
        """By dates that the records did not have."""
        self.records.dates = dates
        self.folds = Folds.of(self.records, self._all_bags, self._seed)

    def of_some(self, bags: np.ndarray) -> "Workspace":
        """With the same backbones, encoders and folds, and features for these bags alone."""
        return self._like(self.records, bags)

    def with_records(self, records: Records) -> "Workspace":
        """The same, for these bags with their photos in other views."""
        return self._like(records, self._all_bags)

    def _like(self, records: Records, bags: np.ndarray) -> "Workspace":
        other = Workspace(records, bags, self.placement, self.task, models=self._models)
        other.folds = self.folds
        return other

    def backbone(
        self, name: str | None, size: int, seed: int, with_dense: bool = False
    ) -> Backbone | None:
        if name is None:
            return None
        key = ("backbone", name, size, None if spec_for(name).pretrained else seed, with_dense)
        return self._models.get(key, lambda: load_backbone(name, size, seed, with_dense))

    def backbone_of(self, config: ModelConfig) -> Backbone | None:
        return self.backbone(config.backbone, config.image_size, config.seed, config.dense_layers)

    def encoder(self, config: ModelConfig, plan: dict[str, Any] | None = None) -> Encoder:
        """By a stored plan, or else by a new one."""
        backbone = self.backbone_of(config)
        made = (
            self.input.stored_encoder(plan, config, backbone)
            if plan
            else self.input.plan_encoder(config, backbone)
        )
        key = ("encoder", made.key, config.photos_a_view)
        return self._models.get(key, lambda: made) if made.frozen else made

    def instances(self, encoder: Encoder) -> Instances:
        """What the encoder's network takes: features, or pixels for a backbone that learns."""
        records, most = self.records, encoder.config.photos_a_view

        def made() -> Instances:
            encoded = encoder.encoded(
                records, self.seen_rows(most), self.placement.encoding_workers
            )
            return lambda layouts: encoded(
                [replace(own, rows=records.stand_ins(own.rows, most)) for own in layouts]
            )

        return self.memo.get(("instances", encoder.key, most), made)

    def seen_rows(self, photos_a_view: int) -> np.ndarray:
        return np.unique(self.records.stand_ins(self.records.rows(self.bags), photos_a_view))
