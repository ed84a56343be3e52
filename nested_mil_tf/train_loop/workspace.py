"""What the trials of one command share: backbones, features and annotations, each made once."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.catalogue import load_backbone, spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder, InstanceLoader
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.train_loop.placement import Placement
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.pipeline.loaded import LoadedBatch
from tf_records.records import Records
from tf_records.splitting.folds import FoldAssignment

Made = TypeVar("Made")


class Memo:
    """Makes a thing when it is first asked for, and keeps it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Returns what is kept under `key`, and calls `make` if there is nothing yet."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def find(self, key: Hashable) -> Any:
        """Returns what is kept under `key`, or None."""
        return self._made.get(key)


class Workspace:
    """One target's records and task, with the folds and the features of the bags in use."""

    def __init__(
        self,
        records: Records,
        bags: np.ndarray,
        placement: Placement | None = None,
        task: Task | None = None,
        models: Memo | None = None,
    ) -> None:
        """Features are computed for `bags` alone.

        `models` holds the backbones and encoders of another workspace on the same photos.
        """
        self.records = records
        self.all_bags = np.sort(bags)
        self.bags = with_instances(records, self.all_bags)
        """The bags that have features. The rest of `all_bags` have columns alone."""
        self.placement = placement or Placement()
        self.task = task or TASKS[records.schema.target.task].of(records)
        self.input = input_for(records.schema)
        self.memo = Memo()
        """Keeps what is made of these records and bags, such as features."""
        self.models = models or Memo()
        """Keeps the pretrained models, which all targets share."""
        self._folds: FoldAssignment | None = None

    @property
    def folds(self) -> FoldAssignment:
        """Returns the assignment that `with_folds` gave. A trial on a given fold needs none."""
        assert self._folds, "No folds were dealt."
        return self._folds

    def with_folds(self, folds: FoldAssignment) -> "Workspace":
        """Returns a workspace with these folds, which shares all else, features too."""
        dealt = copy.copy(self)
        dealt._folds = folds
        return dealt

    def with_bags(self, bags: np.ndarray) -> "Workspace":
        """Returns a workspace with the same backbones and folds, and features for other bags."""
        return self.with_records(self.records, bags)

    def with_records(self, records: Records, bags: np.ndarray | None = None) -> "Workspace":
        """Returns a workspace on records that give the same photos other views, or other dates.

        It shares this one's backbones, encoders and folds, and by default its `bags`.
        """
        bags = self.all_bags if bags is None else bags
        other = Workspace(records, bags, self.placement, self.task, self.models)
        other._folds = self._folds
        return other

    def backbone_of(self, config: ModelConfig) -> Backbone | None:
        """Returns the config's backbone, if it has one, and loads each only once."""
        name = config.backbone
        size = config.image_size
        with_dense = config.dense_layers
        if name is None:
            return None
        # Random weights differ by seed, and pretrained ones are shared by all seeds.
        seed_of_weights = None if spec_for(name).pretrained else config.seed
        key = ("backbone", name, size, seed_of_weights, with_dense)
        return self.models.get(key, lambda: load_backbone(name, size, config.seed, with_dense))

    def encoder(self, config: ModelConfig, plan: dict[str, Any] | None = None) -> Encoder:
        """Returns the config's encoder, by a stored plan or else by a new one.

        Frozen encoders that give the same features are one object.
        """
        backbone = self.backbone_of(config)
        if plan:
            encoder = self.input.stored_encoder(plan, config, backbone)
        else:
            encoder = self.input.plan_encoder(config, backbone)
        if not encoder.frozen:
            return encoder
        return self.models.get(("encoder", encoder.key, config.photos_a_view), lambda: encoder)

    def instances(self, encoder: Encoder) -> InstanceLoader:
        """Returns the loader of what the encoder's network takes: features, or else pixels.

        A photo past the config's `photos_a_view` is replaced by an earlier one of its view.
        """
        photos_a_view = encoder.config.photos_a_view

        def make_loader() -> InstanceLoader:
            rows = self.seen_rows(photos_a_view)
            load = encoder.encoded(self.records, rows, self.placement.encoding_workers)

            def load_capped(plans: Sequence[BatchPlan]) -> Iterable[LoadedBatch]:
                capped_plans = [
                    replace(plan, rows=self.records.capped_rows(plan.rows, photos_a_view))
                    for plan in plans
                ]
                return load(capped_plans)

            return load_capped

        return self.memo.get(("instances", encoder.key, photos_a_view), make_loader)

    def seen_rows(self, photos_a_view: int) -> np.ndarray:
        """Returns the rows to encode: each view's first `photos_a_view`, or all if that is 0."""
        return np.unique(self.records.capped_rows(self.records.rows(self.bags), photos_a_view))


def with_instances(records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns those of `bags` that have a photo or a vector."""
    return bags[records.counts[bags].any(axis=1)]
