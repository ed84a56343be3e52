"""Listing the steps that `auto` may take. The clock decides which of them there is time for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.quantised import unquantised
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.clock import OtherWork
from nested_mil_tf.search.costs import Costs, features_of, photo_work
from nested_mil_tf.search.following import plan_file
from nested_mil_tf.search.plan import Plan, read_plan
from nested_mil_tf.search.steps import (
    Step,
    encoder_steps,
    fine_tuning_step,
    stand_ins,
    variation_steps,
)
from nested_mil_tf.trials.privileged import first_config, slack_lambdas
from nested_mil_tf.trials.search import evidence_folds
from tf_records.errors import InputError
from tf_records.splitting.folds import group_count

_DEFAULT_MINUTES = 15.0
_ENOUGH_VALIDATION_BAGS = 200
_RACE_PHOTOS, _LEAST_RACE_BAGS, _MOST_RACE_BAGS = 1000, 200, 400
_LEAST_RACE_GROUPS = 10
# Of the budget. The rest is for heads, columns and checks.
_SHARE_FOR_FEATURES = 0.75


def new_plan(
    assignment: Assignment,
    asked: ModelConfig,
    options: TrainOptions,
    costs: Costs,
    other: OtherWork,
) -> Plan:
    records, start = assignment.records, first_config(asked, options)
    if options.plan and (path := plan_file(options.plan, records.description.target_name)):
        return replace(read_plan(path, asked), seconds_spent=0)
    minutes, steps = options.time_budget or _DEFAULT_MINUTES, encoder_steps(assignment, start)
    most_work = _most_photo_work(steps[0].applied_to(start), options.max_photo_ms, costs)

    def is_servable(step: Step | None) -> bool:
        return step is not None and photo_work(step.applied_to(start)) <= (most_work or np.inf)

    def fit_together(*chosen: Step) -> bool:
        configs = [step.applied_to(start) for step in chosen]
        seconds = sum(map(costs.features, configs)) + other.evaluates * costs.evaluation(
            configs[-1]
        )
        return seconds <= _SHARE_FOR_FEATURES * 60 * minutes

    steps = list(filter(is_servable, steps))
    shared = _shared_steps(steps, start, other.served)
    if shared:
        costs.time(shared[0].applied_to(start))
        known = [own.changes | {"photos_a_view": 0} for own in shared]
        steps = [
            *shared,
            *(own for own in steps if own.changes | {"photos_a_view": 0} not in known),
        ]
    elif len(steps) > 1:
        costs.time(steps[0].applied_to(start))
        # With time for only one backbone, the cheapest is the worst bet.
        if not fit_together(*steps[:2]):
            first = next(filter(fit_together, stand_ins(assignment, start, steps)), None)
            steps = [first, *(own for own in steps[1:] if own != first)] if first else steps
    bags = records.labelled("train", "validation")
    can_race = group_count(records, bags) >= _LEAST_RACE_GROUPS
    entrants = [
        s for s in steps[len(shared) or 1 :] if can_race and not s.applied_to(start).can_use_boxes
    ]
    wanted = _RACE_PHOTOS * len(bags) // max(int(records.counts[bags].sum()), 1)
    folds = evidence_folds(records, replace(steps[0].applied_to(start), fine_tune=False))
    tuning = fine_tuning_step(assignment, start)
    return Plan(
        folds=1 if len(records.labelled("validation")) >= _ENOUGH_VALIDATION_BAGS else folds,
        encoders=[step for step in steps if step not in entrants],
        variations=variation_steps(assignment, start),
        lambdas=list(slack_lambdas(asked, options)),
        fine_tuning=tuning if is_servable(tuning) and not shared else None,
        refit=not start.fine_tune,
        minutes=minutes,
        evidence_folds=folds,
        entrants=entrants,
        race_bags=min(int(np.clip(wanted, _LEAST_RACE_BAGS, _MOST_RACE_BAGS)), len(bags)),
        most_photo_work=most_work,
        verdicts={},
    )


def _shared_steps(
    steps: list[Step], start: ModelConfig, served: Sequence[ModelConfig]
) -> list[Step]:
    """Those whose features an earlier target has, of as many photos as it saw."""
    seen = {features_of(own): own.photos_a_view for own in served}
    return [
        replace(step, changes=step.changes | {"photos_a_view": seen[features]})
        for step in steps
        if (features := features_of(step.applied_to(start))) in seen and step.changes
    ]


def _most_photo_work(
    cheapest: ModelConfig, milliseconds: float | None, costs: Costs
) -> float | None:
    if milliseconds is None:
        return None
    served = unquantised(cheapest)
    costs.time(served)
    if (least := 1000 * costs.a_photo(served)) > milliseconds:
        raise InputError(
            f"--max_photo_ms={milliseconds:g} leaves no backbone: the quickest takes about "
            f"{least:.1f} ms a photo here. Raise it, or lower --image_size."
        )
    return photo_work(served) * milliseconds / least
