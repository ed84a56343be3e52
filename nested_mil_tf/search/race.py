"""Comparing backbones on a few hundred bags, so that only the promising ones see every photo."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nested_mil_tf.design import Design
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.search.candidates import Candidate, best_of, described
from nested_mil_tf.search.clock import Clock
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.scoring import adapted_summary, summaries
from nested_mil_tf.search.search import Search
from nested_mil_tf.search.steps import Step
from tf_records.folds import held_out_rows
from tf_records.records import Records

_log = logging.getLogger(__name__)
_STANDARD_ERRORS_BEHIND = 2
_LEAST_PHOTOS = 2


def finalists(search: Search, clock: Clock, start: Design) -> Iterator[Design]:
    """The plan's entrants that did not clearly lose, best first, as far as the time goes."""
    plan = clock.plan
    bags = np.sort(shuffled_by_id(search.runner.records, search.bags, start.seed)[: plan.race_bags])
    done = [own.design for own in search.tried if not own.design.can_use_boxes]
    heats = [_heat(search, design, bags, number) for number, design in enumerate(done, 1)]
    ran: list[tuple[Candidate, Step]] = []
    for number, step in enumerate(plan.entrants, len(done) + 1):
        design = step.applied_to(start)
        ahead = [own.applied_to(start) for heat, own in ran if heat is best_of(heats)]
        # A heat is of use only with time for a final, and must leave the leader its own.
        finals = [*ahead, _thinner(design, search)[-1]]
        if clock.allows(design.label(), design, partial(_seconds, clock, design, bags, finals)):
            clock.load(design)
            heats.append(_heat(search, design, bags, number))
            ran.append((heats[-1], step))
    seconds = plan.final_seconds
    for heat, step in sorted(ran, key=lambda pair: -pair[0].figures["score"]):
        if best_of(heats).clearly_beats(heat, _STANDARD_ERRORS_BEHIND) or step.seconds > seconds:
            continue
        # Beside a backbone that another target needs anyway, one more must show its worth here.
        if clock.served and not heat.clearly_beats(best_of(heats[: len(done)] or [heat])):
            continue
        seconds -= step.seconds
        designs = _thinner(step.applied_to(start), search)
        for design in designs if heat is best_of(heats) else designs[:1]:
            name = f"{design.label()} on all cases"
            if clock.allows(name, design, partial(_seconds, clock, design, bags[:0], [design])):
                yield design
                break


def _thinner(design: Design, search: Search) -> list[Design]:
    """With all photos, and then with fewer and fewer of a view's, while a case keeps two."""
    counts = search.runner.records.counts
    most = int(np.percentile(counts[counts > 0], 90))
    least = 1 if (counts > 0).sum(axis=1).mean() >= _LEAST_PHOTOS else _LEAST_PHOTOS
    numbers = sorted({max(most * part // 4, least) for part in (0, 1, 2, 3)}, reverse=True)
    return [design, *(replace(design, photos_a_view=own) for own in numbers if own < most)]


def _seconds(clock: Clock, design: Design, bags: np.ndarray, finals: list[Design]) -> float:
    """For a heat on `bags`, and then for the dearest of the `finals`."""
    heat = clock.costs.features(design, bags)
    return heat + max(map(clock.costs.features, finals)) + 2 * clock.candidate


def shuffled_by_id(records: Records, bags: np.ndarray, seed: int) -> np.ndarray:
    """Orders by a hash of the ids, so that after an append the first are mostly in the cache."""

    def place(bag: int) -> bytes:
        return hashlib.sha256(ascii((seed, records.entries[bag].id)).encode()).digest()

    return np.array(sorted(bags, key=place), int)


def _heat(search: Search, design: Design, bags: np.ndarray, number: int) -> Candidate:
    runner = search.runner
    compute = partial(_held_out_scores, runner, design, bags)
    scores = runner.remembered(f"{search.prefix}race{number}", compute)
    folds = runner.workspace.folds.of_rows(bags)
    rows = held_out_rows(folds) if folds else np.arange(len(bags))
    heat = Candidate(design.label(), runner.task, runner.records, bags[rows], scores[rows], [])
    if search.announce:
        figures = described(runner.task, heat.figures)
        _log.info("In the race on %d cases, %s: %s", len(bags), heat.label, figures)
    return heat


def _held_out_scores(runner: TrialRunner, design: Design, bags: np.ndarray) -> np.ndarray:
    """Of a linear model on the mean features, which a convex solver fits for every fold."""
    workspace = runner.workspace.of_some(bags)
    encoder = workspace.encoder(design)
    features = summaries(workspace, encoder, adapted_summary(workspace, encoder, bags), bags)
    objective = Objective.of(runner.task, runner.task.truth(runner.records, bags))
    return fit_linear(features, objective, workspace.folds.of_rows(bags)).scores
