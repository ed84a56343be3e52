"""A trained model as plain data: a list of targets' models, each with its members."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.learners.stack import Stack
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.methods.member import MemberSpec
from nested_mil_tf.review.out_of_distribution import OutOfDistribution
from nested_mil_tf.review.reasons import (
    CHECKS,
    Check,
    Signs,
    UnfamiliarViews,
)
from nested_mil_tf.review.view_worth import ViewWorth
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tabular.reader import CellReader
from nested_mil_tf.tasks import Task
from tf_records.records import Records
from tf_records.schema import RecordsInfo, Schema, TargetSpec


@dataclass(frozen=True)
class StoredMember:
    """One trained network of a target's model, with its frozen encoder."""

    spec: MemberSpec
    weight: float
    """The model's scores are the members' scores, added with these weights."""
    backbone: Backbone | None
    variables: Arrays

    @property
    def takes_proposals(self) -> bool:
        """Whether its regions are the user's own."""
        regions = self.spec.config.region_choice
        return regions is not None and regions.from_proposals


@dataclass(frozen=True)
class TargetModel:
    """All that answers one target. A single network is an ensemble of one member."""

    schema: Schema
    """The records' schema, with this target as its only one."""
    task: Task
    members: Sequence[StoredMember]
    calibration: Any
    """The task's own kind of `Calibration`."""
    views: UnfamiliarViews
    """The sets of views that training cases had."""
    stack: Stack | None = None
    """The models of the columns, and the weights that join them with the members."""
    tagger: Tagger | None = None
    out_of_distribution: OutOfDistribution | None = None
    """Fitted on the first member's features. One target has it for all; an early model lacks it."""
    view_worth: ViewWorth | None = None
    copy_threshold: float | None = None
    """The similarity from which a photo is another's copy. It goes with `out_of_distribution`."""
    untagged_calibration: Any = None
    """The calibration for cases with a photo that the tagger gave its view."""
    trained_on: RecordsInfo = field(default=RecordsInfo("", 0, ""), kw_only=True)
    id: str = ""
    """The id of the whole `Model`. It is empty until the model has been stored."""
    holds_training_rows: bool = False
    """Whether its weights could give training cases away, so that it must not be exported."""
    claims_unnamed_spot_checks: bool = False
    """Whether spot checks that carry no model's id count as checks of this model. That is so for an
    older model, whose review pages saved no id."""

    @property
    def spec(self) -> TargetSpec:
        """Returns the target, with its classes in the order of the model's outputs."""
        return replace(self.schema.target, classes=tuple(self.task.classes))

    @property
    def unmarked_class(self) -> str | None:
        """Returns, of two classes that exclude each other, the one that is the other's absence.

        Of "damaged" and "intact" it is "intact", which no region of a photo shows. A model with
        regions looks for its config's `marked_class`, so this is the other one. For a model without
        regions it is the commoner class. Any other task gives None.
        """
        if not self.task.is_either_or:
            return None
        config = self.members[0].spec.config
        has_regions = config.sees_regions  # True for regions or squares, with or without boxes.
        # Only the nested network has this setting. Any other looks for the second class.
        marked = getattr(config, "marked_class", 1) if has_regions else None
        if marked is None:
            return self.task.classes[int(np.argmax(self.calibration.prior))]
        return self.task.classes[1 - marked]

    def target_records(self, records: Records) -> Records:
        """Returns the records with this target alone, and 0 for blanks that a class settles."""
        of_target = records.of_target(self.spec.name)
        return self.task.fixed.completed(of_target) if self.task.fixed else of_target

    def reasons(self, signs: Signs) -> dict[str, Array]:
        """Returns a mask [bags] for each reason for review, in the order of `CHECKS`."""
        # A sign that was left at its default is one value for all bags. The `&` and `|` with
        # `all_false` change no value, and only broadcast such a sign or mask to [bags].
        all_false = namespace_of(signs.unsure).zeros_like(signs.unsure)
        signs = signs._replace(answered=signs.answered & ~all_false)
        # Only the check of views holds something from training. The others are made here.
        fitted: dict[str, Check] = {self.views.reason: self.views}
        masks = {}
        for reason, check_type in CHECKS.items():
            check = fitted.get(reason) or check_type()
            masks[reason] = all_false | check.flags(signs)
        return masks


@dataclass(frozen=True)
class Model:
    """A run's whole model: one `TargetModel` for each target, in the schema's order."""

    targets: Sequence[TargetModel]
    id: str = ""
    """A hash of the stored files, which exports and reviewed cases carry too."""

    @cached_property
    def card(self) -> ModelCard:
        """Returns what a caller must know of the model."""
        schema = replace(self._input_schema(), targets=tuple(t.spec for t in self.targets))
        members = [member for target in self.targets for member in target.members]
        # All targets share one tagger, or have none. Only one target stores the copy threshold.
        tagger = self.targets[0].tagger
        thresholds = [
            target.copy_threshold for target in self.targets if target.copy_threshold is not None
        ]
        shares = [target.calibration.rule.review_share for target in self.targets]
        return ModelCard(
            **vars(schema),
            takes_proposals=any(member.takes_proposals for member in members),
            tags_photos=tagger is not None,
            tagging_accuracy=tagger.accuracy if tagger else None,
            copy_threshold=thresholds[0] if thresholds else None,
            review_share=max(filter(None, shares), default=None),
            promises={t.spec.name: t.calibration.rule.promised for t in self.targets},
            unmarked_classes={t.spec.name: t.unmarked_class for t in self.targets},
            model_id=self.id,
            records_fingerprint=self.targets[0].trained_on.fingerprint,
        )

    @property
    def cell_readers(self) -> list[CellReader | None]:
        """Returns each target's reader of cells, or None where its model has no columns."""
        return [
            target.stack.experts.encoder.reader if target.stack else None for target in self.targets
        ]

    def _input_schema(self) -> Schema:
        """Returns the schema that the targets share, without columns if no target reads them.

        A target with `class_descriptions` keeps the columns too, even if it has no stack.
        """
        schema = self.targets[0].schema
        if any(target.stack or target.spec.class_descriptions for target in self.targets):
            return schema
        unused = tuple(column.name for column in schema.columns)
        return replace(schema, columns=(), ignored_columns=schema.ignored_columns + unused)
