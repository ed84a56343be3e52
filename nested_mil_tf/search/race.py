"""Comparing backbones on a few hundred bags, so that only the promising ones see every photo."""

import hashlib
import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.search.candidates import Candidate, best_of, described
from nested_mil_tf.search.plan import Plan
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.scoring import adapted_summary, summaries
from nested_mil_tf.search.search import Search
from nested_mil_tf.search.steps import Step
from tf_records.folds import row_folds

_log = logging.getLogger(__name__)
_STANDARD_ERRORS_BEHIND = 2


def finalists(search: Search, plan: Plan, start: Design) -> Iterator[Step]:
    """The plan's entrants that did not clearly lose, best first, as far as its seconds go."""
    bags = _drawn(search, plan.race_bags, start.seed)
    done = [own.design for own in search.tried if not own.design.can_use_boxes]
    designs = [*done, *(step.applied_to(start) for step in plan.entrants)]
    heats = [_heat(search, design, bags, number) for number, design in enumerate(designs, 1)]
    leader, seconds = best_of(heats), plan.final_seconds
    entrants = zip(heats[len(done) :], plan.entrants, strict=True)
    for heat, step in sorted(entrants, key=lambda pair: -pair[0].figures["score"]):
        if leader.clearly_beats(heat, _STANDARD_ERRORS_BEHIND):
            continue
        if step.seconds <= seconds:
            seconds -= step.seconds
            yield step
        elif search.announce:
            _log.info("A larger budget would also have tried %s on all bags.", heat.label)


def _drawn(search: Search, count: int, seed: int) -> np.ndarray:
    """By a hash of their ids, so that after an append most are the same, and are in the cache."""

    def place(bag: int) -> bytes:
        return hashlib.sha256(
            ascii((seed, search.runner.records.entries[bag].id)).encode()
        ).digest()

    return np.sort(sorted(np.concatenate(search.folds[0]), key=place)[:count])


def _heat(search: Search, design: Design, bags: np.ndarray, number: int) -> Candidate:
    runner = search.runner
    compute = partial(_held_out_scores, runner, design, bags)
    scores = runner.remembered(f"{search.prefix}race{number}", compute)
    heat = Candidate(design.label(), runner.task, runner.records, bags, scores, [])
    if search.announce:
        figures = described(runner.task, heat.figures)
        _log.info("In the race on %d bags, %s: %s", len(bags), heat.label, figures)
    return heat


def _held_out_scores(runner: TrialRunner, design: Design, bags: np.ndarray) -> np.ndarray:
    """Of a linear model on the mean features, which a convex solver fits for every fold."""
    workspace = runner.workspace.of_some(bags)
    encoder = workspace.encoder(design)
    features = summaries(workspace, encoder, adapted_summary(workspace, encoder, bags), bags)
    objective = Objective.of(runner.task, runner.task.truth(runner.records, bags))
    return fit_linear(features, objective, row_folds(workspace.folds[bags])).scores
