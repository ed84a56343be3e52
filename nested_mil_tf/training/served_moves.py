"""How held-out scores would differ if they came from the members that are served."""

from dataclasses import replace

import numpy as np

from nested_mil_tf.learners.stack import BOTH
from nested_mil_tf.learners.sureness import move_to_served
from nested_mil_tf.trials.candidates import Part
from nested_mil_tf.trials.outcome import Chosen
from nested_mil_tf.trials.runner import TrialRunner

_CASES_TO_COMPARE_ON = 100


def with_served_moves(runner: TrialRunner, chosen: Chosen) -> Chosen:
    """Adds the members' part of `served_moves` to that of any stack."""
    held_out, parts = chosen.held_out, chosen.candidate.parts
    moves = np.zeros_like(held_out.scores)
    if chosen.served_moves is not None:
        moves += chosen.served_moves
    for at, part in enumerate(parts):
        weight = chosen.stack.mix.weights[BOTH, at] if chosen.stack else 1.0
        if weight and part.refit:
            moves += weight * part.weight * _member_moves(runner, part, held_out.bags)
    return replace(chosen, served_moves=moves)


def _member_moves(runner: TrialRunner, part: Part, bags: np.ndarray) -> np.ndarray:
    moves = np.zeros((len(bags), runner.task.outputs), np.float32)
    random = np.random.default_rng(0)
    for trial in part.trials:
        learnt, rows = trial.fold[0], np.isin(bags, trial.fold[1])
        if rows.any() and len(learnt):
            sample = np.sort(random.permutation(learnt)[:_CASES_TO_COMPARE_ON])
            # Trials of one design may share a network, so a scorer is used at once.
            by_fold = runner.scorer(trial)(sample)
            by_served = runner.scorer(part.served)(sample)
            moves[rows] = move_to_served(part.scores(bags[rows]), by_fold, by_served)
    return moves
