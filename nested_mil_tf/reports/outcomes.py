"""What became of each case: which of its answers were flagged, and which were right."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import is_in_doubt, review_reasons
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.review.reasons import in_order
from nested_mil_tf.tasks.base import Answer, Metrics, Results
from tf_records.records import Records


class CaseFlags(NamedTuple):
    """Why a case needs a person. It needs none if no target is flagged."""

    targets: frozenset[str]
    """The names of the flagged targets, whether or not their truth is known."""
    reasons: Sequence[str] = ()
    """Empty where they were not kept, as in cross-validation."""


Flags = Mapping[int, CaseFlags]
"""By position in the records."""


class Outcome(NamedTuple):
    """The labelled cases of one target, or whole cases. Each array has a row a case."""

    bags: np.ndarray
    right: np.ndarray
    flagged: np.ndarray
    groups: np.ndarray

    @property
    def unflagged_bags(self) -> int:
        return int((~self.flagged).sum())

    @property
    def unflagged_right(self) -> float | None:
        return mean_or_none(self.right[~self.flagged])


def flags_in(answer: Answer, card: ModelCard) -> CaseFlags:
    flagged = frozenset(target.name for target in card.targets if is_in_doubt(answer, target))
    return CaseFlags(flagged, review_reasons(answer))


def target_outcome(
    model: TargetModel, records: Records, bags: np.ndarray, results: Results | None, flags: Flags
) -> Outcome:
    """Returns the outcome of the sorted `bags`.

    Those that `results` lack have a class that the model has not learnt, so they are wrong.
    """
    right = np.zeros(len(bags), bool)
    if results is not None:
        right[bags.searchsorted(results.bags)] = right_bags(model, results)
    flagged = np.array([model.spec.name in flags[bag].targets for bag in bags], bool)
    return Outcome(bags, right, flagged, records.group_numbers[bags])


def case_outcome(targets: Sequence[Outcome], flags: Flags) -> Outcome:
    """Joins the targets. A case is right if every answer that can be checked is right."""
    bags, firsts = np.unique(np.concatenate([target.bags for target in targets]), return_index=True)
    groups = np.concatenate([target.groups for target in targets])[firsts]
    right = np.ones(len(bags), bool)
    for target in targets:
        right[bags.searchsorted(target.bags)] &= target.right
    flagged = np.array([bool(flags[bag].targets) for bag in bags], bool)
    return Outcome(bags, right, flagged, groups)


def case_figures(cases: Outcome, flags: Flags, target_names: Sequence[str]) -> Metrics:
    """Counts the cases that need no person, and what sends the others to one."""
    passed = ~cases.flagged
    of_cases = [flags[bag] for bag in cases.bags]
    reasons = Counter(reason for case in of_cases for reason in case.reasons)
    return {
        "bags": len(cases.bags),
        "right_in_all": float(cases.right.mean()),
        "unflagged_bags": cases.unflagged_bags,
        "unflagged_share": float(passed.mean()),
        "unflagged_right_bags": int((passed & cases.right).sum()),
        "unflagged_right_in_all": cases.unflagged_right,
        "unflagged_interval": (
            wilson_interval(cases.right[passed], cases.groups[passed]) if passed.any() else None
        ),
        "review_reasons": {reason: reasons[reason] for reason in in_order(reasons)},
        "flagged_by": {
            name: {
                "bags": sum(name in case.targets for case in of_cases),
                "alone": sum(case.targets == {name} for case in of_cases),
            }
            for name in target_names
        },
    }
