"""Scoring held-out cases again in float32, after a search on int8 features.

The model answers in float32, so its promise must rest on such scores.
"""

import logging
from dataclasses import replace

import numpy as np

from nested_mil_tf.encoders.quantised import in_int8, unquantised
from nested_mil_tf.search.costs import MOST_RESCORED_PHOTOS
from nested_mil_tf.search.race import shuffled_by_id
from nested_mil_tf.trials.candidates import Part
from nested_mil_tf.trials.outcome import Chosen
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from nested_mil_tf.trials.scoring import scores_of

_log = logging.getLogger(__name__)
_FEWEST_CASES = 500


def in_served_precision(runner: TrialRunner, chosen: Chosen, folder: str) -> Chosen:
    """Returns the choice with its held-out scores in float32, and marks those that are left."""
    held_out, parts = chosen.held_out, chosen.candidate.parts
    if not len(held_out.bags) or not any(in_int8(part.config) for part in parts):
        return chosen
    records = runner.records
    has_photos = records.counts[held_out.bags].any(axis=1)
    order = shuffled_by_id(records, held_out.bags[records.fair(held_out.bags)], seed=0)
    fitting = np.sum(np.cumsum(records.counts[order].sum(axis=1)) <= MOST_RESCORED_PHOTOS)
    left = np.sort(order[max(fitting, _FEWEST_CASES) :])
    is_rescored = has_photos & np.isin(held_out.bags, order) & ~np.isin(held_out.bags, left)
    bags, scores = held_out.bags[is_rescored], held_out.scores.copy()
    if not len(bags):
        return chosen
    _log.info("Scoring %d held-out cases again in float32, in which the model answers.", len(bags))

    exact = replace(
        chosen, candidate=replace(chosen.candidate, parts=list(map(_in_float32, parts)))
    )
    exact_runner = TrialRunner(runner.workspace.of_some(bags), folder)
    scores[is_rescored] += scores_of(exact_runner, exact, bags, by_folds=True)[0]
    scores[is_rescored] -= scores_of(runner, chosen, bags, by_folds=True)[0]
    return replace(chosen, stacked=held_out._replace(scores=scores), scored_in_int8=left)


def _in_float32(part: Part) -> Part:
    def exact(trial: TrialResult) -> TrialResult:
        return replace(trial, blueprint=replace(trial.blueprint, config=unquantised(trial.config)))

    if not in_int8(part.config):
        return part
    return replace(
        part, trials=list(map(exact, part.trials)), refit=part.refit and exact(part.refit)
    )
