"""Seeded simulations of the promises for review: `python -m benchmarks.promises`.

Scores are drawn, or come from a logistic regression on drawn features. Folds, calibration, bars,
the alarm and the comparison are the product's own. Name some of the `TABLES` to print only those.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.reports.paired import paired_interval, verdict_on
from nested_mil_tf.search.drift import for_the_time_to_come
from nested_mil_tf.tasks.alarm import first_alarm
from nested_mil_tf.tasks.base import HeldOut, Truth
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.tasks.review_bar import REVIEW_EVERYTHING, Answers, review_bar
from tf_records.folds import Folds

Random = np.random.Generator
_TASK = OneLabel(["usual", "rare"])
_NEW_CASES = 20_000


def groups(random: Random, size: int) -> bool:
    """Whether 0.95 is certified where 0.94 is true, and a group is right or wrong as one."""
    count = 1000 // size
    drawn = random.beta(8, 0.5, count), random.random(count) < 0.94, np.arange(count)
    confidence, right, group = (np.repeat(own, size) for own in drawn)
    return review_bar(Answers(confidence, right, group), 0.95) != REVIEW_EVERYTHING


def rare_class(random: Random, **flags: Any) -> bool:
    """One case in twenty is rare. Whether the default target, or a recall for it, is missed."""

    def drawn(count: int) -> tuple[np.ndarray, np.ndarray]:
        is_rare = random.random(count) < 0.05
        return random.normal(2.0 * is_rare), is_rare

    calibration = _calibrated(*drawn(1000), flags=flags)
    margins, is_rare = drawn(_NEW_CASES)
    given, passes = _decided(calibration, margins)
    if flags:
        return bool(np.mean((given | ~passes)[is_rare]) < 0.9)
    return _is_broken(calibration, margins, is_rare)


def drift(random: Random, is_forward: bool, speed: float = 4) -> bool:
    """What tells the classes apart turns slowly. Whether the next period misses the target."""

    def drawn(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, telling = (
            random.normal(size=(len(times), 8)),
            np.arange(8) - speed * times[:, None],
        )
        weights = 5 * np.exp(-(telling**2) / 8)
        return features, random.random(len(times)) < special.expit((features * weights).sum(axis=1))

    features, labels = drawn(np.linspace(0, 1, 1200))
    numbers = np.arange(1200) // 200 if is_forward else np.arange(1200) % 5
    folds = Folds(numbers, is_forward).of_rows(np.arange(1200))
    margins, scored = _held_out(features, labels, folds), np.concatenate([own for _, own in folds])
    dates, flags = scored if is_forward else None, {"target_accuracy": 0.9}
    calibration = _calibrated(margins[scored], labels[scored], flags=flags, dates=dates)
    new, new_labels = drawn(random.uniform(1, 1.1, _NEW_CASES))
    model = LogisticRegression().fit(features, labels)
    return _is_broken(calibration, model.decision_function(new), new_labels)


def weekly_rounds(random: Random) -> bool:
    """Flagged cases join training each week. Whether twelve weeks' unflagged answers fall short."""

    def drawn(count: int) -> tuple[np.ndarray, np.ndarray]:
        features = random.normal(size=(count, 20))
        return features, random.random(count) < special.expit(1.2 * features.sum(axis=1))

    (features, labels), is_fair, right = drawn(500), np.ones(500, bool), []
    for _ in range(12):
        folds = Folds(np.arange(len(labels)) % 5, False).of_rows(np.arange(len(labels)))
        calibration = _calibrated(_held_out(features, labels, folds), labels, is_fair)
        model, (new, new_labels) = LogisticRegression().fit(features, labels), drawn(2000)
        given, passes = _decided(calibration, model.decision_function(new))
        right += list((given == new_labels)[passes])
        reviewed = np.flatnonzero(~passes[:200])
        features, labels = (
            np.vstack([features, new[reviewed]]),
            np.append(labels, new_labels[reviewed]),
        )
        is_fair = np.append(is_fair, np.zeros(len(reviewed), bool))
    return bool(right and np.mean(right) < 0.95)


def equal_called_better(random: Random) -> bool:
    """On spot checks, which are drawn without a look at either model."""
    hardness = random.normal(size=300)
    old, new = (hardness + random.normal(size=300) < 1.5 for _ in range(2))
    return verdict_on(paired_interval(1.0 * new - old, range(300)), False) == "better"


def false_alarm(random: Random) -> bool:
    """Whether the alarm rings in 5,000 spot checks that are just as accurate as promised."""
    return first_alarm(random.random(5000) < 0.95, np.full(5000, 0.95)) is not None


def alarm_delays(before: int, fall: float, after: int, runs: int) -> np.ndarray:
    """Returns how many spot checks the alarm took to find a fall from 0.95, or infinity.

    The fall comes after `before` good spot checks. Runs that rang before it are left out.
    """
    accuracy, delays = np.repeat([0.95, 0.95 - fall], [before, after]), []
    for seed in range(runs):
        right = np.random.default_rng(seed).random(len(accuracy)) < accuracy
        rang = first_alarm(right, np.full(len(right), 0.95))
        if rang is None:
            delays.append(np.inf)
        elif rang >= before:
            delays.append(rang + 1 - before)
    return np.array(delays)


def _held_out(features: np.ndarray, labels: np.ndarray, folds: list) -> np.ndarray:
    margins = np.zeros(len(labels))
    for train, own in folds:
        model = LogisticRegression().fit(features[train], labels[train])
        margins[own] = model.decision_function(features[own])
    return margins


def _scores(margins: np.ndarray) -> tuple[np.ndarray, Any]:
    scores = np.outer(margins, [-0.5, 0.5]).astype(np.float32)
    return scores, error_cues_from(np.ones((len(margins), 1)))


def _calibrated(
    margins: np.ndarray,
    labels: np.ndarray,
    is_fair: Any = True,
    flags: dict | None = None,
    dates: Any = None,
) -> Any:
    bags, targets = np.arange(len(labels)), np.eye(2, dtype=np.float32)[labels.astype(int)]
    truth, is_evidence = Truth(targets, np.ones_like(targets)), (bags >= 0) & is_fair
    held_out = HeldOut(bags, *_scores(margins), truth, bags % 5, truth, bags, targets, is_evidence)
    if dates is not None:
        held_out = for_the_time_to_come(_TASK, held_out, dates)
    return _TASK.calibrate(held_out, flags or {})


def _decided(calibration: Any, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    decision = calibration.decide(calibration.estimates(*_scores(margins)))
    return decision.given.numpy()[:, 1], ~decision.unsure.numpy()


def _is_broken(calibration: Any, margins: np.ndarray, labels: np.ndarray) -> bool:
    given, passes = _decided(calibration, margins)
    return bool(passes.any() and (given == labels)[passes].mean() < calibration.target_accuracy)


SIMULATIONS: dict[str, tuple[Callable[[Random], bool], int]] = {
    "Groups of 5: a false target is certified": (lambda own: groups(own, 5), 1000),
    "Groups of 10: a false target is certified": (lambda own: groups(own, 10), 1000),
    "Slow drift, forward folds: the target is missed": (lambda own: drift(own, True, 2), 100),
    "Slow drift, random folds: the target is missed": (lambda own: drift(own, False, 2), 100),
    "Drift, forward folds: the target is missed": (lambda own: drift(own, True), 100),
    "Drift, random folds: the target is missed": (lambda own: drift(own, False), 100),
    "A class of 5%: the default target is missed": (rare_class, 200),
    "A class of 5%: a recall of 0.9 is missed": (
        lambda own: rare_class(own, target_recall=["rare:0.9"]),
        200,
    ),
    "Twelve weekly rounds: the target is missed": (weekly_rounds, 30),
    "An equal model is called better": (equal_called_better, 2000),
    "The promise holds for 5,000 spot checks: an alarm": (false_alarm, 1000),
}


def rate(name: str, runs: int | None = None) -> float:
    simulate, usual = SIMULATIONS[name]
    return float(np.mean([simulate(np.random.default_rng(seed)) for seed in range(runs or usual)]))


def rate_rows() -> Iterator[str]:
    yield "| Simulation | Runs | Share of runs |\n| --- | --- | --- |"
    for name, (_, runs) in SIMULATIONS.items():
        yield f"| {name} | {runs:,} | {rate(name):.1%} |"


def power_rows() -> Iterator[str]:
    yield "| Fall from 0.95 | From the start | After 2,000 good spot checks |\n| --- | --- | --- |"
    for points in (2, 3, 5, 10):
        cells = []
        for before in (0, 2000):
            delays = alarm_delays(before, points / 100, 3000, runs=500)
            cells.append("; ".join(f"{np.mean(delays <= n):.0%}" for n in (300, 1000, 3000)))
        yield f"| {points} points | {' | '.join(cells)} |"


TABLES = {"rates": rate_rows, "power": power_rows}

if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        for row in TABLES[table]():
            print(row, flush=True)
        print()
