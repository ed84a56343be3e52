"""What became of each case: which of its answers were flagged, and which were right."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nested_mil_tf.calibration.statistics import mean_or_none, wilson_interval
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_card import ModelCard
from nested_mil_tf.inference.outputs import is_target_flagged, review_reasons
from nested_mil_tf.reports.results import right_bags
from nested_mil_tf.review.reasons import in_order
from nested_mil_tf.tasks.base import Answer, Metrics, Results
from tf_records.records import Records


class CaseReviewFlags(NamedTuple):
    """Says why a case needs a person. It needs none if no target is flagged."""

    targets: frozenset[str]
    """The names of the flagged targets, whether or not their truth is known."""
    reasons: Sequence[str] = ()
    """The reasons for review. It is empty where they were not kept, as in cross-validation."""


Flags = Mapping[int, CaseReviewFlags]
"""Each case's review flags, by its position in the records."""


class Outcome(NamedTuple):
    """Says which cases were right and which flagged, for one target or for all together.

    Each array has a row a labelled case.
    """

    bags: np.ndarray
    """Positions in the records, in ascending order."""
    right: np.ndarray
    flagged: np.ndarray
    groups: np.ndarray

    @property
    def unflagged_bags(self) -> int:
        """Returns how many cases need no review."""
        return int((~self.flagged).sum())

    @property
    def unflagged_accuracy(self) -> float | None:
        """Returns the share of the unflagged cases that are right, or None if all are flagged."""
        return mean_or_none(self.right[~self.flagged])


def flags_in(answer: Answer, card: ModelCard) -> CaseReviewFlags:
    """Returns the flagged targets and the reasons for review in one case's outputs."""
    flagged = frozenset(target.name for target in card.targets if is_target_flagged(answer, target))
    return CaseReviewFlags(flagged, review_reasons(answer))


def target_outcome(
    model: TargetModel, records: Records, bags: np.ndarray, results: Results | None, flags: Flags
) -> Outcome:
    """Returns one target's outcome on `bags`, which are sorted positions in the records.

    A bag that the `results` lack has a class that the model has not learnt, so it counts as wrong.
    """
    right = np.zeros(len(bags), bool)
    if results is not None:
        right[bags.searchsorted(results.bags)] = right_bags(model, results)
    flagged = np.array([model.spec.name in flags[bag].targets for bag in bags], bool)
    return Outcome(bags, right, flagged, records.group_numbers[bags])


def case_outcome(targets: Sequence[Outcome], flags: Flags) -> Outcome:
    """Returns the outcome of whole cases, from those of the targets.

    A case is right if every answer that can be checked is right, and flagged if any answer is.
    """
    all_bags = np.concatenate([target.bags for target in targets])
    all_groups = np.concatenate([target.groups for target in targets])
    bags, first_rows = np.unique(all_bags, return_index=True)
    right = np.ones(len(bags), bool)
    for target in targets:
        right[bags.searchsorted(target.bags)] &= target.right
    flagged = np.array([bool(flags[bag].targets) for bag in bags], bool)
    return Outcome(bags, right, flagged, all_groups[first_rows])


def case_figures(cases: Outcome, flags: Flags, target_names: Sequence[str]) -> Metrics:
    """Returns how many whole cases need no person, and what sends the others to one."""
    unflagged = ~cases.flagged
    unflagged_interval = None
    if unflagged.any():
        unflagged_interval = wilson_interval(cases.right[unflagged], cases.groups[unflagged])
    case_flags = [flags[bag] for bag in cases.bags]
    reason_counts = Counter(reason for case in case_flags for reason in case.reasons)
    flagged_by = {}
    for name in target_names:
        flagged_by[name] = {
            "bags": sum(name in case.targets for case in case_flags),
            "alone": sum(case.targets == {name} for case in case_flags),
        }
    return {
        "bags": len(cases.bags),
        "right_in_all": float(cases.right.mean()),
        "unflagged_bags": cases.unflagged_bags,
        "unflagged_share": float(unflagged.mean()),
        "unflagged_right_bags": int((unflagged & cases.right).sum()),
        "unflagged_right_in_all": cases.unflagged_accuracy,
        "unflagged_interval": unflagged_interval,
        "review_reasons": {reason: reason_counts[reason] for reason in in_order(reason_counts)},
        "flagged_by": flagged_by,
    }
