"""The recipe `auto`: follows a plan of trials, keeps what clearly helps, and blends the best."""

import logging
from dataclasses import replace
from itertools import chain

from nested_mil_tf.design import Design
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.candidates import Candidate, best_of
from nested_mil_tf.search.outcome import Chosen, OnCandidate, Recipe
from nested_mil_tf.search.plan import Plan
from nested_mil_tf.search.privileged import first_design, with_slack
from nested_mil_tf.search.race import finalists
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.search import Search, search_folds
from nested_mil_tf.search.steps import Step
from nested_mil_tf.training.costs import photo_work
from tf_records.folds import Fold

_log = logging.getLogger(__name__)
_MOST_MEMBERS = 3
_SOLVED_LOSS = 0.03
_SOLVED_BAGS = 100


def auto_recipe(runner: TrialRunner, asked: Design, options: TrainOptions, plan: Plan) -> Recipe:
    # Trials run to their last epoch: stopping by the held-out bags would flatter their scores.
    start = replace(first_design(asked, options), keep_best=False)
    _log.info("The plan: %s", plan.summary())
    if plan.beyond_budget:
        _log.info("A larger --time_budget would also try: %s.", "; ".join(plan.beyond_budget))

    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        search = Search(
            runner,
            prefix,
            search_folds(runner.records, split, plan.folds, asked.seed),
            on_usable is not None,
        )
        best = _best_encoder(search, plan, start, on_usable)
        # The variations were chosen for the first design, with regions or without.
        if not _is_solved(best) and bool(best.design.cell_side) == bool(start.cell_side):
            best = _varied(search, best, plan.variations)
        best = with_slack(search, best, asked, options, tuple(plan.lambdas))
        if not _is_solved(best):
            best = _with_fine_tuning(search, _blended(search, best, plan), start, plan)
        evidence = search_folds(runner.records, split, plan.evidence_folds, asked.seed)
        best = search.cross_fitted(best, evidence)
        if plan.refit:
            best = search.refitted(best)
        return Chosen(best, search.leaderboard(best))

    return recipe


def _is_solved(candidate: Candidate) -> bool:
    """Nothing further could show itself better: no bags to judge by, or no errors to mend."""
    count = len(candidate.held_out)
    return not count or (count >= _SOLVED_BAGS and candidate.bag_losses.mean() < _SOLVED_LOSS)


def _best_encoder(
    search: Search, plan: Plan, start: Design, on_usable: OnCandidate | None
) -> Candidate:
    def attempt(step: Step) -> Candidate:
        design = step.applied_to(start)
        candidate = search.attempt(design.label(), design)
        if on_usable:
            on_usable(candidate)
        return candidate

    racing = finalists(search, plan, start) if plan.entrants else ()
    for step in chain(plan.encoders, racing):
        # The first encoder is only the cheapest, so a second always gets its turn.
        if _is_solved(attempt(step)) and len(search.tried) > 1:
            break
    return best_of(search.tried)


def _varied(search: Search, best: Candidate, variations: list[Step]) -> Candidate:
    base = best.label
    kept: list[Step] = []
    for step in variations:
        # The label leaves out a step that this one undoes.
        steps = [*(own for own in kept if own.changes.keys() - step.changes.keys()), step]
        label = ", ".join([base, *(own.label for own in steps)])
        candidate = search.attempt(label, step.applied_to(best.design))
        if candidate.clearly_beats(best):
            best, kept = candidate, steps
    return best


def _blended(search: Search, best: Candidate, plan: Plan) -> Candidate:
    """Adds the best partner while that pays: clearly, if it would add a backbone to serve."""
    others = [c for c in search.tried if c is not best and _same_privileged(c, best)]
    while others and len(best.parts) < _MOST_MEMBERS:
        blends = [best.blended_with(other) for other in others]
        blend = best_of(blends)
        partner = others.pop(blends.index(blend))
        if not _is_servable(blend, plan):
            continue
        is_free = _features_of(partner.design) in [_features_of(p.design) for p in best.parts]
        if not blend.clearly_beats(best, standard_errors=0 if is_free else 1):
            break
        best = blend
    return best


def _features_of(design: Design) -> tuple:
    """Equal for designs that share one pass of a backbone."""
    if design.fine_tune:
        return (repr(design),)
    return design.backbone, design.image_size, design.region_choice, design.cell_side


def _is_servable(candidate: Candidate, plan: Plan) -> bool:
    work = {_features_of(part.design): photo_work(part.design) for part in candidate.parts}
    return plan.most_photo_work is None or sum(work.values()) <= plan.most_photo_work


def _same_privileged(one: Candidate, other: Candidate) -> bool:
    """A blend of methods could be credited to neither."""
    a, b = one.design, other.design
    if "boxes" in (a.privileged, b.privileged) and not (a.can_use_boxes and b.can_use_boxes):
        return True
    return (a.privileged, a.privileged_method) == (b.privileged, b.privileged_method)


def _with_fine_tuning(search: Search, best: Candidate, start: Design, plan: Plan) -> Candidate:
    """Fine-tuning is tried on one fold, so it must win by more, and is then judged on that fold."""
    if plan.fine_tuning is None:
        return best
    design = plan.fine_tuning.applied_to(start)
    tuned = search.attempt(design.label(), design, first_fold_only=True)
    frozen = best.on(tuned.held_out)
    challenger = best_of([c for c in (tuned, frozen.blended_with(tuned)) if _is_servable(c, plan)])
    return challenger if challenger.clearly_beats(frozen, standard_errors=2) else best
