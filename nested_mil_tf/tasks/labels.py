"""What the tasks whose answers are labels share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.text import joined
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import (
    Answer,
    Decision,
    ErrorCues,
    Figures,
    HeldOut,
    Metrics,
    Results,
    Task,
    Truth,
)
from nested_mil_tf.tasks.logit_lines import Line
from nested_mil_tf.tasks.review_bar import REVIEW_EVERYTHING, Shortfall, review_bar, shortfall
from nested_mil_tf.tasks.shares import mean_or_none
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.spreadsheet import Rounded

_NEVER = -1e4
LEAST_PROBABILITY = 1e-12
_ROUNDING = 1e-6
RETREAT = np.linspace(1, 0, 21).tolist()
"""How much is kept of a fit that loses to the guess, in the order tried."""


@dataclass(frozen=True)
class LabelCalibration(ABC):
    scales: Sequence[float]
    """A class's logit is its score times its scale, plus its offset."""
    offsets: Sequence[float]
    thresholds: Sequence[float]
    """With several labels a bag, the probability from which each is given."""
    prior: Sequence[float]
    """Each class's share in training."""
    target_accuracy: float
    review_below: float = REVIEW_EVERYTHING
    reachable_target: float | None = None
    """This and the next two are the `Shortfall`, where the target can't be had."""
    reachable_share: float = 0.0
    more_cases: int | None = None
    commonest: Sequence[bool] | None = None
    """The best constant answer in training. Models before version 3 have none."""

    def logits(self, scores: tf.Tensor) -> tf.Tensor:
        logits = tf.convert_to_tensor(scores, tf.float32) * tf.constant(self.scales)
        return logits + tf.constant(self.offsets)

    @abstractmethod
    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        """Probabilities."""

    @abstractmethod
    def _choose(self, probabilities: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The labels given, bool [bags, classes], and the confidence in them."""

    def decide(self, estimates: tf.Tensor) -> Decision:
        given, confidence = self._choose(tf.convert_to_tensor(estimates, tf.float32))
        return Decision(given, confidence, confidence < self.review_below)

    def caveat(self, held_out_bags: int) -> str | None:
        if self.review_below != REVIEW_EVERYTHING:
            return None
        return (
            f"The {held_out_bags} held-out cases can't show that any answers are "
            f"{100 * self.target_accuracy:g}% accurate, so all will be flagged for review. "
            f"{self.way_out}"
        )

    @property
    def way_out(self) -> str:
        """From a target that can't be had."""
        lower = "Add labelled cases, or lower --target_accuracy."
        if self.reachable_target:
            lower = (
                f"--target_accuracy={self.reachable_target:g} can be had, with about "
                f"{self.reachable_share:.0%} unflagged; predict, evaluate and export take it "
                "without training again."
            )
        if self.more_cases:
            return f"{lower} This target would take about {self.more_cases:,} more cases."
        if self.reachable_target:
            return f"{lower} This target would take a better model, not only more evidence."
        return lower


class LabelTask(Task):
    noun = "labels"
    flags = ("target_accuracy",)
    marks_classes = True
    # A small fold's largest class, and its calibration error, are mostly chance.
    pooled_figures: ClassVar[Sequence[str]] = (
        "target_accuracy",
        "largest_class_baseline",
        "calibration_error",
    )

    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        if any(records.entries[bag].value is not None for bag in bags):
            raise InputError(
                f"{records.folder} has amounts, and this model gives labels. Give records that "
                "were made without --value_column."
            )
        try:
            targets = records.targets(bags, self._positions)
        except KeyError as strange:
            raise InputError(
                f"{records.folder} has the class {strange}, which this model was not trained "
                "on. Correct or remove those bags, or train on these records."
            ) from None
        return Truth(targets, records.known(bags, self._positions))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.classes)}

    @abstractmethod
    def _line(self, scores: np.ndarray, truth: Truth, shares: np.ndarray) -> Line: ...

    @abstractmethod
    def _logits_of(self, shares: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _log_losses(self, estimates: np.ndarray, truth: Truth) -> np.ndarray: ...

    @abstractmethod
    def _deciding(
        self, calibration: Any, estimates: np.ndarray, truth: Truth
    ) -> LabelCalibration | None:
        """With a rule whose answers do not lose to the guess, if these estimates allow one."""

    def _commonest(self, targets: np.ndarray) -> np.ndarray:
        """Of equally common answers, that with the earlier class, as `argmax` would give."""
        answers, counts = np.unique(targets > 0, axis=0, return_counts=True)
        return answers[::-1][counts[::-1].argmax()]

    def calibrate(self, held_out: HeldOut, flags: Mapping[str, Any]) -> LabelCalibration:
        """Without held-out bags, scores are added to the guess and every answer is for review."""
        _, scores, error_cues, truth, _, trained_on = held_out
        unfitted = self.calibration_type(
            scales=[1.0] * self.outputs,
            offsets=self._logits_of(shares_in(trained_on)).tolist(),
            thresholds=[0.5] * self.outputs,
            prior=trained_on.targets.mean(axis=0).tolist(),
            target_accuracy=flags["target_accuracy"],
            commonest=self._commonest(trained_on.targets).tolist(),
        )
        fitted = self._fitted(unfitted, scores, error_cues, truth, shares_in(trained_on))
        return self.aimed(fitted, held_out, flags)

    def _fitted(
        self,
        start: Any,
        scores: np.ndarray,
        error_cues: ErrorCues,
        truth: Truth,
        shares: np.ndarray,
    ) -> LabelCalibration:
        """The best line, drawn towards the guess until it loses in no figure."""
        if not len(scores):
            return start
        line, guess = self._line(scores.astype(np.float64), truth, shares), self._logits_of(shares)
        to_beat = self._log_losses(np.tile(shares, (len(scores), 1)), truth).mean()
        for kept in RETREAT:
            scales, offsets = kept * line.scales, guess + kept * (line.offsets - guess)
            tried = replace(start, scales=scales.tolist(), offsets=offsets.tolist())
            estimates = tried.estimates(scores, error_cues).numpy()
            holds = self._log_losses(estimates, truth).mean() <= to_beat + _ROUNDING
            if holds and (deciding := self._deciding(tried, estimates, truth)):
                return deciding
        return tried

    def aimed(
        self, calibration: Any, held_out: HeldOut, flags: Mapping[str, Any]
    ) -> LabelCalibration:
        """Each bag is answered by a fit that was made without it, so as not to flatter the bar."""
        _, scores, error_cues, truth, folds, trained_on = held_out
        confidence, right = np.zeros(len(scores), np.float32), np.zeros(len(scores), bool)
        for own in (folds == number for number in np.unique(folds)):
            without = calibration
            # Today's fit would say nothing of the confidences of a model that had another.
            if calibration.commonest is not None:
                others = scores[~own], error_cues, truth.of_bags(~own)
                without = self._fitted(calibration, *others, shares_in(trained_on))
            given, confidence[own], _ = without.decide(without.estimates(scores[own], error_cues))
            right[own] = self.is_right(given.numpy(), truth.of_bags(own))
        target = flags["target_accuracy"]
        bar, missed = review_bar(confidence, right, target), Shortfall(None, 0.0, None)
        if bar == REVIEW_EVERYTHING:
            missed = shortfall(confidence, right, target)
        return replace(calibration, target_accuracy=target, review_below=bar, **missed._asdict())

    def guessed(self, calibration: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        estimates = np.tile(calibration.prior, (count, 1))
        if calibration.commonest is None:
            return estimates, calibration.decide(estimates).given.numpy()
        return estimates, np.tile(calibration.commonest, (count, 1))

    def _gains(self, calibration: Any, estimates: np.ndarray, truth: Truth) -> np.ndarray:
        """How much better than the guess each bag's answer is, in the `measure`."""
        guess = self.measured(self.guessed(calibration, len(estimates))[1], truth)
        own = self.measured(calibration.decide(estimates).given.numpy(), truth)
        return guess - own if self.lower_is_better else own - guess

    def _main(self, estimates: np.ndarray, given: np.ndarray, truth: Truth) -> Figures:
        log_loss = float(self._log_losses(estimates, truth).mean())
        return super()._main(estimates, given, truth) | {"log_loss": log_loss}

    def served(self, estimates: tf.Tensor, decision: Decision) -> dict[str, tf.Tensor]:
        return {
            "probabilities": estimates,
            "label": decision.given,
            "confidence": decision.confidence,
        }

    def worded(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        label = joined(outputs["label"], self.classes, LABEL_SEPARATOR)
        return {
            "label": tf.where(outputs["answered"] & (label == b""), NO_LABELS, label),
            "class_names": tf.broadcast_to(list(self.classes), tf.shape(outputs["label"])),
        }

    def estimates_in(self, answer: Answer) -> np.ndarray:
        return answer["probabilities"]

    @property
    def answer_columns(self) -> Sequence[str]:
        return "label", "confidence"

    @property
    def probability_columns(self) -> Sequence[str]:
        return [f"p_{name}" for name in self.classes]

    def cells(self, answer: Answer) -> Mapping[str, object]:
        figures = dict(zip(self.probability_columns, answer["probabilities"], strict=True))
        figures["confidence"] = answer["confidence"]
        rounded = {name: Rounded(figure, 6) for name, figure in figures.items()}
        return {"label": answer["label"].decode(), **rounded}

    def explained(self, answer: Answer) -> Mapping[str, int]:
        """Each label that was given, or the likeliest if none was."""
        labels = answer["label"].decode().split(LABEL_SEPARATOR)
        if labels == [NO_LABELS]:
            labels = [self.classes[answer["probabilities"].argmax()]]
        return {label: self._positions[label] for label in labels}

    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """A bag is right when all its labels are."""
        return ((given == (truth.targets > 0)) | (truth.known == 0)).all(axis=1)

    def suspicion(self, results: Results) -> np.ndarray:
        """The chance that the model gives to the least likely of a bag's labels being wrong."""
        return (np.abs(results.estimates - results.targets) * results.known).max(axis=1)

    @abstractmethod
    def calibration_pairs(self, results: Results) -> tuple[np.ndarray, np.ndarray]:
        """Stated probabilities, and whether each came true."""

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        answer_counts = np.unique(results.targets, axis=0, return_counts=True)[1]
        right = self.is_right(results.given, results.truth)
        return {
            "log_loss": float(self._log_losses(results.estimates, results.truth).mean()),
            "unflagged_accuracy": mean_or_none(right[~results.review]),
            "largest_class_baseline": float(answer_counts.max() / len(results.bags)),
            "calibration_error": label_metrics.calibration_error(*self.calibration_pairs(results)),
            "target_accuracy": calibration.target_accuracy,
            "per_class": label_metrics.per_class(results, self.classes),
        }


def shares_in(truth: Truth) -> np.ndarray:
    """Each class's. One that no bag has, or that all have, is given half a bag the other way."""
    half = 0.5 / max(len(truth.targets), 1)
    return truth.targets.mean(axis=0, dtype=np.float64).clip(half, 1 - half)


def log_total(log_probabilities: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Adds up [bags, slots, classes] over the present slots."""
    return tf.reduce_logsumexp(tf.where(present[..., None], log_probabilities, _NEVER), axis=1)
