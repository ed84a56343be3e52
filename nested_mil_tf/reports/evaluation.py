"""What is known after `evaluate`: of each target, and of the cases over all their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.reports.outcomes import Flags, Outcome, case_figures, case_outcome
from nested_mil_tf.reports.verdicts import worst_verdict
from nested_mil_tf.tasks.base import Metrics, Results
from tf_records.records import Records

if TYPE_CHECKING:
    from nested_mil_tf.reports.pages.mistakes import Mistake


@dataclass
class Evaluation:
    """One target's. If no case has its truth, it has no results and hardly any metrics."""

    model: TargetModel
    records: Records
    results: Results | None
    outcome: Outcome
    metrics: Metrics
    training: dict[str, Any]
    """Empty for a run that has not finished."""
    mistakes: Sequence["Mistake"]

    @property
    def name(self) -> str:
        return self.model.spec.name


@dataclass
class Report:
    """The page, the terminal and metrics.json all take their figures from this."""

    targets: Sequence[Evaluation]
    flags: Flags

    @property
    def tested(self) -> list[Evaluation]:
        return [target for target in self.targets if target.results is not None]

    @cached_property
    def whole_cases(self) -> Metrics:
        cases = case_outcome([target.outcome for target in self.tested], self.flags)
        return {
            "split": self.tested[0].metrics["split"],
            "seen_in_training": any(target.metrics["seen_in_training"] for target in self.tested),
            "promise_verdict": worst_verdict(target.metrics["promise"] for target in self.targets),
            **case_figures(cases, self.flags, [target.name for target in self.targets]),
            "untested_targets": [target.name for target in self.targets if target.results is None],
        }

    @property
    def metrics(self) -> Metrics:
        """The content of metrics.json."""
        if len(self.targets) > 1:
            by_target = {target.name: target.metrics for target in self.tested}
            return {**self.whole_cases, "targets": by_target}
        of_cases = {name: self.whole_cases[name] for name in ("promise_verdict", "review_reasons")}
        return self.targets[0].metrics | of_cases
