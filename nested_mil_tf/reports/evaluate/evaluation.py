"""What `evaluate` finds out: about each target, and about the cases over all their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.prediction.evidence import Evidence
from nested_mil_tf.reports.outcomes import Flags, Outcome, case_figures, case_outcome
from nested_mil_tf.reports.promises import worst_verdict
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records.bag import Bag
from tf_records.records import Records


@dataclass(frozen=True)
class Mistake:
    """A case that was answered wrongly, with the evidence that led the model to its answer."""

    row: int
    """The case's row in the results."""
    bag: Bag
    evidence: Sequence[Evidence]


@dataclass
class Evaluation:
    """Holds how the model did on one target."""

    model: TargetModel
    records: Records
    """The records with this target alone."""
    results: Results | None
    """None if no case has this target's truth. There are then hardly any metrics."""
    outcome: Outcome
    metrics: Metrics
    training: dict[str, Any]
    """The content of training.json. It is empty for a run that has not finished."""
    mistakes: Sequence[Mistake]
    """The few worst."""

    @property
    def name(self) -> str:
        """Returns the target's name, which is empty if it is the only one."""
        return self.model.spec.name


@dataclass
class Report:
    """Holds all findings. The page, the terminal and metrics.json take their figures from it."""

    targets: Sequence[Evaluation]
    flags: Flags
    """For each case, which targets send it for review."""

    @property
    def tested(self) -> list[Evaluation]:
        """Returns the targets whose truth some case had."""
        return [target for target in self.targets if target.results is not None]

    @cached_property
    def whole_cases(self) -> Metrics:
        """Returns the figures of the cases over all their targets."""
        cases = case_outcome([target.outcome for target in self.tested], self.flags)
        return {
            "split": self.tested[0].metrics["split"],  # All targets have the same.
            "seen_in_training": any(target.metrics["seen_in_training"] for target in self.tested),
            "promise_verdict": worst_verdict(target.metrics["promise"] for target in self.targets),
            **case_figures(cases, self.flags, [target.name for target in self.targets]),
            "untested_targets": [target.name for target in self.targets if target.results is None],
        }

    @property
    def metrics(self) -> Metrics:
        """Returns the content of metrics.json. A lone target's figures are at its top level."""
        if len(self.targets) > 1:
            metrics_by_name = {target.name: target.metrics for target in self.tested}
            return {**self.whole_cases, "targets": metrics_by_name}
        (target,) = self.targets
        return target.metrics | {
            "promise_verdict": self.whole_cases["promise_verdict"],
            "review_reasons": self.whole_cases["review_reasons"],
        }
