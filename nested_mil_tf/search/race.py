"""Comparing backbones on a few hundred bags, so that only the promising ones see every photo."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.learners.linear import fit_linear
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.search.clock import Clock
from nested_mil_tf.search.steps import Step
from nested_mil_tf.trials.candidates import Candidate, best_of, described
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.scoring import adapted_summary, summaries
from nested_mil_tf.trials.search import Search
from tf_records.records import Records
from tf_records.splitting.folds import held_out_rows

_log = logging.getLogger(__name__)
_STANDARD_ERRORS_BEHIND = 2
_LEAST_PHOTOS = 2


def finalists(search: Search, clock: Clock, start: ModelConfig) -> Iterator[ModelConfig]:
    """The plan's entrants that did not clearly lose, best first, as far as the time goes."""
    plan = clock.plan
    bags = np.sort(shuffled_by_id(search.runner.records, search.bags, start.seed)[: plan.race_bags])
    done = [own.config for own in search.tried if not own.config.can_use_boxes]
    heats = [_heat(search, config, bags, number) for number, config in enumerate(done, 1)]
    ran: list[tuple[Candidate, Step]] = []
    for number, step in enumerate(plan.entrants, len(done) + 1):
        config = step.applied_to(start)
        ahead = [own.applied_to(start) for heat, own in ran if heat is best_of(heats)]
        # A heat is of use only with time for a final, and must leave the leader its own.
        finals = [*ahead, _thinner(config, search)[-1]]
        if clock.allows(config.label(), config, partial(_seconds, clock, config, bags, finals)):
            clock.load(config)
            heats.append(_heat(search, config, bags, number))
            ran.append((heats[-1], step))
    seconds = plan.final_seconds
    for heat, step in sorted(ran, key=lambda pair: -pair[0].figures["score"]):
        if best_of(heats).clearly_beats(heat, _STANDARD_ERRORS_BEHIND) or step.seconds > seconds:
            continue
        # Beside a backbone that another target needs anyway, one more must show its worth here.
        if clock.served and not heat.clearly_beats(best_of(heats[: len(done)] or [heat])):
            continue
        seconds -= step.seconds
        configs = _thinner(step.applied_to(start), search)
        for config in configs if heat is best_of(heats) else configs[:1]:
            name = f"{config.label()} on all cases"
            if clock.allows(name, config, partial(_seconds, clock, config, bags[:0], [config])):
                yield config
                break


def _thinner(config: ModelConfig, search: Search) -> list[ModelConfig]:
    """With all photos, and then with fewer and fewer of a view's, while a case keeps two."""
    counts = search.runner.records.counts
    most = int(np.percentile(counts[counts > 0], 90))
    least = 1 if (counts > 0).sum(axis=1).mean() >= _LEAST_PHOTOS else _LEAST_PHOTOS
    numbers = sorted({max(most * part // 4, least) for part in (0, 1, 2, 3)}, reverse=True)
    return [config, *(replace(config, photos_a_view=own) for own in numbers if own < most)]


def _seconds(
    clock: Clock, config: ModelConfig, bags: np.ndarray, finals: list[ModelConfig]
) -> float:
    """For a heat on `bags`, and then for the dearest of the `finals`."""
    heat = clock.costs.features(config, bags)
    return heat + max(map(clock.costs.features, finals)) + 2 * clock.candidate


def shuffled_by_id(records: Records, bags: np.ndarray, seed: int) -> np.ndarray:
    """Orders by a hash of the ids, so that after an append the first are mostly in the cache."""

    def place(bag: int) -> bytes:
        return hashlib.sha256(ascii((seed, records.entries[bag].id)).encode()).digest()

    return np.array(sorted(bags, key=place), int)


def _heat(search: Search, config: ModelConfig, bags: np.ndarray, number: int) -> Candidate:
    runner = search.runner
    compute = partial(_held_out_scores, runner, config, bags)
    scores = runner.remembered(f"{search.prefix}race{number}", compute)
    folds = runner.workspace.folds.of_rows(bags)
    rows = held_out_rows(folds) if folds else np.arange(len(bags))
    heat = Candidate(config.label(), runner.task, runner.records, bags[rows], scores[rows], [])
    if search.announce:
        figures = described(runner.task, heat.figures)
        _log.info("In the race on %d cases, %s: %s", len(bags), heat.label, figures)
    return heat


def _held_out_scores(runner: TrialRunner, config: ModelConfig, bags: np.ndarray) -> np.ndarray:
    """Of a linear model on the mean features, which a convex solver fits for every fold."""
    workspace = runner.workspace.of_some(bags)
    encoder = workspace.encoder(config)
    features = summaries(workspace, encoder, adapted_summary(workspace, encoder, bags), bags)
    objective = Objective.of(runner.task, runner.task.truth(runner.records, bags))
    return fit_linear(features, objective, workspace.folds.of_rows(bags)).scores
