"""What shared code may ask of a task, in the order of the work.

A model learns the truth, and gives scores. A calibration turns those into estimates, such as
probabilities, and decides on the answer to give. The task then words that answer, and measures it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from nested_mil_tf.calibration.base import Calibration, Decision
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ClassAnswers, Truth
from nested_mil_tf.calibration.fixed_amounts import FixedAmounts
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, TargetPolicy
from nested_mil_tf.calibration.statistics import TWO_SIDED_RISK, wilson_interval
from nested_mil_tf.layers.arrays import Array
from nested_mil_tf.lazy_imports import tf
from tf_records.records import Records

Figures = dict[str, float]
Metrics = dict[str, Any]
"""A part of metrics.json. A figure that can't be computed is None."""
Answer = Mapping[str, Any]
"""One case's part of each of a model's outputs, by the output's name."""
Cells = Mapping[str, Any]
"""One case's row of predictions.csv, by column."""


@dataclass(frozen=True)
class Results:
    """Holds a model's answers on labelled bags, beside the truth. Each array has a row a bag.

    Classes and views are in the model's order.
    """

    bags: np.ndarray
    """Positions in the records."""
    targets: np.ndarray
    """The truth as the user gave it. It and `known` are the fields of a `Truth`."""
    known: np.ndarray
    present: np.ndarray
    """[bags, sub_bags]: marks the views that the bag was answered with."""
    estimates: np.ndarray
    given: np.ndarray
    """The answers. It and `confidence` are as in a `Decision`."""
    confidence: np.ndarray
    review: np.ndarray
    """Marks the bags that are flagged, for any reason."""
    groups: np.ndarray

    @property
    def truth(self) -> Truth:
        return Truth(self.targets, self.known)


class BaselineComparison(NamedTuple):
    """Holds the same figures for a model, and for the best constant answer of its training."""

    model: Figures
    baseline: Figures


@dataclass(frozen=True)
class Task(ABC):
    """Holds all that differs among the kinds of answer. A model stores its fields."""

    classes: Sequence[str]

    noun: ClassVar[str]
    """What its answers are, for messages."""
    marks_classes: ClassVar[bool]
    """Whether its targets are 1 or 0 for each class, and a higher score speaks for that class."""
    calibration_type: ClassVar[Any]
    """The dataclass that `calibrate` returns."""
    policy_flags: ClassVar[Sequence[str]]
    """The fields of a `ReviewPolicy` that it takes. The others are refused."""

    entry: ClassVar[Literal["one_class", "several_classes", "number"]]
    """How a reviewer enters an answer."""
    answer_columns: ClassVar[Sequence[str]]
    """Its first columns in predictions.csv, beginning with the answer itself."""

    headline: ClassVar[str]
    """The name of the figure that sums a model up."""
    summary: ClassVar[Sequence[str]]
    """The figures that `evaluate` prints."""
    right_name: ClassVar[str]
    """The name of the figure for the share of bags that `is_right`."""
    measure: ClassVar[str]
    """The name of the mean of `measured`, which says what a view or a column is worth."""
    lower_is_better: ClassVar[bool] = False
    """Whether the `measure` is an error."""
    main_figures: ClassVar[Sequence[str]]
    """The figures that compare two sets of estimates for the same bags. One is the `measure`."""
    pooled_figures: ClassVar[Sequence[str]]
    """Cross-validation gives these for all bags together, and not as a mean of the folds."""
    page: ClassVar[str]
    """The template, in reports/pages/tasks, with its part of the report."""

    @classmethod
    def of(cls, records: Records) -> Self:
        """Returns the task for training on these records, which have one target."""
        return cls(records.schema.target.classes)

    @property
    def outputs(self) -> int:
        """Returns how many scores a model gives for a bag."""
        return len(self.classes)

    @property
    def is_either_or(self) -> bool:
        """Whether it has two classes, and every bag is of exactly one of them."""
        return False

    # Amounts that a class of another target settles.

    @property
    def fixed(self) -> FixedAmounts | None:
        """Returns the classes that settle this task's answer, if any do."""
        return None

    @property
    def exclusive_classes(self) -> Sequence[str]:
        """Returns its answers that could settle an amount. A bag has at most one of them."""
        return ()

    def class_answers(self, names: Sequence[str], estimates: Array, given: Array) -> ClassAnswers:
        """Returns what its estimates and answers say of some of its `exclusive_classes`."""
        raise NotImplementedError(f"{self.noun} have no classes.")

    # Learning. Scores and targets are [bags, outputs].

    @abstractmethod
    def truth(self, records: Records, bags: np.ndarray) -> Truth:
        """Returns the targets to learn from. Raises InputError if they don't suit this task."""

    def recorded(self, records: Records, bags: np.ndarray) -> Truth:
        """Returns the truth as the user gave it, for `Results`, `is_right` and `measured`."""
        return self.truth(records, bags)

    def pseudo_labels(self, scores: np.ndarray) -> Truth:
        """Returns the uncalibrated answers of these scores, as targets to learn from."""
        return Truth(scores, np.ones_like(scores))

    @abstractmethod
    def losses(self, scores: tf.Tensor, targets: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
        """Returns the terms [bags, outputs] that add up to each bag's training loss."""

    @abstractmethod
    def loss_and_gradient(self, scores: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's training loss [rows], and its gradient in the scores [rows, outputs].

        It is the sum of `losses` over the outputs, in NumPy, for solvers that need no graph.
        `scores` may have a first axis for several models, which the results then have too.
        """

    @abstractmethod
    def averaged(self, scores: Array, present: Array) -> Array:
        """Returns the scores [bags, outputs] of the mean of several slots' estimates.

        `scores` is [bags, slots, outputs], and only the slots that `present` marks count.
        """

    # Choosing among models, by their scores on held-out bags.

    @abstractmethod
    def figures(
        self, scores: np.ndarray, truth: Truth, subsets: Mapping[str, np.ndarray]
    ) -> Figures:
        """Returns the figures that compare epochs and trials. A higher "score" is better.

        `subsets` marks bags that may get a figure of their own, by a suffix for its name.
        """

    @abstractmethod
    def described(self, figures: Figures) -> str:
        """Returns those figures in a few words."""

    @abstractmethod
    def bag_losses(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each bag's loss, [bags], once the scores are calibrated on these bags."""

    def blend_scale(self, scores: np.ndarray, truth: Truth) -> float:
        """Returns the factor that makes one network's scores comparable with another's."""
        return 1.0

    def calibrated_scores(self, scores: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns the scores, changed as far as a calibration would change their `figures`."""
        return scores

    # Calibration, and the review policy.

    @abstractmethod
    def read_policy(self, policy: ReviewPolicy, target_name: str = "") -> TargetPolicy:
        """Reads its `policy_flags`, and raises InputError for a value that it could not obey.

        `policy` is this target's part. `target_name` picks its rows from a table of costs.
        """

    @abstractmethod
    def calibrate(self, cases: CalibrationSet, policy: TargetPolicy) -> Calibration:
        """Returns a calibration and its review rule, fitted on these cases. There may be none.

        On these cases, its answers are no worse than its baseline's.
        """

    @abstractmethod
    def apply_policy(
        self, calibration: Any, cases: CalibrationSet, policy: TargetPolicy
    ) -> Calibration:
        """Returns a calibration with the same probabilities or values, and another review rule."""

    # Wording an answer.

    @abstractmethod
    def served(self, calibration: Any, estimates: Array, decision: Decision) -> dict[str, Array]:
        """Returns the numeric outputs that a model gives for this task, by name.

        The caller blanks them for a bag without an answer.
        """

    def text_outputs(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the outputs of bytes that replace some of those of `served`.

        `outputs` has those, and "answered", which marks the bags that have an answer.
        """
        return {}

    def text_outputs_in_graph(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns `text_outputs` as tensors, and whatever else only a SavedModel gives."""
        return {}

    @property
    @abstractmethod
    def detail_columns(self) -> Sequence[str]:
        """Returns its columns in predictions.csv besides the `answer_columns`."""

    @property
    def number_columns(self) -> set[str]:
        """Returns those of its columns that hold numbers."""
        return {*self.answer_columns, *self.detail_columns}

    @classmethod
    @abstractmethod
    def has_column(cls, name: str) -> bool:
        """Whether an answer of this kind may have such a column, whatever its classes are."""

    @abstractmethod
    def estimates_in(self, answer: Answer) -> np.ndarray:
        """Returns the estimates that one bag's outputs were made from."""

    @abstractmethod
    def cells(self, answer: Answer) -> Cells:
        """Returns its cells in predictions.csv for a bag that has an answer."""

    @abstractmethod
    def explained(self, answer: Answer) -> Mapping[str, int]:
        """Returns what to give evidence for: names, with their positions among the estimates."""

    @abstractmethod
    def doubt(self, cells: Cells) -> str:
        """Returns a sentence on why such an answer needs a person, and what to look for."""

    @abstractmethod
    def answer_text(self, cells: Cells) -> str:
        """Returns the answer as one text, which a reviewed case keeps."""

    @abstractmethod
    def was_right(self, answered: str, records: Records, bag: int) -> bool:
        """Whether a text from `answer_text` agrees with the truth that this bag has now."""

    @abstractmethod
    def accepts(self, decided: str) -> bool:
        """Whether a text from the review page is an answer that records can take."""

    @abstractmethod
    def agrees(self, answered: str, decided: str) -> bool:
        """Whether a text from `answer_text` agrees with one from the review page."""

    def as_cell(self, decided: str) -> str | float:
        """Returns a text from the review page as a value that a table can't be misread by."""
        return decided

    # Measuring answers. `given` is as in a `Decision`, and the truth is the `recorded` one.

    @abstractmethod
    def is_right(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """Marks the bags, [bags], whose answers count as right."""

    def measured(self, given: np.ndarray, truth: Truth) -> np.ndarray:
        """Returns each bag's part in the `measure`, [bags]."""
        return self.is_right(given, truth).astype(float)

    def measure_interval(
        self, measured: np.ndarray, groups: np.ndarray, risk: float = TWO_SIDED_RISK
    ) -> list[float] | None:
        """Returns the interval for the mean of `measured`, if the bags allow one."""
        return wilson_interval(measured, groups, risk)

    def compare_with_baseline(
        self, calibration: Calibration, estimates: np.ndarray, given: np.ndarray, truth: Truth
    ) -> BaselineComparison:
        """Returns the figures in which no model may lose to a constant answer, for both of them."""
        baseline = calibration.baseline(len(given))
        return BaselineComparison(
            model=self._baseline_figures(estimates, given, truth),
            baseline=self._baseline_figures(baseline.estimates, baseline.given, truth),
        )

    def _baseline_figures(self, estimates: np.ndarray, given: np.ndarray, truth: Truth) -> Figures:
        """Returns the figures by which these answers are compared with the baseline's."""
        return {self.measure: float(self.measured(given, truth).mean())}

    @abstractmethod
    def mistake_severity(self, results: Results) -> np.ndarray:
        """Returns a number for each bag that orders the mistakes, with the worst highest."""

    @abstractmethod
    def label_error_scores(self, results: Results) -> np.ndarray:
        """Returns how strongly each bag's estimates speak against its recorded truth, 0 to 1."""

    @abstractmethod
    def metrics(self, results: Results, calibration: Any, eleven_point: bool) -> Metrics:
        """Returns its part of metrics.json. `eleven_point` is as in `average_precision`."""
