"""Seeded simulations of the promises for review: `python -m benchmarks.promises`.

Scores are drawn, or come from a logistic regression on drawn features. Folds, calibration,
thresholds, the alarm and the comparison are the product's. Name some of the `TABLES` to print only
those.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from nested_mil_tf.calibration.alarm import first_alarm
from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.base import Calibration
from nested_mil_tf.calibration.calibration_set import CalibrationSet, ErrorCues, Truth
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.calibration.policy.thresholds import (
    UNREACHABLE,
    Answers,
    accuracy_threshold,
)
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.reports.compare.paired import paired_interval, verdict_on
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.tasks.base import Task
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.training.drift import extrapolate_drift
from tf_records.splitting.folds import Fold, FoldAssignment

Random = np.random.Generator

_TWO_CLASSES = OneLabel(["usual", "rare"])
_FOLDS = 5
# A fitted policy is tried on so many new cases that chance plays no part in its figures.
_NEW_CASES = 20_000
_SPOT_CHECKS = 2000
_DEFAULT_ACCURACY = 0.95
_DEFAULT_INTERVAL_SHARE = 0.9
_DEFAULT_POLICY = ReviewPolicy()


class _Cases(NamedTuple):
    """Simulated cases of two classes."""

    features: np.ndarray
    labels: np.ndarray
    """Whether each is of the second class."""


class _Decided(NamedTuple):
    """A calibration's answers for cases of two classes."""

    labels: np.ndarray
    """Whether each is given the second class."""
    is_unflagged: np.ndarray


def certifies_false_target(random: Random, group_size: int) -> bool:
    """Whether 0.95 is certified where 0.94 is true, and a group is right or wrong as one."""
    group_count = 1000 // group_size
    confidence = np.repeat(random.beta(8, 0.5, group_count), group_size)
    is_right = np.repeat(random.random(group_count) < 0.94, group_size)
    groups = np.repeat(np.arange(group_count), group_size)
    return accuracy_threshold(Answers(confidence, is_right, groups), 0.95) != UNREACHABLE


def misses_with_rare_class(random: Random, recall: float | None = None) -> bool:
    """Whether the default target, or else a `recall` for a class of one case in 20, is missed."""

    def draw(count: int) -> _Cases:
        """Returns cases whose one feature serves as a model's margin."""
        is_rare = random.random(count) < 0.05
        return _Cases(random.normal(np.where(is_rare, 2.0, 0.0)), is_rare)

    policy = ReviewPolicy(target_recall=[f"rare:{recall}"]) if recall else _DEFAULT_POLICY
    calibration = _calibrate(_TWO_CLASSES, _two_class_set(*draw(1000)), policy)
    margins, is_rare = draw(_NEW_CASES)
    if not recall:
        return _misses_accuracy(calibration, margins, is_rare)
    decided = _decide(calibration, margins)
    is_found_or_flagged = decided.labels | ~decided.is_unflagged
    return bool(is_found_or_flagged[is_rare].mean() < recall)


def misses_after_drift(random: Random, *, is_forward: bool, speed: float) -> bool:
    """Whether the next period misses the target, when the features that matter change slowly.

    From the first case to the last, the feature that matters most moves on by `speed` places.
    Folds go forward in time, or are dealt at random.
    """
    feature_count = 8
    case_count = 1200
    cases_a_period = 200

    def draw(times: np.ndarray) -> _Cases:
        features = random.normal(size=(len(times), feature_count))
        distances_from_best = np.arange(feature_count) - speed * times[:, None]
        weights = 5 * np.exp(-(distances_from_best**2) / 8)
        chances = special.expit((features * weights).sum(axis=1))
        return _Cases(features, random.random(len(times)) < chances)

    known = draw(np.linspace(0, 1, case_count))
    positions = np.arange(case_count)
    fold_numbers = positions // cases_a_period if is_forward else positions % _FOLDS
    folds = FoldAssignment(fold_numbers, is_forward).of_rows(positions)
    margins = _out_of_fold_margins(known, folds)
    scored = np.concatenate([held_out for _, held_out in folds])
    cases = _two_class_set(margins[scored], known.labels[scored])
    if is_forward:
        cases = replace(cases, folds=fold_numbers[scored], is_forward=True)
        cases = extrapolate_drift(_TWO_CLASSES, cases, scored)
    calibration = _calibrate(_TWO_CLASSES, cases, ReviewPolicy(target_accuracy=0.9))

    new = draw(random.uniform(1, 1.1, _NEW_CASES))
    model = LogisticRegression().fit(*known)
    return _misses_accuracy(calibration, model.decision_function(new.features), new.labels)


def misses_over_weekly_rounds(random: Random) -> bool:
    """Whether twelve weeks' unflagged answers fall short, when flagged cases join the training."""
    first_count = 500
    # A week's accuracy is measured on many cases, of which only the first few really arrive.
    measured_a_week = 2000
    arriving_a_week = 200

    def draw(count: int) -> _Cases:
        features = random.normal(size=(count, 20))
        return _Cases(features, random.random(count) < special.expit(1.2 * features.sum(axis=1)))

    known = draw(first_count)
    unflagged_are_right: list[bool] = []
    for _ in range(12):
        positions = np.arange(len(known.labels))
        folds = FoldAssignment(positions % _FOLDS, False).of_rows(positions)
        cases = _two_class_set(_out_of_fold_margins(known, folds), known.labels)
        # Cases that were labelled because they were flagged are no fair sample.
        cases = replace(cases, is_evidence=positions < first_count)
        calibration = _calibrate(_TWO_CLASSES, cases, _DEFAULT_POLICY)
        model = LogisticRegression().fit(*known)
        new = draw(measured_a_week)
        decided = _decide(calibration, model.decision_function(new.features))
        unflagged_are_right += list((decided.labels == new.labels)[decided.is_unflagged])
        reviewed = np.flatnonzero(~decided.is_unflagged[:arriving_a_week])
        known = _Cases(
            np.vstack([known.features, new.features[reviewed]]),
            np.append(known.labels, new.labels[reviewed]),
        )
    return bool(unflagged_are_right and np.mean(unflagged_are_right) < _DEFAULT_ACCURACY)


def calls_equal_model_better(random: Random) -> bool:
    """Whether one of two equal models wins on spot checks, drawn without a look at either."""
    count = 300
    hardness = random.normal(size=count)
    old_is_right = hardness + random.normal(size=count) < 1.5
    new_is_right = hardness + random.normal(size=count) < 1.5
    gains = new_is_right.astype(float) - old_is_right
    return verdict_on(paired_interval(gains, range(count)), False) == "better"


def rings_falsely(random: Random) -> bool:
    """Whether the alarm rings in 5,000 spot checks that are just as accurate as promised."""
    promised = np.full(5000, _DEFAULT_ACCURACY)
    return first_alarm(random.random(len(promised)) < promised, promised) is not None


def alarm_delays(before: int, fall: float, after: int, runs: int) -> np.ndarray:
    """Returns, for each run, how many spot checks the alarm took to find a fall, or infinity.

    The accuracy is as promised for `before` spot checks, and lower by `fall` for `after` more. Runs
    that rang before the fall are left out.
    """
    accuracy = np.repeat([_DEFAULT_ACCURACY, _DEFAULT_ACCURACY - fall], [before, after])
    delays = []
    for seed in range(runs):
        is_right = np.random.default_rng(seed).random(len(accuracy)) < accuracy
        alarm_position = first_alarm(is_right, np.full(len(is_right), _DEFAULT_ACCURACY))
        if alarm_position is None:
            delays.append(np.inf)
        elif alarm_position >= before:
            delays.append(alarm_position + 1 - before)
    return np.array(delays)


class _Amounts(NamedTuple):
    """Simulated amounts, with a model's estimates of them and cues to its errors."""

    estimated: np.ndarray
    error_cues: ErrorCues
    actual: np.ndarray


class _Intervals(NamedTuple):
    """How the intervals of new cases turned out. Each array is [cases]."""

    holds: np.ndarray
    is_unflagged: np.ndarray
    widths: np.ndarray


class AmountSimulation(NamedTuple):
    """Amounts whose errors grow with the score and with a cue, but not in step."""

    case_count: int
    policy: ReviewPolicy = _DEFAULT_POLICY
    is_skewed: bool = False
    group_size: int = 1
    drift: float = 0.0
    """The share by which errors grow from the first case to the last. Above 0, there are dates."""

    def table_cells(self, runs: int) -> list[str]:
        """Returns the shares of runs that fall short and that ring, and three means over the runs.

        Those are of the unflagged intervals that hold, the unflagged share, and the median width.
        """
        falls_short = []
        rings = []
        held_shares = []
        unflagged_shares = []
        widths = []
        for seed in range(runs):
            intervals = self._run_once(np.random.default_rng(seed))
            holds = intervals.holds[intervals.is_unflagged]
            spot_checks = holds[:_SPOT_CHECKS]
            promised = np.full(len(spot_checks), _DEFAULT_INTERVAL_SHARE)
            falls_short.append(len(holds) > 0 and holds.mean() < _DEFAULT_INTERVAL_SHARE)
            rings.append(first_alarm(spot_checks, promised) is not None)
            if len(holds):
                held_shares.append(holds.mean())
            unflagged_shares.append(intervals.is_unflagged.mean())
            widths.append(np.median(intervals.widths))
        return [
            f"{np.mean(falls_short):.1%}",
            f"{np.mean(rings):.1%}",
            f"{np.mean(held_shares):.1%}",
            f"{np.mean(unflagged_shares):.0%}",
            f"{np.mean(widths):.1f}",
        ]

    def _run_once(self, random: Random) -> _Intervals:
        """Calibrates on drawn cases, and tries the intervals on cases of the time just after."""
        positions = np.arange(self.case_count)
        known = self._draw(random, np.linspace(0, 1, self.case_count), self.group_size)
        scale = AmountScale.of(known.actual)
        task = Amount((), scale)
        groups = positions // self.group_size
        recorded = known.actual[:, None]
        targets = scale.scores(recorded).clip(scale.lowest, scale.highest)
        truth = Truth(targets, np.ones_like(targets))
        cases = CalibrationSet(
            bags=positions,
            scores=scale.scores(known.estimated)[:, None],
            error_cues=known.error_cues,
            truth=truth,
            folds=groups % _FOLDS,
            trained_on=truth,
            groups=groups,
            recorded=recorded,
            is_evidence=np.ones(self.case_count, bool),
        )
        if self.drift:
            cases = replace(cases, folds=positions * _FOLDS // self.case_count, is_forward=True)
            cases = extrapolate_drift(task, cases, positions)
        calibration = _calibrate(task, cases, self.policy)

        new = self._draw(random, random.uniform(1, 1.1, _NEW_CASES), group_size=1)
        new_scores = scale.scores(new.estimated)[:, None]
        estimates = calibration.estimates(new_scores, new.error_cues)
        _, low, high = estimates.T
        holds = (low <= new.actual) & (new.actual <= high)
        return _Intervals(holds, ~calibration.decide(estimates).unsure, high - low)

    def _draw(self, random: Random, times: np.ndarray, group_size: int) -> _Amounts:
        """Returns a case for each time. A group shares its estimate and most of its error."""
        count = len(times)
        groups = np.arange(count) // group_size
        level, cue = random.normal(size=(count, 2))[groups].T
        noise = random.standard_t(5, count)[groups] + 0.3 * random.normal(size=count)
        error_size = 0.1 + 0.1 * np.logaddexp(0, 1.5 * cue + 0.5 * level)
        error_size *= 1 + self.drift * times
        error_cues = ErrorCues(np.ones(count), cue[:, None])
        return _Amounts(self._amount(level), error_cues, self._amount(level + error_size * noise))

    def _amount(self, levels: np.ndarray) -> np.ndarray:
        """Returns amounts around 100 for standard normal levels."""
        return 100 * np.exp(0.7 * levels) if self.is_skewed else 100 + 15 * levels


def _out_of_fold_margins(cases: _Cases, folds: Sequence[Fold]) -> np.ndarray:
    """Returns each case's log-odds of the second class, by a model that did not learn from it."""
    margins = np.zeros(len(cases.labels))
    for train, held_out in folds:
        model = LogisticRegression().fit(cases.features[train], cases.labels[train])
        margins[held_out] = model.decision_function(cases.features[held_out])
    return margins


def _two_class_scores(margins: np.ndarray) -> np.ndarray:
    return np.outer(margins, [-0.5, 0.5]).astype(np.float32)


def _cues_of_one_photo_each(count: int) -> ErrorCues:
    return error_cues_from(np.ones((count, 1)))


def _two_class_set(margins: np.ndarray, labels: np.ndarray) -> CalibrationSet:
    """Returns a calibration set in which every case is evidence, and a group of its own."""
    positions = np.arange(len(labels))
    targets = np.eye(2, dtype=np.float32)[labels.astype(int)]
    truth = Truth(targets, np.ones_like(targets))
    return CalibrationSet(
        bags=positions,
        scores=_two_class_scores(margins),
        error_cues=_cues_of_one_photo_each(len(labels)),
        truth=truth,
        folds=positions % _FOLDS,
        trained_on=truth,
        groups=positions,
        recorded=targets,
        is_evidence=np.ones(len(labels), bool),
    )


def _calibrate(task: Task, cases: CalibrationSet, policy: ReviewPolicy) -> Calibration:
    return task.calibrate(cases, task.read_policy(policy, ""))


def _decide(calibration: Calibration, margins: np.ndarray) -> _Decided:
    """Returns the answers and flags for cases with these log-odds of the second class."""
    error_cues = _cues_of_one_photo_each(len(margins))
    estimates = calibration.estimates(_two_class_scores(margins), error_cues)
    decision = calibration.decide(estimates)
    return _Decided(decision.given[:, 1], ~decision.unsure)


def _misses_accuracy(calibration: Calibration, margins: np.ndarray, labels: np.ndarray) -> bool:
    """Whether some of these cases go unflagged, and they are less accurate than promised."""
    decided = _decide(calibration, margins)
    is_right = (decided.labels == labels)[decided.is_unflagged]
    return bool(len(is_right) and is_right.mean() < calibration.rule.promised)


class Simulation(NamedTuple):
    """One way in which a promise might be broken."""

    run_once: Callable[[Random], bool]
    """Returns whether it was broken."""
    runs: int


SIMULATIONS = {
    "Groups of 5: a false target is certified": Simulation(
        partial(certifies_false_target, group_size=5), runs=1000
    ),
    "Groups of 10: a false target is certified": Simulation(
        partial(certifies_false_target, group_size=10), runs=1000
    ),
    "Slow drift, forward folds: the target is missed": Simulation(
        partial(misses_after_drift, is_forward=True, speed=2), runs=100
    ),
    "Slow drift, random folds: the target is missed": Simulation(
        partial(misses_after_drift, is_forward=False, speed=2), runs=100
    ),
    "Drift, forward folds: the target is missed": Simulation(
        partial(misses_after_drift, is_forward=True, speed=4), runs=100
    ),
    "Drift, random folds: the target is missed": Simulation(
        partial(misses_after_drift, is_forward=False, speed=4), runs=100
    ),
    "A class of 5%: the default target is missed": Simulation(misses_with_rare_class, runs=200),
    "A class of 5%: a recall of 0.9 is missed": Simulation(
        partial(misses_with_rare_class, recall=0.9), runs=200
    ),
    "Twelve weekly rounds: the target is missed": Simulation(misses_over_weekly_rounds, runs=30),
    "An equal model is called better": Simulation(calls_equal_model_better, runs=2000),
    "The promise holds for 5,000 spot checks: an alarm": Simulation(rings_falsely, runs=1000),
}

AMOUNT_SIMULATIONS = {
    "100 cases": AmountSimulation(100),
    "500 cases": AmountSimulation(500),
    "500 cases, `--tolerance=9`": AmountSimulation(500, ReviewPolicy(tolerance="9")),
    "500 cases, `--review_share=0.5`": AmountSimulation(500, ReviewPolicy(review_share=0.5)),
    "500 skewed cases": AmountSimulation(500, is_skewed=True),
    "500 skewed cases, `--tolerance=45%`": AmountSimulation(
        500, ReviewPolicy(tolerance="45%"), is_skewed=True
    ),
    "100 groups of 5": AmountSimulation(500, group_size=5),
    "1,000 dated cases, whose errors grow by half": AmountSimulation(1000, drift=0.5),
}


def rate(name: str, runs: int | None = None) -> float:
    """Returns the share of runs, by default its usual number, in which a simulation comes true."""
    simulation = SIMULATIONS[name]
    seeds = range(runs or simulation.runs)
    return float(np.mean([simulation.run_once(np.random.default_rng(seed)) for seed in seeds]))


def rate_rows() -> Iterator[str]:
    """Yields the Markdown table of how often each promise for labels is broken."""
    yield "| Simulation | Runs | Share of runs |\n| --- | --- | --- |"
    for name, simulation in SIMULATIONS.items():
        yield f"| {name} | {simulation.runs:,} | {rate(name):.1%} |"


def power_rows() -> Iterator[str]:
    """Yields the table of how often the alarm finds a fall within 300, 1,000 and 3,000 checks."""
    yield "| Fall from 0.95 | From the start | After 2,000 good spot checks |\n| --- | --- | --- |"
    limits = (300, 1000, 3000)
    for points in (2, 3, 5, 10):
        cells = []
        for before in (0, 2000):
            delays = alarm_delays(before, points / 100, after=max(limits), runs=500)
            cells.append("; ".join(f"{np.mean(delays <= limit):.0%}" for limit in limits))
        yield f"| {points} points | {' | '.join(cells)} |"


def amount_rows() -> Iterator[str]:
    """Yields the table of how well the intervals of amounts keep their promise."""
    yield "| Held out | Under 90% | Alarm | Unflagged intervals that hold | Unflagged | Width |"
    yield "| --- | --- | --- | --- | --- | --- |"
    for name, simulation in AMOUNT_SIMULATIONS.items():
        yield f"| {name} | {' | '.join(simulation.table_cells(runs=200))} |"


TABLES = {"rates": rate_rows, "power": power_rows, "amounts": amount_rows}

if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        for row in TABLES[table]():
            print(row, flush=True)
        print()
