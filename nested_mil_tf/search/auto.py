"""The recipe `auto`: tries what there is time for, keeps what clearly helps, and blends it."""

import logging
from dataclasses import asdict, replace
from functools import partial
from itertools import chain

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.clock import Clock
from nested_mil_tf.search.costs import Costs, features_of, photo_work
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.search.plan import Plan, read_plan
from nested_mil_tf.search.planner import new_plan
from nested_mil_tf.search.race import finalists
from nested_mil_tf.search.steps import Step
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.candidates import Candidate, best_of
from nested_mil_tf.trials.outcome import Chosen, OnCandidate, Recipe
from nested_mil_tf.trials.privileged import first_config, with_slack
from nested_mil_tf.trials.runner import TrialRunner
from nested_mil_tf.trials.search import Search, search_folds
from tf_records import storage
from tf_records.splitting.folds import Fold

_log = logging.getLogger(__name__)
_MOST_MEMBERS = 3
_SOLVED_LOSS = 0.03
_SOLVED_BAGS = 100


class Auto:
    """One target's search. It reads the plan at `plan_path`, or makes one and writes it there."""

    def __init__(
        self,
        assignment: Assignment,
        config: ModelConfig,
        options: TrainOptions,
        workspace: Workspace,
        plan_path: str,
        other: OtherWork,
    ) -> None:
        self._options, self._path, self._other = options, plan_path, other
        self._costs = Costs(workspace)
        if not storage.exists(plan_path):
            plan = new_plan(assignment, config, options, self._costs, other)
            storage.write_json(plan_path, asdict(plan))
        self._plan = read_plan(plan_path, config)
        self.first_config = self._plan.encoders[0].applied_to(config)
        self.ends_at = other.began + 60 * self._plan.minutes - self._plan.seconds_spent

    def recipe(self, runner: TrialRunner, config: ModelConfig) -> Recipe:
        clock = Clock(self._plan, self._path, runner, self._costs, self._other)
        return auto_recipe(runner, config, self._options, clock)


def auto_recipe(
    runner: TrialRunner, asked: ModelConfig, options: TrainOptions, clock: Clock
) -> Recipe:
    # Trials run to their last epoch: stopping by the held-out bags would flatter their scores.
    start, plan = replace(first_config(asked, options), keep_best=False), clock.plan

    def recipe(split: Fold, prefix: str, on_usable: OnCandidate | None) -> Chosen:
        folds = search_folds(runner.records, split, plan.folds, asked.seed)
        search = Search(runner, prefix, folds, on_usable is not None, split=split)
        best = _best_encoder(search, clock, start, on_usable)
        # The variations were chosen for the first design, with regions or without.
        if not _is_solved(best) and bool(best.config.square_side) == bool(start.square_side):
            best = _varied(search, best, clock)
        best = with_slack(search, best, asked, options, _lambdas(best, clock, options))
        if not _is_solved(best):
            best = _with_fine_tuning(search, _blended(search, best, clock), start, clock)
        count = plan.evidence_folds * (plan.folds == 1)
        if count > 1 and _has_time(clock, "folds for the promise", best, count):
            best = search.cross_fitted(best, search_folds(runner.records, split, count, asked.seed))
        if plan.refit:
            best = search.refitted(best)
        if on_usable and (left_out := clock.left_out()):
            _log.info("A larger --time_budget would also try: %s.", "; ".join(left_out))
        clock.choose_evaluation(best.config)
        return Chosen(best, search.leaderboard(best))

    return recipe


def _has_time(clock: Clock, step: str, best: Candidate, candidates: float) -> bool:
    return clock.allows(step, best.config, lambda: candidates * clock.candidate)


def _lambdas(best: Candidate, clock: Clock, options: TrainOptions) -> tuple[float, ...]:
    """The first also needs a trial without privileged data. It stays if the user asked for it."""
    is_asked = best.config.privileged == "none" and bool(
        options.privileged or options.privileged_method or options.slack_lambda is not None
    )
    return tuple(
        value
        for at, value in enumerate(clock.plan.lambdas)
        if (is_asked and not at) or _has_time(clock, f"the slack loss at {value:g}", best, at + 2)
    )


def _is_solved(candidate: Candidate) -> bool:
    """Nothing further could show itself better: no bags to judge by, or no errors to mend."""
    count = len(candidate.held_out)
    return not count or (count >= _SOLVED_BAGS and candidate.bag_losses.mean() < _SOLVED_LOSS)


def _best_encoder(
    search: Search, clock: Clock, start: ModelConfig, on_usable: OnCandidate | None
) -> Candidate:
    first, *others = (step.applied_to(start) for step in clock.plan.encoders)
    if len(search.folds) > 1 and not first.is_solved:
        search.pilot(first)
        more = len(search.folds) - 1
        search.first_fold_only = not clock.allows("folds", first, lambda: more * clock.candidate)

    def seconds(config: ModelConfig) -> float:
        # Regions make a trial slower too, by no more than they slow the backbone.
        slower = max(photo_work(config) / photo_work(first), 1) if config.can_use_boxes else 1
        return clock.costs.features(config) + slower * clock.candidate

    affordable = (own for own in others if clock.allows(own.label(), own, partial(seconds, own)))
    racing = finalists(search, clock, start) if clock.plan.entrants else ()
    for config in chain([first], affordable, racing):
        clock.load(config)
        candidate = search.attempt(config.label(), config)
        if on_usable:
            on_usable(candidate)
        # The first encoder is only the cheapest, so a second always gets its turn.
        if _is_solved(candidate) and (len(search.tried) > 1 or clock.served):
            break
    best = best_of(search.tried)
    # Another backbone would slow every answer, so it must be clearly better.
    shared = [own for own in search.tried if features_of(own.config) in clock.served]
    return best_of(shared) if shared and not best.clearly_beats(best_of(shared), 2) else best


def _varied(search: Search, best: Candidate, clock: Clock) -> Candidate:
    base = best.label
    kept: list[Step] = []
    for step in clock.plan.variations:
        if not _has_time(clock, step.label, best, 2):
            continue
        # The label leaves out a step that this one undoes.
        steps = [*(own for own in kept if own.changes.keys() - step.changes.keys()), step]
        label = ", ".join([base, *(own.label for own in steps)])
        candidate = search.attempt(label, step.applied_to(best.config))
        if candidate.clearly_beats(best):
            best, kept = candidate, steps
    return best


def _blended(search: Search, best: Candidate, clock: Clock) -> Candidate:
    """Adds the best partner while that pays: clearly, if it would add a backbone to serve."""
    others = [c for c in search.tried if c is not best and _same_privileged(c, best)]
    while others and len(best.parts) < _MOST_MEMBERS:
        blends = [best.blended_with(other) for other in others]
        blend = best_of(blends)
        partner = others.pop(blends.index(blend))
        if not _is_servable(blend, clock.plan):
            continue
        is_free = features_of(partner.config) in {
            *clock.served,
            *(features_of(p.config) for p in best.parts),
        }
        if not blend.clearly_beats(best, standard_errors=0 if is_free else 1):
            break
        best = blend
    return best


def _is_servable(candidate: Candidate, plan: Plan) -> bool:
    work = {features_of(part.config): photo_work(part.config) for part in candidate.parts}
    return plan.most_photo_work is None or sum(work.values()) <= plan.most_photo_work


def _same_privileged(one: Candidate, other: Candidate) -> bool:
    """A blend of methods could be credited to neither."""
    a, b = one.config, other.config
    if "boxes" in (a.privileged, b.privileged) and not (a.can_use_boxes and b.can_use_boxes):
        return True
    return (a.privileged, a.privileged_method) == (b.privileged, b.privileged_method)


def _with_fine_tuning(
    search: Search, best: Candidate, start: ModelConfig, clock: Clock
) -> Candidate:
    """Fine-tuning is tried on one fold, so it must win by more, and is then judged on that fold."""
    plan = clock.plan
    if plan.fine_tuning is None:
        return best
    config = plan.fine_tuning.applied_to(start)
    if not clock.allows("fine-tuning", best.config, partial(clock.costs.fine_tuning, config)):
        return best
    tuned = search.attempt(config.label(), config, first_fold_only=True)
    frozen = best.on(tuned.held_out)
    challenger = best_of([c for c in (tuned, frozen.blended_with(tuned)) if _is_servable(c, plan)])
    return challenger if challenger.clearly_beats(frozen, standard_errors=2) else best
