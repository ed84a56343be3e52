"""The calibration set: out-of-fold scores, with all that is known of their cases."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from tf_records.splitting.folds import Fold, held_out_folds

_FEWEST_LATEST_CASES = 100


class Truth(NamedTuple):
    """Holds the right answers of some bags."""

    targets: np.ndarray
    """[bags, outputs]: 1 or 0 for each class, or an amount."""
    known: np.ndarray
    """[bags, outputs]: each target's weight. It is 0 where it counts neither for nor against."""

    def of_bags(self, bags: np.ndarray | slice) -> "Truth":
        """Returns these rows, which are given as positions or as a mask."""
        return Truth(self.targets[bags], self.known[bags])


class ClassAnswers(NamedTuple):
    """Holds what another target says of the classes that settle an amount: [bags, classes]."""

    chances: Any
    is_given: Any
    """Marks the class that is a bag's answer, if it is one of these."""


class ErrorCues(NamedTuple):
    """Holds what is known, beside its scores, of how far off each bag may be.

    All are arrays or tensors.
    """

    factor: Any
    """[bags]: its expected error over that of a whole case, measured by hiding what it lacks."""
    cues: Any
    """[bags, 2]: numbers that may go with larger errors, for a calibration to weigh.

    They are one over the root of the count of instances, and the share of missing views.
    """
    classes: ClassAnswers | None = None
    """Only for an amount that a class settles."""

    def of_rows(self, rows: np.ndarray) -> "ErrorCues":
        """Returns these rows, which are given as positions or as a mask."""
        classes = ClassAnswers(*(part[rows] for part in self.classes)) if self.classes else None
        return ErrorCues(np.asarray(self.factor)[rows], np.asarray(self.cues)[rows], classes)


@dataclass(frozen=True, eq=False)
class CalibrationSet(OutOfFoldScores):
    """Holds what a calibration and a review rule are fitted on. Each array has a row a bag."""

    error_cues: ErrorCues
    truth: Truth
    """The targets as the model learns them, so an amount is on its scale."""
    folds: np.ndarray
    """Each bag's fold number, by which a fit on these bags is itself cross-validated."""
    trained_on: Truth
    """The truth of all the bags that the model learnt from. Its rows are not these bags."""
    groups: np.ndarray
    """Each bag's group number. Bags of one group are not independent evidence."""
    recorded: np.ndarray
    """The targets as the user gave them."""
    is_evidence: np.ndarray
    """Marks the bags that are like the cases to come. Only they can prove a promise."""
    growth: float = 1.0
    """The factor by which the losses of the cases to come should exceed the evidence's."""
    is_forward: bool = False
    """Whether the `folds` are periods of time, of which none may learn from a later one."""
    other_reasons: np.ndarray | None = None
    """Each bag's chance of a flag for any reason but doubt, if that is known."""
    served_moves: np.ndarray | None = None
    """Added to the scores, these make them as sure as the served model's. They prove nothing."""
    float32_moves: np.ndarray | None = None
    """What was added to scores from int8 features, to make them those from float32 ones."""

    @property
    def flagged_anyway(self) -> np.ndarray:
        """Returns `other_reasons`, or zeros if they are not known."""
        return np.zeros(len(self.bags)) if self.other_reasons is None else self.other_reasons

    def cross_fits(self) -> list[Fold]:
        """Returns, for each fold, the rows to fit on and the rows to try that fit on."""
        return held_out_folds(self.folds, self.groups, self.is_forward)

    def of_rows(self, rows: np.ndarray) -> Self:
        """Returns these rows, which are given as positions or as a mask."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        error_cues = self.error_cues.of_rows(rows)
        return replace(self, error_cues=error_cues, truth=self.truth.of_bags(rows), **arrays)

    def together_with(self, other: Self) -> Self:
        """Returns the rows of both, in the order of their bags. Neither has `ClassAnswers` yet."""
        arrays: dict[str, Any] = {
            name: np.concatenate([value, getattr(other, name)])
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        factor = np.concatenate([self.error_cues.factor, other.error_cues.factor])
        cues = np.concatenate([self.error_cues.cues, other.error_cues.cues])
        truth = Truth(*map(np.concatenate, zip(self.truth, other.truth, strict=True)))
        joined = replace(self, error_cues=ErrorCues(factor, cues), truth=truth, **arrays)
        return joined.of_rows(np.argsort(joined.bags))

    @property
    def is_learnt(self) -> np.ndarray:
        """Marks the bags whose truth a model learns. It does not learn what a class settles."""
        return self.truth.known.sum(axis=1) > 0

    def evidence(self) -> Self:
        """Returns the rows that can prove a promise."""
        return self.of_rows(self.is_evidence)

    def as_served(self) -> Self:
        """Returns the evidence, with its scores made as sure as the served model's will be.

        If the folds go forward in time, it keeps only the latest periods that together have enough
        cases. The result tells how many cases a rule will flag. It can't prove how right the others
        will be, since its scores are not truly held out.
        """
        cases = self.evidence()
        if cases.is_forward and len(cases.bags) > _FEWEST_LATEST_CASES:
            # The models of early periods learnt from too little to stand in.
            first_period = np.sort(cases.folds)[-_FEWEST_LATEST_CASES]
            cases = cases.of_rows(cases.folds >= first_period)
        if cases.served_moves is None:
            return cases
        return replace(cases, scores=cases.scores + cases.served_moves, served_moves=None)
