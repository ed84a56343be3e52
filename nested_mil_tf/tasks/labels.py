"""What the tasks whose answers are labels share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np

from nested_mil_tf.calibration.base import Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ClassAnswers, Truth
from nested_mil_tf.calibration.labels import LabelCalibration, are_all_labels_right
from nested_mil_tf.calibration.policy.costs import Costs, CostTable
from nested_mil_tf.calibration.policy.label_fitting import fit_label_policy
from nested_mil_tf.calibration.policy.review_policy import (
    ReviewPolicy,
    TargetPolicy,
    read_recalls,
    read_share,
)
from nested_mil_tf.calibration.statistics import mean_or_none
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.layers.text import joined
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import Answer, Cells, Figures, Metrics, Results, Task
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import label_key
from tf_records.tables.write import Rounded

PROBABILITY_PREFIX = "p_"
"""A class's column in predictions.csv is this, and then its name."""
PROBABILITY_PLACES = 6
"""The decimals that a probability has there."""

# A finite stand-in for the logarithm of zero, which keeps gradients finite.
_LOG_OF_NEVER = -1e4


class Forecasts(NamedTuple):
    """Holds stated probabilities and their outcomes, for a reliability diagram."""

    stated: np.ndarray
    came_true: np.ndarray
    groups: np.ndarray


class LabelTask(Task):
    """Gives labels. Its estimates are probabilities [bags, classes], and its answers a mask."""

    noun = "labels"
    marks_classes = True
    calibration_type: ClassVar[type[LabelCalibration]]
    costs_type: ClassVar[type[Costs]]
    policy_flags = ("target_accuracy", "costs", "target_recall", "review_share")
    answer_columns = ("label", "confidence")
    # A small fold's largest class, and its calibration error, are mostly chance.
    pooled_figures: ClassVar[Sequence[str]] = (
        "target_accuracy",
        "largest_class_baseline",
        "calibration_error",
    )

    @cached_property
    def _class_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.classes)}

    @property
    def exclusive_classes(self) -> Sequence[str]:
        return self.classes

    def class_answers(self, names: Sequence[str], estimates: Array, given: Array) -> ClassAnswers:
        xp = namespace_of(estimates)
        positions = np.array([self._class_positions[name] for name in names], np.int32)
        # LiteRT gathers no booleans.
        is_given = xp.take(xp.astype(given, np.float32), positions, axis=1) > 0
        return ClassAnswers(xp.take(estimates, positions, axis=1), is_given)

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """Marks each bag's labels. Refuses amounts, and classes that the model does not know."""
        if any(isinstance(records.entries[bag].target, float | int) for bag in bags):
            raise InputError(
                f"{records.folder} has amounts, and this model gives labels. Give records that "
                "were made without --value_column."
            )
        try:
            targets = records.label_matrix(bags, self._class_positions)
        except KeyError as unknown_class:
            raise InputError(
                f"{records.folder} has the class {unknown_class}, which this model was not trained "
                "on. Correct or remove those cases, or train on these records."
            ) from None
        return Truth(targets, records.label_mask(bags, self._class_positions))

    def pseudo_labels(self, scores: np.ndarray) -> Truth:
        calibration = self.identity_calibration()
        decision = calibration.decide(calibration.probabilities_of(scores))
        answers = np.array(decision.given, np.float32)
        return Truth(answers, np.ones_like(answers))

    def read_policy(self, policy: ReviewPolicy, target_name: str = "") -> TargetPolicy:
        """Reads the table of costs, and finds the classes that the costs and the recalls name."""
        costs = None
        if policy.costs is not None:
            table = CostTable.read(policy.costs, self.classes, target_name)
            costs = self.costs_type.from_table(table, self.classes)
        return TargetPolicy(
            target_accuracy=read_share(policy.target_accuracy),
            costs=costs,
            target_recall=read_recalls(policy.target_recall or (), self.classes),
            review_share=read_share(policy.review_share),
        )

    def calibrate(self, cases: CalibrationSet, policy: TargetPolicy) -> LabelCalibration:
        """Fits the probabilities and the choice of labels, and then the review rule."""
        return self.apply_policy(self.calibration_type.fit(cases), cases, policy)

    def uncalibrated(self, cases: CalibrationSet, policy: TargetPolicy) -> LabelCalibration:
        """Returns a calibration that takes the scores as logits, with a fitted review rule.

        It is for a model with so few labels that a fit would follow a few hard cases.
        """
        targets = cases.trained_on.targets
        # Laplace's rule keeps the prior above zero for a class that has no labels yet.
        prior = (targets.sum(axis=0) + 1) / (len(targets) + self.outputs)
        calibration = replace(self.identity_calibration(), prior=prior.tolist())
        return self.apply_policy(calibration, cases, policy)

    def identity_calibration(self) -> LabelCalibration:
        """Returns the calibration that leaves scores as they are, as logits.

        No review policy has been fitted to it yet, so to be safe it flags every answer.
        """
        return self.calibration_type.identity(self.outputs)

    def apply_policy(
        self, calibration: LabelCalibration, cases: CalibrationSet, policy: TargetPolicy
    ) -> LabelCalibration:
        return fit_label_policy(calibration, cases, policy, self.classes)

    def served(
        self, calibration: LabelCalibration, estimates: Array, decision: Decision
    ) -> dict[str, Array]:
        """Returns the probabilities, the mask of the labels given, and the confidence.

        `calibration` is unused, since the decision already holds all that is needed of it.
        """
        return {
            "probabilities": estimates,
            "label": decision.given,
            "confidence": decision.confidence,
        }

    def text_outputs(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Turns the mask "label" into each bag's labels, joined. Without an answer, it is blank."""
        texts = []
        for given, is_answered in zip(outputs["label"], outputs["answered"], strict=True):
            text = LABEL_SEPARATOR.join(compress(self.classes, given))
            texts.append(NO_LABELS if is_answered and not text else text)
        return {"label": np.array([text.encode() for text in texts], object)}

    def text_outputs_in_graph(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns the joined labels as `text_outputs` does, and the classes' names for each bag."""
        label = joined(outputs["label"], self.classes, LABEL_SEPARATOR)
        return {
            "label": tf.where(outputs["answered"] & (label == b""), NO_LABELS, label),
            "class_names": tf.broadcast_to(list(self.classes), tf.shape(outputs["label"])),
        }

    @property
    def detail_columns(self) -> Sequence[str]:
        return [PROBABILITY_PREFIX + name for name in self.classes]

    @property
    def number_columns(self) -> set[str]:
        return super().number_columns - {"label"}

    @classmethod
    def has_column(cls, name: str) -> bool:
        return name in cls.answer_columns or name.startswith(PROBABILITY_PREFIX)

    def estimates_in(self, answer: Answer) -> np.ndarray:
        return answer["probabilities"]

    def cells(self, answer: Answer) -> Cells:
        cells = {"label": answer["label"].decode()}
        for column, probability in zip(self.detail_columns, answer["probabilities"], strict=True):
            cells[column] = Rounded(probability, PROBABILITY_PLACES)
        cells["confidence"] = Rounded(answer["confidence"], PROBABILITY_PLACES)
        return cells

    def explained(self, answer: Answer) -> Mapping[str, int]:
        """Returns each label that was given, or the likeliest if none was."""
        labels = answer["label"].decode().split(LABEL_SEPARATOR)
        if labels == [NO_LABELS]:
            labels = [self.classes[answer["probabilities"].argmax()]]
        return {label: self._class_positions[label] for label in labels}

    def answer_text(self, cells: Cells) -> str:
        return cells["label"]

    def accepts(self, decided: str) -> bool:
        return all(name.strip() for name in decided.split(LABEL_SEPARATOR))

    def agrees(self, answered: str, decided: str) -> bool:
        return set(answered.split(LABEL_SEPARATOR)) == set(decided.split(LABEL_SEPARATOR))

    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        """Whether the text names exactly the bag's labels.

        Names are matched loosely, since a spreadsheet may have changed a class 01 to 1.
        """
        given = [name for name in answered.split(LABEL_SEPARATOR) if name != NO_LABELS]
        class_named = matching_classes(given, records.schema.target.classes)
        given_keys = {label_key(class_named.get(name, name)) for name in given}
        return given_keys == {label_key(name) for name in records.entries[bag].labels or ()}

    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        return are_all_labels_right(given, truth)

    def _baseline_figures(self, estimates: np.ndarray, given: np.ndarray, truth: Truth) -> Figures:
        """Adds the log loss, since the probabilities must beat the baseline's too."""
        log_loss = float(self.calibration_type.log_losses(estimates, truth).mean())
        return super()._baseline_figures(estimates, given, truth) | {"log_loss": log_loss}

    def label_error_scores(self, results: Results) -> np.ndarray:
        """Returns the model's probability that a bag's most doubtful recorded label is wrong.

        That is the largest gap between a probability and its target, among the known labels.
        """
        return (np.abs(results.estimates - results.targets) * results.known).max(axis=1)

    @abstractmethod
    def forecasts(self, results: Results) -> Forecasts:
        """Returns the probabilities by which its calibration is judged, with their outcomes."""

    def metrics(
        self, results: Results, calibration: LabelCalibration, eleven_point: bool
    ) -> Metrics:
        """Returns the figures that all tasks with labels have.

        `eleven_point` is for the subclass that gives average precisions.
        """
        log_losses = calibration.log_losses(results.estimates, results.truth)
        right = self.is_right(results.given, results.truth)
        _, answer_counts = np.unique(results.targets, axis=0, return_counts=True)
        stated, came_true, _ = self.forecasts(results)
        return {
            "log_loss": float(log_losses.mean()),
            "unflagged_accuracy": mean_or_none(right[~results.review]),
            "largest_class_baseline": float(answer_counts.max() / len(results.bags)),
            "calibration_error": label_metrics.calibration_error(stated, came_true),
            "target_accuracy": calibration.rule.target_accuracy,
            "per_class": label_metrics.per_class(results, self.classes),
            **label_metrics.costs_paid(results, calibration),
        }


def log_total(log_probabilities: Array, present: Array) -> Array:
    """Returns the log of the sum over the `present` slots, from [bags, slots, classes]."""
    xp = namespace_of(log_probabilities, present)
    of_present = xp.where(present[..., None], log_probabilities, _LOG_OF_NEVER)
    return xp.logsumexp(of_present, axis=1)
