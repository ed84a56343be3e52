"""Seeded simulations of the promises for review: `python -m benchmarks.promises`.

Scores are drawn, or come from a logistic regression on drawn features. Folds, calibration, bars,
the alarm and the comparison are the product's own. Name some of the `TABLES` to print only those.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from nested_mil_tf.calibration.alarm import first_alarm
from nested_mil_tf.calibration.threshold import REVIEW_EVERYTHING, Answers, review_bar
from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.reports.paired import paired_interval, verdict_on
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.tasks.amount_scale import Scale
from nested_mil_tf.tasks.base import ErrorCues, HeldOut, Truth
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.training.drift import extrapolate_drift
from tf_records.splitting.folds import Folds

Random = np.random.Generator
_TASK = OneLabel(["usual", "rare"])
_NEW_CASES, _SPOT_CHECKS = 20_000, 2000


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


class Amounts(NamedTuple):
    """A simulation of amounts whose errors grow with the score and with a cue, but not in step."""

    cases: int
    flags: dict[str, Any]
    is_skewed: bool = False
    group_size: int = 1
    drift: float = 0.0
    """The share by which errors grow from the first case to the last. Above 0, there are dates."""

    def drawn(self, random: Random, times: np.ndarray, group_size: int) -> tuple[Any, ...]:
        """Returns scores, cues and amounts. A group shares its score and most of its error."""

        def by_group(values: np.ndarray) -> np.ndarray:
            return values[np.arange(len(times)) // group_size]

        signal, cue = by_group(random.normal(size=(len(times), 2))).T
        noise = by_group(random.standard_t(5, len(times))) + 0.3 * random.normal(size=len(times))
        size = (0.1 + 0.1 * np.logaddexp(0, 1.5 * cue + 0.5 * signal)) * (1 + self.drift * times)
        cues = ErrorCues(np.ones(len(times)), cue[:, None])
        return self.amounts(signal), cues, self.amounts(signal + size * noise)

    def amounts(self, levels: np.ndarray) -> np.ndarray:
        return 100 * np.exp(0.7 * levels) if self.is_skewed else 100 + 15 * levels

    def outcome(self, random: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Calibrates once. Returns, for new cases, whether each is held, passes, and its width."""
        bags, times = np.arange(self.cases), np.linspace(0, 1, self.cases)
        values, cues, amounts = self.drawn(random, times, self.group_size)
        scale, groups = Scale.of(amounts), bags // self.group_size
        task, recorded = Amount((), asdict(scale)), amounts[:, None]
        targets = scale.scores(recorded).clip(scale.lowest, scale.highest)
        truth, scores = Truth(targets, np.ones_like(targets)), scale.scores(values)[:, None]
        held_out = HeldOut(
            bags, scores, cues, truth, groups % 5, truth, groups, recorded, bags >= 0
        )
        if self.drift:
            held_out = held_out._replace(folds=bags * 5 // self.cases, is_forward=True)
            held_out = extrapolate_drift(task, held_out, bags)
        calibration = task.calibrate(held_out, self.flags)
        values, cues, amounts = self.drawn(random, random.uniform(1, 1.1, _NEW_CASES), 1)
        estimates = calibration.estimates(scale.scores(values)[:, None], cues).numpy()
        _, low, high = estimates.T
        passes = ~calibration.decide(estimates).unsure.numpy()
        return (low <= amounts) & (amounts <= high), passes, high - low

    def figures(self, runs: int) -> dict[str, float]:
        """Returns the shares of runs that fall short and that ring, and means over the runs."""
        found = defaultdict(list)
        for seed in range(runs):
            holds, passes, widths = self.outcome(np.random.default_rng(seed))
            checks = holds[passes][:_SPOT_CHECKS]
            found["short"].append(passes.any() and holds[passes].mean() < 0.9)
            found["alarm"].append(first_alarm(checks, np.full(len(checks), 0.9)) is not None)
            found["passing"].append(passes.mean())
            found["width"].append(np.median(widths))
            if passes.any():
                found["held"].append(holds[passes].mean())
        return {name: float(np.mean(values)) for name, values in found.items()}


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
        held_out = held_out._replace(folds=dates // 200, is_forward=True)
        held_out = extrapolate_drift(_TASK, held_out, dates)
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

AMOUNTS = {
    "100 cases": Amounts(100, {}),
    "500 cases": Amounts(500, {}),
    "500 cases, `--tolerance=9`": Amounts(500, {"tolerance": "9"}),
    "500 cases, `--review_share=0.5`": Amounts(500, {"review_share": 0.5}),
    "500 skewed cases": Amounts(500, {}, is_skewed=True),
    "500 skewed cases, `--tolerance=45%`": Amounts(500, {"tolerance": "45%"}, is_skewed=True),
    "100 groups of 5": Amounts(500, {}, group_size=5),
    "1,000 dated cases, whose errors grow by half": Amounts(1000, {}, drift=0.5),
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


def amount_rows() -> Iterator[str]:
    yield "| Held out | Under 90% | Alarm | Unflagged intervals that hold | Unflagged | Width |"
    yield "| --- | --- | --- | --- | --- | --- |"
    row = "| {name} | {short:.1%} | {alarm:.1%} | {held:.1%} | {passing:.0%} | {width:.1f} |"
    for name, simulation in AMOUNTS.items():
        yield row.format(name=name, **simulation.figures(runs=200))


TABLES = {"rates": rate_rows, "power": power_rows, "amounts": amount_rows}

if __name__ == "__main__":
    for table in sys.argv[1:] or TABLES:
        for row in TABLES[table]():
            print(row, flush=True)
        print()
