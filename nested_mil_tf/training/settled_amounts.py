"""Finding that a class settles an amount, and calibrating that amount together with the class.

calibration/fixed_amounts.py says how the two answers are joined.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nested_mil_tf.calibration.calibration_set import (
    CalibrationSet,
    ClassAnswers,
    ErrorCues,
    Truth,
)
from nested_mil_tf.calibration.fixed_amounts import FixedAmounts, class_name
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.inference.model_files import load_target
from nested_mil_tf.reports.results import load_folds, pool_folds
from nested_mil_tf.review.other_reasons import other_reasons
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tasks import TASKS
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.records import Records

_FEWEST_GROUPS = 2 * FEWEST_CASES
# A few slips in typing must not undo the rule from one week to the next.
_LEAST_AGREEING_SHARE = 0.98
_MOST_CHANCE_OF_COINCIDENCE = 1e-3


def find_fixed_amounts(records: Records) -> FixedAmounts | None:
    """Returns the classes that settle the amount of these records of one target, if any do.

    If classes of several targets do, the target whose classes settle the most cases counts.
    """
    if records.schema.target.amount is None:
        return None
    all_targets = records.with_all_targets
    as_given = all_targets.of_target(records.schema.target.name)
    best = None
    fewest_left = len(as_given.entries)
    for of_classes in all_targets.by_target:
        by_class = _fixed_by_class(as_given, of_classes)
        if not by_class:
            continue
        fixed = FixedAmounts(of_classes.schema.target.name, by_class, median=0.0)
        left = fixed.to_learn_from(as_given).labelled("train")
        can_be_learnt = len(left) >= _FEWEST_GROUPS and np.ptp(as_given.amounts(left)) > 0
        if can_be_learnt and len(left) < fewest_left:
            completed = fixed.completed(as_given)
            median = np.median(completed.amounts(completed.labelled("train")))
            best, fewest_left = replace(fixed, median=float(median)), len(left)
    return best


def _fixed_by_class(of_amounts: Records, of_classes: Records) -> dict[str, float | None]:
    """Returns the amount of each class that has only one in training, with None for a blank."""
    spec = of_classes.schema.target
    exclusive_classes = TASKS[spec.task](spec.classes).exclusive_classes
    if not exclusive_classes:
        return {}
    bags = of_classes.labelled("train", "validation")
    amounts = of_amounts.amounts(bags)
    names = np.array([class_name(of_classes.entries[bag].target) for bag in bags], object)
    by_class = {}
    for name in exclusive_classes:
        is_of_class = names == name
        group_count = len(np.unique(of_classes.group_numbers[bags[is_of_class]]))
        if group_count < _FEWEST_GROUPS or is_of_class.all():
            continue
        amount = _usual_amount(amounts[is_of_class])
        agrees = np.isnan(amounts) | (amounts == (amount or 0.0))
        chance_of_coincidence = agrees[~is_of_class].mean() ** group_count
        is_throughout = agrees[is_of_class].mean() >= _LEAST_AGREEING_SHARE
        if is_throughout and chance_of_coincidence < _MOST_CHANCE_OF_COINCIDENCE:
            by_class[name] = amount
    return by_class


def _usual_amount(amounts: np.ndarray) -> float | None:
    """Returns the commonest amount, or None if few cases have it. NaN is a blank."""
    commonest = Counter(amounts[~np.isnan(amounts)].tolist()).most_common(1)
    return next((amount for amount, count in commonest if count >= FEWEST_CASES), None)


@dataclass(frozen=True)
class SettledCases:
    """The cases whose amount a class settles, and held-out answers for that class's target.

    The amount's model does not learn from those cases, but its promise covers them.
    """

    records: Records
    """The records with every amount. The model learns from a copy without the settled ones."""
    bags: np.ndarray
    """The settled cases that a calibration may use."""
    answered_bags: np.ndarray
    """The cases that have `answers`, in ascending order."""
    answers: ClassAnswers

    @classmethod
    def of_run(cls, run: RunFolder, records: Records, fixed: FixedAmounts, by_folds: bool) -> Self:
        """Reads the class's answers from its finished target: out of fold, or of `--folds`."""
        folder = next(folder for folder in run.targets if folder.stored.name == fixed.target)
        model = load_target(folder)
        if by_folds:
            results = pool_folds(load_folds(folder, records))
            order = np.argsort(results.bags)
            answered_bags, estimates = results.bags[order], results.estimates[order]
        else:
            held_out = load_held_out(folder, "An amount that a class settles").tagged
            answered_bags = held_out.bags
            estimates = model.calibration.estimates(held_out.scores, held_out.error_cues)
        given = model.calibration.decide(estimates).given
        answers = model.task.class_answers(list(fixed.by_class), estimates, given)
        completed = fixed.completed(records.with_all_targets.of_target(records.schema.target.name))
        learnt = fixed.to_learn_from(completed)
        bags = np.setdiff1d(
            completed.labelled("train", "validation"), learnt.labelled("train", "validation")
        )
        return cls(completed, bags, answered_bags, answers)

    def with_answers(self, error_cues: ErrorCues, bags: np.ndarray) -> ErrorCues:
        """Returns the bags' cues with their classes' answers. A bag without any gets zeros."""
        has_answer = np.isin(bags, self.answered_bags)
        rows = self.answered_bags.searchsorted(bags[has_answer])
        parts = []
        for of_answered in self.answers:
            parts.append(np.zeros((len(bags), of_answered.shape[1]), of_answered.dtype))
            parts[-1][has_answer] = of_answered[rows]
        return error_cues._replace(classes=ClassAnswers(*parts))

    def _to_calibrate_on(self, ensemble: Ensemble) -> np.ndarray:
        """Returns the settled cases to add to the ensemble's held-out ones, in due proportion."""
        learnt = np.intersect1d(ensemble.seen_bags, self.answered_bags)
        held_out_share = np.isin(learnt, ensemble.out_of_fold.bags).sum() / max(len(learnt), 1)
        bags = np.random.default_rng(0).permutation(np.intersect1d(self.bags, self.answered_bags))
        return np.sort(bags[: round(held_out_share * len(bags))])

    def joined(
        self, held_out: CalibrationSet, runner: TrialRunner, ensemble: Ensemble
    ) -> CalibrationSet:
        """Returns the held-out cases with settled ones among them, which count for no fit."""
        task = runner.task
        assert isinstance(task, Amount)
        bags = self._to_calibrate_on(ensemble)
        cases = held_out
        if len(bags):
            scores, error_cues = ensemble.score(runner, bags)
            settled = replace(
                held_out,
                bags=bags,
                scores=scores,
                error_cues=error_cues,
                truth=self._truth(task, bags),
                folds=runner.workspace.folds.numbers[bags],
                groups=self.records.group_numbers[bags],
                recorded=task.recorded(self.records, bags).targets,
                is_evidence=self.records.is_fair_sample(bags),
                other_reasons=other_reasons(
                    runner.records, ensemble.familiar_bags, bags, runner.records.counts[bags] > 0
                ),
                served_moves=np.zeros_like(scores),
                float32_moves=np.zeros_like(scores),
            )
            cases = held_out.together_with(settled)
        return replace(
            cases,
            error_cues=self.with_answers(cases.error_cues, cases.bags),
            is_evidence=cases.is_evidence & np.isin(cases.bags, self.answered_bags),
            trained_on=self._truth(task, np.union1d(ensemble.seen_bags, self.bags)),
        )

    def _truth(self, task: Amount, bags: np.ndarray) -> Truth:
        """Returns the bags' truth, in which a settled amount is not clipped, and has no weight."""
        truth = task.truth(self.records, bags)
        is_settled = np.isin(bags, self.bags)
        truth.targets[is_settled, 0] = task.scale.scores(self.records.amounts(bags[is_settled]))
        truth.known[is_settled] = 0
        return truth
