"""What the tasks whose answers are labels share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nested_mil_tf.calibration.costs import listed_costs
from nested_mil_tf.calibration.labels import LabelCalibration
from nested_mil_tf.calibration.logit_lines import Line
from nested_mil_tf.calibration.review_budget import budget_fields, priority_threshold, share_to_flag
from nested_mil_tf.calibration.review_rule import (
    FLAG_ALL,
    USUAL_TARGET,
    default_target,
    ladder,
    recall_targets,
)
from nested_mil_tf.calibration.shares import mean_or_none
from nested_mil_tf.calibration.threshold import (
    REVIEW_EVERYTHING,
    Answers,
    more_cases,
    recall_bar,
    review_bar,
)
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.tasks import label_metrics
from nested_mil_tf.tasks.base import (
    Decision,
    Figures,
    HeldOut,
    Metrics,
    Results,
    Task,
    Truth,
)
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources.class_spellings import matching_classes
from tf_records.sources.names import label_key

_NEVER = -1e4
LEAST_PROBABILITY = 1e-12
_ROUNDING = 1e-6
_LEAST_CASES = 30
RETREAT = np.linspace(1, 0, 21).tolist()
"""How much is kept of a fit that loses to the guess, in the order tried."""


class LabelTask(Task):
    noun = "labels"
    flags = ("target_accuracy", "costs", "target_recall", "review_share")
    marks_classes = True
    # A small fold's largest class, and its calibration error, are mostly chance.
    pooled_figures: ClassVar[Sequence[str]] = (
        "target_accuracy",
        "largest_class_baseline",
        "calibration_error",
    )

    def check_flags(self, given: Mapping[str, Any]) -> None:
        self._costs(given)
        recall_targets(given.get("target_recall", ()), self.classes)

    def _costs(self, flags: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """The flag names a file, or else holds what a run read from one."""
        if not isinstance(path := flags.get("costs"), str):
            return path
        listed = listed_costs(path, self.classes, flags.get("target", ""))
        return asdict(self.calibration_type.costs_type.of(listed, self.classes, path))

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
                "on. Correct or remove those cases, or train on these records."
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
        trained_on = held_out.trained_on
        unfitted = replace(
            self.plain_calibration(),
            offsets=self._logits_of(shares_in(trained_on)).tolist(),
            prior=trained_on.targets.mean(axis=0).tolist(),
            commonest=self._commonest(trained_on.targets).tolist(),
        )
        fitted = self._fitted(unfitted, held_out)
        return self.aimed(fitted, held_out, flags)

    def uncalibrated(self, held_out: HeldOut, flags: Mapping[str, Any]) -> LabelCalibration:
        """For scores that are logits already, where a fit would follow a few hard cases."""
        targets, count = held_out.trained_on.targets, self.outputs
        prior = (targets.sum(axis=0) + 1) / (len(targets) + count)
        return self.aimed(replace(self.plain_calibration(), prior=prior.tolist()), held_out, flags)

    def plain_calibration(self) -> LabelCalibration:
        """It takes the scores as they are."""
        count = self.outputs
        return self.calibration_type(
            scales=[1.0] * count,
            offsets=[0.0] * count,
            thresholds=[0.5] * count,
            prior=[1 / count] * count,
            target_accuracy=USUAL_TARGET,
        )

    def _fitted(self, start: Any, held_out: HeldOut) -> LabelCalibration:
        """The best line, drawn towards the guess until it loses in no figure."""
        scores, error_cues, truth = held_out.scores, held_out.error_cues, held_out.truth
        shares = shares_in(held_out.trained_on)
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
        calibration = calibration.by_the_bar_alone()
        estimates, given, confidence = self._left_out_answers(calibration, held_out)
        fair, trained_on = held_out.evidence(), held_out.trained_on
        of_a_guess = 0.0
        # A few labels say little of the commonest answer.
        if len(trained_on.targets) and (
            calibration.commonest is not None or len(fair.bags) >= _LEAST_CASES
        ):
            guesses = np.tile(self._commonest(trained_on.targets), (len(trained_on.targets), 1))
            of_a_guess = float(self.is_right(guesses, trained_on).mean())
        target = flags.get("target_accuracy") or default_target(of_a_guess)
        answers = Answers(confidence, self.is_right(given, fair.truth), fair.groups, fair.growth)
        bar = review_bar(answers, target)
        calibration = replace(
            calibration,
            target_accuracy=target,
            review_below=bar,
            ladder=ladder(answers, target, of_a_guess),
            more_cases=more_cases(answers, target) if bar == REVIEW_EVERYTHING else None,
        )
        calibration = self._with_wishes(calibration, estimates, fair, flags)
        given, _, unsure, _ = (own.numpy() for own in calibration.decide(estimates))
        if share_to_flag(flags) is not None:
            unsure = _unsure_as_served(calibration, estimates, fair)
        missed = zip(
            self.classes, label_metrics.missed_unflagged(fair.truth, given, unsure), strict=True
        )
        outlook = {
            "cases": len(unsure),
            "share": mean_or_none(~unsure),
            "accuracy": mean_or_none(self.is_right(given, fair.truth)[~unsure]),
            "missed": {name: share for name, share in missed if share is not None},
        }
        return replace(calibration, outlook=outlook)

    def _left_out_answers(self, calibration: Any, held_out: HeldOut) -> list[np.ndarray]:
        """The estimates, answers and confidences of the evidence. Each is by a fit that was made
        without it, so as not to flatter the bar."""
        estimates = calibration.estimates(held_out.scores, held_out.error_cues).numpy()
        given, confidence = (part.numpy() for part in calibration.decide(estimates)[:2])
        # Today's fit would say nothing of the confidences of a model that had another.
        folds = [] if calibration.commonest is None else held_out.cross_fits()
        for teaching, tried in folds:
            without = self._fitted(calibration, held_out.of_rows(teaching))
            cases = held_out.of_rows(tried)
            estimates[tried] = without.estimates(cases.scores, cases.error_cues)
            given[tried], confidence[tried], *_ = without.decide(estimates[tried])
        return [values[held_out.is_evidence] for values in (estimates, given, confidence)]

    def _with_wishes(
        self, calibration: Any, estimates: np.ndarray, fair: HeldOut, flags: Mapping[str, Any]
    ) -> Any:
        """Adds the costs, the recalls and the share that the flags ask for."""
        costs, share = self._costs(flags), share_to_flag(flags)
        recalls = recall_targets(flags.get("target_recall", ()), self.classes)
        calibration = replace(calibration, costs=costs, target_recall=recalls)
        given = calibration.decide(estimates).given.numpy()
        bars = [REVIEW_EVERYTHING] * self.outputs
        for name, wanted in recalls.items():
            at = self._positions[name]
            rows = fair.truth.targets[:, at] > 0
            needed = 1 - (1 - wanted) / fair.growth
            bars[at] = recall_bar(estimates[rows, at], given[rows, at], fair.groups[rows], needed)
        calibration = replace(calibration, recall_bars=bars if recalls else ())
        if not costs and share is None:
            return calibration
        if len(estimates) < _LEAST_CASES:
            return replace(calibration, flag_above=FLAG_ALL, **budget_fields(flags, np.zeros(0)))
        if share is None:
            return replace(calibration, flag_above=0.0)
        # A share is of the priorities that will be served, and a recall takes its part first.
        cases = fair.as_served()
        served = calibration.estimates(cases.scores, cases.error_cues)
        for_recall = replace(calibration, flag_above=-FLAG_ALL).decide(served)
        flagged_anyway = np.maximum(cases.flagged_anyway, for_recall.unsure.numpy())
        threshold = priority_threshold(for_recall.priority.numpy(), flagged_anyway, share)
        return replace(calibration, flag_above=threshold, **budget_fields(flags, flagged_anyway))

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

    def served(
        self, calibration: Any, estimates: tf.Tensor, decision: Decision
    ) -> dict[str, tf.Tensor]:
        return {
            "probabilities": estimates,
            "label": decision.given,
            "confidence": decision.confidence,
        }

    def worded(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        from nested_mil_tf.layers.text import joined

        label = joined(outputs["label"], self.classes, LABEL_SEPARATOR)
        return {
            "label": tf.where(outputs["answered"] & (label == b""), NO_LABELS, label),
            "class_names": tf.broadcast_to(list(self.classes), tf.shape(outputs["label"])),
        }

    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        """A spreadsheet may have respelt the answer, as 1 for 01."""
        given = [name for name in answered.split(LABEL_SEPARATOR) if name != NO_LABELS]
        classes = matching_classes(given, records.description.classes)
        keys = {label_key(classes.get(name, name)) for name in given}
        return keys == set(map(label_key, records.entries[bag].labels or ()))

    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """A bag is right when all its labels are."""
        return ((given == (truth.targets > 0)) | (truth.known == 0)).all(axis=1)

    def suspicion(self, results: Results) -> np.ndarray:
        """The chance that the model gives to the least likely of a bag's labels being wrong."""
        return (np.abs(results.estimates - results.targets) * results.known).max(axis=1)

    @abstractmethod
    def calibration_pairs(self, results: Results) -> tuple[np.ndarray, ...]:
        """Stated probabilities, whether each came true, and each one's group."""

    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        answer_counts = np.unique(results.targets, axis=0, return_counts=True)[1]
        right = self.is_right(results.given, results.truth)
        return {
            "log_loss": float(self._log_losses(results.estimates, results.truth).mean()),
            "unflagged_accuracy": mean_or_none(right[~results.review]),
            "largest_class_baseline": float(answer_counts.max() / len(results.bags)),
            "calibration_error": label_metrics.calibration_error(
                *self.calibration_pairs(results)[:2]
            ),
            "target_accuracy": calibration.target_accuracy,
            "per_class": label_metrics.per_class(results, self.classes),
            **self._costs_paid(results, calibration),
        }

    def _costs_paid(self, results: Results, calibration: Any) -> Metrics:
        """The mean cost of a case, beside that under three other ways of working."""
        if not calibration.costs:
            return {}
        costs, estimates = calibration.costs_type(**calibration.costs), results.estimates
        plain = calibration.by_the_bar_alone().decide(estimates)
        for_other_reasons = results.review & ~calibration.decide(estimates).unsure.numpy()
        ways = {
            "model": (results.given, results.review),
            "review_all": (results.given, np.ones_like(results.review)),
            "review_none": (results.given, np.zeros_like(results.review)),
            "plain_bar": (plain.given.numpy(), plain.unsure.numpy() | for_other_reasons),
        }
        paid = {name: costs.paid(*own, results.targets) for name, own in ways.items()}
        return {"cost_a_case": {name: float(own.mean()) for name, own in paid.items()}}


def _unsure_as_served(calibration: Any, estimates: np.ndarray, fair: HeldOut) -> np.ndarray:
    """Marks as large a share of the left-out `estimates` as the served model will doubt."""
    left_out, cases = calibration.decide(estimates), fair.as_served()
    if not len(cases.bags) or calibration.flag_above == FLAG_ALL:
        return left_out.unsure.numpy()
    served = calibration.decide(calibration.estimates(cases.scores, cases.error_cues))
    for_recall = replace(calibration, flag_above=-FLAG_ALL).decide(estimates).unsure.numpy()
    priorities, share = left_out.priority.numpy(), served.unsure.numpy().mean()
    return for_recall | (priorities > priority_threshold(priorities, 1.0 * for_recall, share))


def shares_in(truth: Truth) -> np.ndarray:
    """Each class's. One that no bag has, or that all have, is given half a bag the other way."""
    half = 0.5 / max(len(truth.targets), 1)
    return truth.targets.mean(axis=0, dtype=np.float64).clip(half, 1 - half)


def log_total(log_probabilities: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """Adds up [bags, slots, classes] over the present slots."""
    return tf.reduce_logsumexp(tf.where(present[..., None], log_probabilities, _NEVER), axis=1)
