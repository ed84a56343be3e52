"""Turning a time budget into a plan, once, before any trial runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.work_folder import PLAN_FILE, WorkFolder
from nested_mil_tf.search.plan import Plan, read_plan
from nested_mil_tf.search.privileged import first_design, slack_lambdas
from nested_mil_tf.search.search import evidence_folds
from nested_mil_tf.search.steps import (
    Step,
    encoder_steps,
    fine_tuning_step,
    stand_ins,
    variation_steps,
)
from nested_mil_tf.training.costs import LOAD_SECONDS, Costs, photo_work, steady_gigaflops
from tf_records import storage
from tf_records.errors import InputError
from tf_records.folds import group_count

_DEFAULT_MINUTES = 15.0
_ENOUGH_VALIDATION_BAGS = 200
_FOLD_COUNTS = (5, 3)
_TRIALS_WORTH_FOLDS = 4
_RACE_PHOTOS, _LEAST_RACE_BAGS, _MOST_RACE_BAGS = 1000, 200, 400
_LEAST_RACE_GROUPS = 10
_HEAT_SECONDS = 2.0
_VARIATIONS_SHARE_BESIDE_A_RACE = 0.1


@dataclass(frozen=True)
class OtherWork:
    """What else the command does within the time budget."""

    seconds_gone: float = 0
    evaluates: bool = False


NO_OTHER_WORK = OtherWork()


def settle_plan(
    assignment: Assignment, asked: Design, options: TrainOptions, run: WorkFolder, other: OtherWork
) -> None:
    """Gives a run that has no plan the one that --plan names, or else a new one."""
    path = run.file(PLAN_FILE)
    if storage.exists(path):
        return
    if options.plan:
        plan = read_plan(options.plan, asked)
    else:
        plan = _new_plan(assignment, asked, options, other)
    storage.write_json(path, asdict(plan))


def _new_plan(
    assignment: Assignment, asked: Design, options: TrainOptions, other: OtherWork
) -> Plan:
    usual = _Planner(assignment, asked, options, other)
    plan = usual.plan()
    if len(plan.encoders) + len(plan.entrants) > 1:
        return plan
    for step in stand_ins(assignment, asked, usual.encoders):
        bolder = _Planner(assignment, asked, options, other)
        bolder.encoders = [step, *(own for own in usual.encoders[1:] if own != step)]
        # The refit is the first thing to go when time is short.
        if (stronger := bolder.plan()).refit:
            return stronger
    return plan


class _Planner:
    """Takes steps in order of their usual worth, each if it still fits."""

    def __init__(
        self, assignment: Assignment, asked: Design, options: TrainOptions, other: OtherWork
    ) -> None:
        self._assignment, self._records = assignment, assignment.records
        self._start = start = first_design(asked, options)
        self._method, self._costs = (
            method_named(start.method),
            Costs(self._records, start.precision),
        )
        self._lambdas = slack_lambdas(asked, options)
        self._repeats = 1 + (options.folds or 0)
        self._budget = 60 * (options.time_budget or _DEFAULT_MINUTES)
        self._evaluates = other.evaluates
        self._spent = other.seconds_gone + self._costs.fixed + self._repeats * self._costs.stacking
        self._spent += self._costs.test_checks if other.evaluates else 0
        self._plan = Plan(1, [], [], [], None, refit=False, minutes=0)
        self.encoders = encoder_steps(assignment, start)
        if options.max_photo_ms:
            self._limit_serving(options.max_photo_ms)

    @property
    def _first(self) -> Design:
        return self.encoders[0].applied_to(self._start)

    def plan(self) -> Plan:
        plan, first, lambdas = self._plan, self._first, list(self._lambdas)
        plan.folds, plan.encoders = self._fold_count(), self.encoders[:1]
        self._spent += self._features(first) + self._trials(first) + self._evaluation(first)
        if lambdas and self._start.privileged == "none":
            plan.lambdas = [lambdas.pop(0)]
            self._spent += self._trials(first)
        plan.refit = not first.fine_tune and self._fits(self._trials(first, 2))
        if plan.folds == 1:
            counts = (n for n in _FOLD_COUNTS if n <= evidence_folds(self._records, first))
            plan.evidence_folds = next((n for n in counts if self._fits(self._trials(first, n))), 1)
        self._add_encoders(self.encoders[1:])
        # The first value also needs the trial without privileged data that it starts from.
        if lambdas and self._fits(
            self._trials(first) * (1 if plan.lambdas else 2), "the slack loss"
        ):
            plan.lambdas.append(lambdas[0])
        self._add_variations()
        plan.lambdas += [v for v in lambdas[1:] if plan.lambdas and self._fits(self._trials(first))]
        tuning = fine_tuning_step(self._assignment, self._start)
        tuned = tuning.applied_to(self._start) if tuning else None
        is_servable = tuned and photo_work(tuned) <= (plan.most_photo_work or np.inf)
        if tuned and is_servable and self._fits(self._tuning(tuned), "fine-tuning"):
            plan.fine_tuning = tuning
        self._add_finals()
        plan.minutes = round(self._spent / 60, 1)
        return plan

    def _limit_serving(self, milliseconds: float) -> None:
        rate = steady_gigaflops("float32")
        self._plan.most_photo_work = most = milliseconds / 1000 * rate
        works = [photo_work(step.applied_to(self._start)) for step in self.encoders]
        self.encoders = [
            step for step, work in zip(self.encoders, works, strict=True) if work <= most
        ]
        if not self.encoders:
            raise InputError(
                f"--max_photo_ms={milliseconds:g} leaves no backbone: the quickest takes about "
                f"{1000 * min(works) / rate:.1f} ms a photo here. Raise it, or lower --image_size."
            )

    def _fold_count(self) -> int:
        if len(self._records.labelled("validation")) >= _ENOUGH_VALIDATION_BAGS:
            return 1
        first = self._first
        left = self._budget - self._spent - self._features(first) - self._evaluation(first)
        # Marks are often rare, so over regions folds are worth more than a second candidate.
        if first.cell_side:
            return _FOLD_COUNTS[-1] if self._trials(first, _FOLD_COUNTS[-1] + 1) <= left else 1
        counts = (n for n in _FOLD_COUNTS if self._trials(first, n * _TRIALS_WORTH_FOLDS) <= left)
        return next(counts, 1)

    def _add_encoders(self, steps: Sequence[Step]) -> None:
        """An entrant needs time for its heat, and for the final in case it wins."""
        plan, bags = self._plan, self._records.labelled("train", "validation")
        wanted = _RACE_PHOTOS * len(bags) // max(self._costs.instances, 1)
        race_bags = min(int(np.clip(wanted, _LEAST_RACE_BAGS, _MOST_RACE_BAGS)), len(bags))
        can_race = group_count(self._records, bags) >= _LEAST_RACE_GROUPS
        for step in steps:
            design = step.applied_to(self._start)
            features = self._features(design)
            judging = self._trials(design) + self._evaluation(design)
            if design.can_use_boxes or not can_race:
                plan.encoders += [step] * self._fits(features + judging, design.label())
                continue
            share = min(self._repeats * race_bags / len(bags), 1)
            final = (features - LOAD_SECONDS) * (1 - share) + judging
            heat = features + judging - final + self._repeats * _HEAT_SECONDS
            if self._fits(heat + max(final - plan.final_seconds, 0), design.label()):
                plan.entrants.append(replace(step, seconds=round(final, 1)))
                plan.race_bags = race_bags
                plan.final_seconds = max(plan.final_seconds, round(final, 1))

    def _add_variations(self) -> None:
        steps = [*self._plan.encoders, *self._plan.entrants]
        designs = [step.applied_to(self._start) for step in steps]
        alike = [own for own in designs if bool(own.cell_side) == bool(self._start.cell_side)]
        dearest = max(alike or designs, key=self._features)
        # Another backbone is likelier to help than another head.
        left = self._budget * (_VARIATIONS_SHARE_BESIDE_A_RACE if self._plan.entrants else 1)
        for step in variation_steps(self._assignment, self._start):
            design = step.applied_to(dearest)
            cost = self._features(design) - self._features(dearest) + self._trials(design)
            if cost > left:
                self._plan.beyond_budget.append(step.label)
            elif self._fits(cost, step.label):
                self._plan.variations.append(step)
                left -= cost

    def _add_finals(self) -> None:
        """What is left goes to the race's runners-up."""
        plan = self._plan
        wanted = sum(step.seconds for step in plan.entrants) - plan.final_seconds
        more = round(float(np.clip(self._budget - self._spent, 0, wanted + 1)), 1)
        plan.final_seconds += more * bool(plan.entrants)
        self._spent += more * bool(plan.entrants)

    def _features(self, design: Design) -> float:
        return self._method.features_cost(design, self._costs)

    def _evaluation(self, design: Design) -> float:
        return self._costs.evaluation(design) if self._evaluates else 0

    def _tuning(self, design: Design) -> float:
        return self._trials(design, 1) + self._evaluation(design)

    def _trials(self, design: Design, count: int = 0) -> float:
        """By default one on each fold."""
        each = self._method.trial_cost(design, self._costs)
        return self._repeats * (count or self._plan.folds) * each

    def _fits(self, seconds: float, label: str = "") -> bool:
        if self._spent + seconds > self._budget:
            self._plan.beyond_budget += [label] * bool(label)
            return False
        self._spent += seconds
        return True
