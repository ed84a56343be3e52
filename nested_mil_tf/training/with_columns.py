"""Stacking a recipe's choice for the photos with models of the cases' columns."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.learners.combining import error_cues_from
from nested_mil_tf.learners.objective import Objective
from nested_mil_tf.learners.stack import BOTH, COLUMNS_ALONE, Mix, Stack
from nested_mil_tf.learners.weighing import Weighed, weigh
from nested_mil_tf.tabular.encoder import ReadCells
from nested_mil_tf.training.column_experts import fit_experts
from nested_mil_tf.training.pseudo_labels import photos_should_teach, with_pseudo_labels
from nested_mil_tf.trials.outcome import Chosen, OnCandidate, Recipe, ScoredBags
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.scoring import cells_of, spread
from tf_records.splitting.folds import Fold, Folds

_log = logging.getLogger(__name__)
_MOST_BAGS = 20_000


def with_columns(runner: TrialRunner, for_photos: Recipe, seed: int) -> Recipe:
    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        train, validation = (bags[runner.records.counts[bags].any(axis=1)] for bags in split)
        chosen = for_photos((train, validation), prefix, on_usable)
        if photos_should_teach(runner, chosen):
            return with_pseudo_labels(runner, chosen)
        if on_usable:
            _log.info("Fitting models of the columns, to stack with that of the photos.")
        return _stacked(runner, chosen, split, seed)

    return recipe


def _stacked(runner: TrialRunner, chosen: Chosen, split: Fold, seed: int) -> Chosen:
    # The stack weighs the members anew, and takes each one's scores to hold the prior once.
    parts = [replace(part, weight=1.0) for part in chosen.candidate.parts]
    records, photos = runner.records, replace(chosen.candidate, parts=parts)
    bags = _limited(np.concatenate(split), photos.held_out, seed)
    objective = Objective.of(runner.task, runner.task.truth(records, bags))
    fitted = fit_experts(runner, photos, bags, objective, seed)
    scored = fitted.is_scored
    judged = scored & np.isin(bags, photos.held_out)
    members = [spread(part.scores(bags[judged]), judged) for part in photos.parts]
    all_scores = np.stack([*members, *fitted.held_out_scores])
    prior = objective.prior().astype(np.float32)
    both, photos_alone, columns_alone, without_photos = _weighings(
        all_scores, len(members), bags, judged, scored, objective, runner.workspace.folds
    )

    cells = fitted.experts.encoder.read(cells_of(records, bags))
    blank = cells.blank.numpy()
    losses = np.maximum([both.loss, photos_alone.loss, columns_alone.loss], max(both.loss, 1e-6))
    kinds = (both, photos_alone, without_photos)
    weights, offsets = np.stack([k.weights for k in kinds]), np.stack([k.offsets for k in kinds])
    blank_losses = np.zeros((3, blank.shape[1]), np.float32)
    mix = Mix(weights, prior, losses.astype(np.float32), blank_losses, offsets)
    stack = Stack(fitted.experts, mix)
    scores = np.tile(prior, (len(bags), 1))
    scores[scored] = without_photos.scores
    scores[judged] = both.scores
    _measure_blanks(stack, cells, fitted.summary, scores, objective)

    has_photos = records.counts[bags].any(axis=1)
    scores[judged & blank.all(axis=1)] = photos_alone.scores[blank[judged].all(axis=1)]
    # Bags without photos are evidence in the same proportion as the others.
    are_all_judged = judged[has_photos & scored].all()
    kept = judged | (scored & ~has_photos & (are_all_judged | np.isin(bags, split[1])))
    factor = mix(list(all_scores), has_photos, blank)[1].numpy()
    held_out = ScoredBags(
        bags[kept], scores[kept], error_cues_from(records.counts[bags[kept]], factor[kept])
    )
    rows = [
        replace(photos, label=label, held_out=bags[judged], scores=own.scores).row()
        for label, own in (("photos and columns, stacked", both), ("columns alone", columns_alone))
    ]
    as_served = [*members, *np.add(fitted.held_out_scores, fitted.served_moves)]
    moves = (mix(as_served, has_photos, blank)[0].numpy() - scores)[kept]
    return Chosen(photos, [*rows, *chosen.leaderboard], stack, held_out, bags, served_moves=moves)


class _Weighings(NamedTuple):
    """The first three are of the bags that the members held out, the last of all scored bags."""

    both: Weighed
    photos_alone: Weighed
    columns_alone: Weighed
    without_photos: Weighed


def _weighings(
    all_scores: np.ndarray,
    members: int,
    bags: np.ndarray,
    judged: np.ndarray,
    scored: np.ndarray,
    objective: Objective,
    folds: Folds,
) -> _Weighings:
    """Weighs the scores [experts, bags, outputs], of which the first `members` are the photos'."""

    def among(is_known: np.ndarray) -> _Weighings:
        prior = objective.of_rows(is_known).prior().astype(np.float32)

        def weighed(used: range, marks: np.ndarray) -> Weighed:
            rows = marks & is_known
            its_objective, its_folds = objective.of_rows(rows), folds.of_held_out(bags[rows])
            return weigh(all_scores[:, rows], list(used), prior, its_objective, its_folds)

        of_columns = range(members, members + 2)
        photos_alone, columns_alone = weighed(range(members), judged), weighed(of_columns, judged)
        # Never worse than the better alone: weights that don't carry over to other cases lose here.
        options = (weighed(range(len(all_scores)), judged), photos_alone, columns_alone)
        best = min(options, key=lambda option: option.loss)
        both = best._replace(scores=best.scores.copy())
        return _Weighings(both, photos_alone, columns_alone, weighed(of_columns, scored))

    final, periods = among(np.ones(len(bags), bool)), folds.numbers[bags]
    if not folds.is_forward:
        return final
    # The prior and the choice among the options must not know of later periods either.
    for period in np.unique(periods[scored])[:-1]:
        then = among(periods <= period)
        for now, earlier, rows in zip(final, then, (judged, judged, judged, scored), strict=True):
            is_in_period = periods[rows] == period
            now.scores[is_in_period] = earlier.scores[is_in_period[periods[rows] <= period]]
    return final


def _limited(bags: np.ndarray, first: np.ndarray, seed: int) -> np.ndarray:
    """In order. Past the limit, some at random, with room for those that come `first`."""
    shuffled = np.random.default_rng(seed).permutation(bags)
    preferred = shuffled[np.isin(shuffled, first)][: _MOST_BAGS // 2]
    others = shuffled[~np.isin(shuffled, preferred)][: _MOST_BAGS - len(preferred)]
    return np.sort(np.concatenate([preferred, others]))


def _measure_blanks(
    stack: Stack,
    cells: ReadCells,
    summary: np.ndarray | None,
    scores: np.ndarray,
    objective: Objective,
) -> None:
    """Fills in the mix's `blank_losses`, from how far blanking a column moves the scores.

    The experts have trained on these bags, so a move is tried in both directions: that keeps its
    size, and drops what it knows of the answer.
    """
    members = [scores] * (stack.mix.weights.shape[1] - stack.experts.count)

    def stacked(own: ReadCells) -> dict[int, np.ndarray]:
        seen = stack.experts.see(own)
        seen = seen._replace(blank=tf.zeros_like(seen.blank))
        return {
            kind: stack(members, summary, np.full(len(scores), kind == BOTH), seen)[0].numpy()
            for kind in (BOTH, COLUMNS_ALONE)
        }

    as_given, loss = stacked(cells), objective.judged(scores)
    for column, marks in enumerate(np.eye(len(cells.numbers), dtype=bool)):
        blanked = stacked(stack.experts.encoder.blanked(cells, marks))
        for kind, without in blanked.items():
            move = without - as_given[kind]
            moved = (objective.judged(scores + move) + objective.judged(scores - move)) / 2
            stack.mix.blank_losses[kind, column] = max(moved - loss, 0)
