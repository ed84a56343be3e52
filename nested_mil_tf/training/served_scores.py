"""Bringing out-of-fold scores nearer to those that the served model will give.

That model learns from more cases than a fold's, so it is surer. And it answers in float32, even if
the search ran on int8 features.
"""

import hashlib
import logging
from dataclasses import replace

import numpy as np

from nested_mil_tf.calibration.float32_moves import estimated_moves, moves_matter, sample_size
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores, move_to_served
from nested_mil_tf.encoders.quantised import float32_config, in_int8
from nested_mil_tf.learners.stack import BOTH
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.trials.candidates import CandidateMember
from nested_mil_tf.trials.runner import TrialResult, TrialRunner
from tf_records.records import Records

_log = logging.getLogger(__name__)

# Not the run's seed, so that runs of any seed choose the same cases, and share cached features.
_SHUFFLE_SEED = 0
_CASES_TO_COMPARE_ON = 100
# Where float32 moves the scores much, so many photos are scored again, or so many cases if more.
_MOST_RESCORED_PHOTOS = 5000
_FEWEST_RESCORED_CASES = 500


def with_served_moves(runner: TrialRunner, ensemble: Ensemble) -> Ensemble:
    """Returns the ensemble with its `served_moves` complete.

    Those are what to add to the out-of-fold scores to make them as sure as the served model's. A
    stack has already set the part that is due to the column models. This adds the members' part.
    """
    moves = np.zeros_like(ensemble.out_of_fold.scores)
    if ensemble.served_moves is not None:
        moves += ensemble.served_moves
    for position, member in enumerate(ensemble.members):
        stack_weight = ensemble.stack.mix.weights[BOTH, position] if ensemble.stack else 1.0
        if stack_weight and member.refit:
            member_moves = _member_moves(runner, member, ensemble.out_of_fold.bags)
            moves += stack_weight * member.weight * member_moves
    return replace(ensemble, served_moves=moves)


def _member_moves(runner: TrialRunner, member: CandidateMember, bags: np.ndarray) -> np.ndarray:
    """Returns what makes the member's scores of `bags` as sure as its served network's."""
    moves = np.zeros((len(bags), runner.task.outputs), np.float32)
    random = np.random.default_rng(0)
    for trial in member.trials:
        is_held_out = np.isin(bags, trial.held_out)
        if is_held_out.any() and len(trial.train):
            sample = np.sort(random.permutation(trial.train)[:_CASES_TO_COMPARE_ON])
            # Trials of one config may share a network, whose weights the next `scorer` replaces. So
            # each scorer is used before the next is made.
            by_fold = runner.scorer(trial)(sample)
            by_served = runner.scorer(member.served)(sample)
            scores = trial.out_of_fold.scores_of(bags[is_held_out])
            moves[is_held_out] = move_to_served(scores, by_fold, by_served)
    return moves


def rescore_in_float32(runner: TrialRunner, ensemble: Ensemble) -> Ensemble:
    """Returns the ensemble with out-of-fold scores in float32, if it was trained on int8 features.

    The model answers in float32, so its promise must rest on such scores. A small sample is scored
    again. If that moves little, the other cases' moves are estimated from it. Otherwise many are
    scored again, and any that are left are listed in `scored_in_int8`.
    """
    if not any(in_int8(member.config) for member in ensemble.members):
        return ensemble
    records = runner.records
    bags = ensemble.out_of_fold.bags
    scores = ensemble.out_of_fold.scores
    has_instances = records.counts[bags].any(axis=1)
    fair_bags = _shuffled_by_id(records, bags[has_instances & records.is_fair_sample(bags)])
    if not len(fair_bags):
        return ensemble

    moves = np.zeros_like(scores)
    rows = bags.searchsorted(np.sort(fair_bags[: sample_size(len(fair_bags))]))
    measured = _float32_moves(runner, ensemble, bags[rows])
    count = len(fair_bags)
    truth = runner.task.truth(records, bags[has_instances])
    if moves_matter(
        lambda some: runner.task.bag_losses(some, truth), scores[has_instances], measured
    ):
        photos_so_far = np.cumsum(records.counts[fair_bags].sum(axis=1))
        count = max(int(np.sum(photos_so_far <= _MOST_RESCORED_PHOTOS)), _FEWEST_RESCORED_CASES)
        rows = bags.searchsorted(np.sort(fair_bags[:count]))
        _log.info("Scoring %d held-out cases again in float32, in which it answers.", len(rows))
        measured = _float32_moves(runner, ensemble, bags[rows])
    else:
        moves[has_instances] = estimated_moves(scores[has_instances], scores[rows], measured)
    moves[rows] = measured
    return replace(
        ensemble,
        out_of_fold=OutOfFoldScores(bags, scores + moves),
        float32_moves=moves,
        scored_in_int8=np.sort(fair_bags[count:]),
    )


def _float32_moves(runner: TrialRunner, ensemble: Ensemble, bags: np.ndarray) -> np.ndarray:
    """Returns how float32 features change the scores of bags by the folds that held them out.

    The column models trained on these bags, so neither score is out of fold. Only their difference
    may be added to scores that are.
    """
    exact_members = [_in_float32(member) for member in ensemble.members]
    exact = replace(ensemble, candidate=replace(ensemble.candidate, members=exact_members))
    exact_runner = runner.with_workspace(runner.workspace.with_bags(bags))
    exact_scores, _ = exact.score(exact_runner, bags, by_folds=True)
    int8_scores, _ = ensemble.score(runner, bags, by_folds=True)
    return exact_scores - int8_scores


def _in_float32(member: CandidateMember) -> CandidateMember:
    """Returns the member with the same weights, on features from the float32 backbone."""
    if not in_int8(member.config):
        return member

    def unquantised_trial(trial: TrialResult) -> TrialResult:
        return replace(trial, spec=replace(trial.spec, config=float32_config(trial.config)))

    trials = [unquantised_trial(trial) for trial in member.trials]
    refit = unquantised_trial(member.refit) if member.refit else None
    return replace(member, trials=trials, refit=refit)


def _shuffled_by_id(records: Records, bags: np.ndarray) -> np.ndarray:
    """Returns the bags in a random order that depends only on their ids.

    After an append, the first ones are then mostly the same cases, whose features are cached.
    """

    def hash_of(bag: int) -> bytes:
        return hashlib.sha256(ascii((_SHUFFLE_SEED, records.entries[bag].id)).encode()).digest()

    return np.array(sorted(bags, key=hash_of), int)
