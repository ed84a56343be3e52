"""What shared code may ask of a task.

A network gives scores. The calibration turns them into estimates, such as probabilities, and
decides on those.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from nested_mil_tf.calibration.shares import interval
from nested_mil_tf.lazy_imports import tf
from tf_records.records import Records

if TYPE_CHECKING:
    from tf_records.splitting.folds import Fold

Figures = dict[str, float]
Metrics = dict[str, Any]
"""For metrics.json. A figure that can't be computed is None."""

_FEWEST_FOR_A_SHARE = 100


class Truth(NamedTuple):
    targets: np.ndarray
    """[bags, outputs]."""
    known: np.ndarray
    """[bags, outputs], each one's weight: 0 where it counts neither for nor against the bag."""

    def of_bags(self, bags: np.ndarray) -> Truth:
        return Truth(self.targets[bags], self.known[bags])


class ErrorCues(NamedTuple):
    """What is known, beside its scores, of how far off each bag may be."""

    factor: Any
    """[bags]: its expected error over that of a whole case, measured by hiding what it lacks."""
    cues: Any
    """[bags, cues]: things that may go with larger errors, for a calibration to weigh."""


class HeldOut(NamedTuple):
    """What a model is calibrated on: the scores of bags that their networks did not train on."""

    bags: np.ndarray
    """Positions in the run's own records."""
    scores: np.ndarray
    error_cues: ErrorCues
    truth: Truth
    folds: np.ndarray
    """Each bag's number, so that what is fitted on these bags can be tried without each."""
    trained_on: Truth
    """Of all the bags that the model learnt from."""
    groups: np.ndarray
    recorded: np.ndarray
    """The targets as the user gave them."""
    is_evidence: np.ndarray
    """Marks those that are like the cases to come. Only they can show a promise."""
    growth: float = 1.0
    """The factor by which the losses of the cases to come should exceed the evidence's."""
    is_forward: bool = False
    """The `folds` are periods, and what is tried on one must not learn from a later one."""
    other_reasons: np.ndarray | None = None
    """Each bag's chance of a flag for any reason but doubt, where that is known."""
    served_moves: np.ndarray | None = None
    """Added to the scores, these make them as sure as the served model's. They prove nothing."""

    @property
    def flagged_anyway(self) -> np.ndarray:
        """Returns `other_reasons`, or zeros where they are not known."""
        return np.zeros(len(self.bags)) if self.other_reasons is None else self.other_reasons

    def cross_fits(self) -> list[Fold]:
        """Returns the rows to fit on, and the rows to try that fit on, for each fold."""
        from tf_records.splitting.folds import held_out_folds

        return held_out_folds(self.folds, self.groups, self.is_forward)

    def of_rows(self, rows: np.ndarray) -> HeldOut:
        arrays: dict[str, Any] = {
            n: own[rows] for n, own in self._asdict().items() if isinstance(own, np.ndarray)
        }
        error_cues = ErrorCues(*(np.asarray(own)[rows] for own in self.error_cues))
        arrays |= {"error_cues": error_cues, "truth": self.truth.of_bags(rows)}
        return self._replace(**arrays)

    def evidence(self) -> HeldOut:
        return self.of_rows(self.is_evidence)

    def as_served(self) -> HeldOut:
        """Returns the evidence that is most like new cases, as sure as the served model is.

        It tells how many cases a rule will flag, and not how right the others will be.
        """
        cases = self.evidence()
        if cases.is_forward and len(cases.bags) > _FEWEST_FOR_A_SHARE:
            # The models of early periods learnt from too little to stand in.
            first_period = np.sort(cases.folds)[-_FEWEST_FOR_A_SHARE]
            cases = cases.of_rows(cases.folds >= first_period)
        if cases.served_moves is None:
            return cases
        return cases._replace(scores=cases.scores + cases.served_moves, served_moves=None)


class Decision(NamedTuple):
    given: tf.Tensor
    """[bags, ...]: the answer."""
    confidence: tf.Tensor
    """[bags]; higher is surer."""
    unsure: tf.Tensor
    """[bags]: too unsure to go without review."""
    priority: tf.Tensor
    """[bags]: higher where a review is worth more."""


@dataclass(frozen=True)
class Results:
    """A model's answers on labelled bags, beside the truth, in the model's order of names."""

    bags: np.ndarray
    """Positions in the records."""
    targets: np.ndarray
    known: np.ndarray
    present: np.ndarray
    """[bags, sub_bags]."""
    estimates: np.ndarray
    given: np.ndarray
    confidence: np.ndarray
    review: np.ndarray
    groups: np.ndarray

    @property
    def truth(self) -> Truth:
        return Truth(self.targets, self.known)


class Calibration(Protocol):
    """A dataclass of plain values, which a model stores."""

    @property
    def prior(self) -> Sequence[float]:
        """The estimates for a bag with nothing in it."""

    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor: ...

    def decide(self, estimates: tf.Tensor) -> Decision: ...

    @property
    def promised(self) -> float | None:
        """The share of unflagged answers that should be right, if it aims at one."""

    def summary(self) -> Iterator[str]:
        """What the user can expect of review."""

    def caveat(self, held_out_bags: int) -> str | None:
        """What the user should know when training ends."""


@dataclass(frozen=True)
class Task(ABC):
    """A model stores these fields."""

    classes: Sequence[str]

    calibration_type: ClassVar[Any]
    noun: ClassVar[str]
    """What its answers are, for messages."""
    flags: ClassVar[Sequence[str]]
    """Its own flags of `train`. Those of other tasks are refused."""
    marks_classes: ClassVar[bool]
    """Its targets are 1 or 0 for each class, and a higher score speaks for that class."""
    headline: ClassVar[str]
    """The figure that sums a model up."""
    summary: ClassVar[Sequence[str]]
    """The figures that `evaluate` prints."""
    right_name: ClassVar[str]
    """The figure for the share of bags that `is_right`."""
    measure: ClassVar[str]
    """The figure for the mean of `measured`, which says what a view or a column is worth."""
    lower_is_better: ClassVar[bool] = False
    """Of the `measure`."""
    main_figures: ClassVar[Sequence[str]]
    """To compare other estimates of the same bags by. They include the `measure`."""
    pooled_figures: ClassVar[Sequence[str]]
    """Cross-validation gives these for all bags together, and not as a mean of the folds."""
    page: ClassVar[str]
    """The template, in reports/pages/tasks, with its part of the report."""

    @classmethod
    def of(cls, records: Records) -> Self:
        return cls(records.description.classes)

    @property
    def outputs(self) -> int:
        """Scores a bag."""
        return len(self.classes)

    @property
    def is_either_or(self) -> bool:
        """Two classes, of which each is the other's absence."""
        return False

    def check_flags(self, given: Mapping[str, Any]) -> None:
        """Refuses a value of one of its own flags that it could not obey, before any work."""
        return

    @abstractmethod
    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """To learn from. Refuses other records whose targets the model could not give."""

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        """The truth as the user gave it, for `Results`, `is_right` and `measured`."""
        return self.truth(records, bags)

    @abstractmethod
    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """[bags, outputs], which add up to each bag's loss."""

    @abstractmethod
    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's training loss [rows], and its gradient in the scores [rows, outputs].

        It is the sum of `losses` over the outputs, in NumPy, for solvers that need no graph.
        """

    @abstractmethod
    def averaged(self, scores: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """The scores [bags, outputs] of the mean estimate over the present [bags, slots]."""

    @abstractmethod
    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """To compare epochs and trials by: a higher "score" is better.

        `subsets` marks bags that may get a figure of their own, by a suffix for its name.
        """

    @abstractmethod
    def described(self, figures: Figures) -> str:
        """Those figures in a few words."""

    @abstractmethod
    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Each bag's loss once the scores are calibrated."""

    def blend_scale(self, scores: np.ndarray, truth: Truth) -> float:
        """The factor that makes one network's scores comparable with another's."""
        return 1.0

    @abstractmethod
    def calibrate(self, held_out: HeldOut, flags: Mapping[str, Any]) -> Calibration:
        """From held-out bags, of which there may be none, and `train`'s flags.

        On those bags, its answers are no worse than the `guessed` ones.
        """

    @abstractmethod
    def aimed(self, calibration: Any, held_out: HeldOut, flags: Mapping[str, Any]) -> Calibration:
        """With the same answers, and with review and intervals as these flags ask."""

    def calibrated_scores(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """For `figures`, with what a calibration would change in them."""
        return scores

    @abstractmethod
    def guessed(self, calibration: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The estimates and the answers for so many bags, from the training targets alone."""

    def against_guess(
        self, calibration: Any, estimates: np.ndarray, given: np.ndarray, truth: Truth
    ) -> tuple[Figures, Figures]:
        """The figures in which no model may lose to a constant answer: its own, and that one's."""
        guessed = self.guessed(calibration, len(given))
        return self._main(estimates, given, truth), self._main(*guessed, truth)

    def _main(self, estimates: np.ndarray, given: np.ndarray, truth: Truth) -> Figures:
        return {self.measure: float(self.measured(given, truth).mean())}

    @abstractmethod
    def served(
        self, calibration: Any, estimates: tf.Tensor, decision: Decision
    ) -> dict[str, tf.Tensor]:
        """Its outputs as numbers, which are blanked for a bag without an answer."""

    def worded(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Outputs of text, in place of those of `served` or beside them."""
        return {}

    @abstractmethod
    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        """Of an answer that a reviewed case has kept."""

    @abstractmethod
    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray: ...

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """[bags]: each one's part in the `measure`."""
        return self.is_right(given, truth).astype(float)

    def measure_interval(self, measured: np.ndarray, groups: np.ndarray) -> list[float] | None:
        """The 95% interval for their mean."""
        return interval(measured, groups)

    @abstractmethod
    def badness(self, results: Results) -> np.ndarray:
        """[bags]: orders the mistakes, with the worst highest."""

    @abstractmethod
    def suspicion(self, results: Results) -> np.ndarray:
        """[bags], from 0 to 1: how strongly the estimates speak against the recorded truth."""

    @abstractmethod
    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics: ...
