"""Turning a time budget into a list of trials, once, before any of them runs."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from nested_mil_tf.design import Design
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.work_folder import PLAN_FILE, WorkFolder
from nested_mil_tf.search.menu import Step, encoder_menu, fine_tuning_step, variation_menu
from nested_mil_tf.search.privileged import first_design, slack_lambdas
from nested_mil_tf.search.search import evidence_folds
from nested_mil_tf.training.costs import START_SECONDS, Costs
from tf_records import storage
from tf_records.errors import InputError

_DEFAULT_MINUTES = 15.0
# Estimates are rough, and the budget is a promise.
_PLANNED_SHARE = 0.85
_ENOUGH_VALIDATION_BAGS = 200
_FOLD_COUNTS = (5, 3)
_TRIALS_WORTH_FOLDS = 8


@dataclass
class Plan:
    folds: int
    """1 stands for the records' own validation split."""
    encoders: list[Step]
    variations: list[Step]
    lambdas: list[float]
    fine_tuning: Step | None
    refit: bool
    minutes: float
    """The estimate, on the machine that made the plan."""
    evidence_folds: int = 1
    """After a search on the validation split, the winner runs on this many, for the review bar."""

    def summary(self) -> str:
        count = len([*self.encoders, *self.variations, *self.lambdas]) + bool(self.fine_tuning)
        judged = f"{self.folds} folds" if self.folds > 1 else "the validation split"
        return f"up to {count} candidates, judged on {judged}; about {self.minutes:.1f} minutes."


def settle_plan(
    assignment: Assignment, asked: Design, options: TrainOptions, run: WorkFolder
) -> None:
    """Gives a run that has no plan the one that --plan names, or else a new one."""
    path = run.file(PLAN_FILE)
    if not storage.exists(path):
        plan = read_plan(options.plan, asked) if options.plan else _make(assignment, asked, options)
        storage.write_json(path, asdict(plan))


def read_plan(path: str, start: Design) -> Plan:
    stored: Any = storage.read_json(path)
    try:
        for name in ("encoders", "variations"):
            stored[name] = [Step(**step) for step in stored[name]]
        stored["fine_tuning"] = stored["fine_tuning"] and Step(**stored["fine_tuning"])
        plan = Plan(**stored)
        for step in (*plan.encoders, *plan.variations):
            step.applied_to(start)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a plan for the {start.method} model ({error}). Give the plan.json of "
            "a run like this one."
        ) from error
    return plan


def _make(assignment: Assignment, asked: Design, options: TrainOptions) -> Plan:
    """Takes steps in order of their usual worth, each if it still fits."""
    start = first_design(asked, options)
    records, method = assignment.records, method_named(start.method)
    costs = Costs(records, start.precision)
    features_cost = partial(method.features_cost, costs=costs)
    trial_cost = partial(method.trial_cost, costs=costs)
    repeats = 1 + (options.folds or 0)
    budget = 60 * (options.time_budget or _DEFAULT_MINUTES) * _PLANNED_SHARE
    encoders = encoder_menu(assignment, start)
    first = encoders[0].applied_to(start)
    folds = 1
    if len(records.labelled("validation")) < _ENOUGH_VALIDATION_BAGS:
        affordable = (budget - features_cost(first)) / (
            _TRIALS_WORTH_FOLDS * repeats * trial_cost(first)
        )
        folds = next((count for count in _FOLD_COUNTS if count <= affordable), 1)
    plan = Plan(folds, encoders[:1], [], [], None, refit=False, minutes=0)
    spent = START_SECONDS + features_cost(first) + repeats * folds * trial_cost(first)

    spent += repeats * costs.stacking

    def fits(features: float, trials: float) -> bool:
        nonlocal spent
        cost = features + repeats * trials
        if spent + cost > budget:
            return False
        spent += cost
        return True

    lambdas = slack_lambdas(asked, options)
    slack_cost = folds * trial_cost(first)
    if lambdas and start.privileged == "none":
        plan.lambdas, lambdas = [lambdas[0]], lambdas[1:]
        spent += repeats * slack_cost
    plan.refit = not first.fine_tune and fits(0, 2 * trial_cost(first))
    evidence = evidence_folds(records, first)
    if folds == 1 and evidence > 1:
        counts = (count for count in _FOLD_COUNTS if count <= evidence)
        plan.evidence_folds = next((n for n in counts if fits(0, n * trial_cost(first))), 1)
    dearest = first
    for step in encoders[1:]:
        design = step.applied_to(start)
        if fits(features_cost(design), folds * trial_cost(design)):
            plan.encoders.append(step)
            if bool(design.cell_side) == bool(start.cell_side):
                dearest = max(dearest, design, key=features_cost)
    # The first value also needs the trial without privileged data that it starts from.
    if lambdas and fits(0, slack_cost * (1 if plan.lambdas else 2)):
        plan.lambdas.append(lambdas[0])
    for step in variation_menu(assignment, start):
        design = step.applied_to(dearest)
        if fits(features_cost(design) - features_cost(dearest), folds * trial_cost(design)):
            plan.variations.append(step)
    plan.lambdas += [value for value in lambdas[1:] if plan.lambdas and fits(0, slack_cost)]
    tuning = fine_tuning_step(assignment, start)
    if tuning and fits(0, trial_cost(tuning.applied_to(start))):
        plan.fine_tuning = tuning
    plan.minutes = round(spent / 60, 1)
    return plan
