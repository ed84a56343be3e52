"""The recipe `auto`: takes the plan's steps while there is time, and keeps what clearly helps.

`_AutoSearch.run` has the steps in their order.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.quantised import training_precision
from nested_mil_tf.learners import greedy_trees
from nested_mil_tf.methods.base import LearningProblem
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.deadline import Deadline, OtherWork
from nested_mil_tf.search.following import plan_file
from nested_mil_tf.search.plan import Plan, Step, StepKind, new_plan, read_plan, write_plan
from nested_mil_tf.search.timings import Timings, backbone_pass, gigaflops_a_photo
from nested_mil_tf.tabular.sentence_encoder import SIGLIP_ENCODER, SMALL_ENCODER
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.candidates import Candidate, best_of
from nested_mil_tf.trials.privileged import first_config, try_slack_stream
from nested_mil_tf.trials.search import Recipe, Search
from nested_mil_tf.trials.sentences import SentenceReading
from tf_records import storage

_log = logging.getLogger(__name__)

_MOST_MEMBERS = 3
# A candidate with so low a loss on so many held-out cases leaves nothing to gain.
_UNBEATABLE_LOSS = 0.03
_LEAST_CASES_TO_BE_UNBEATABLE = 100
# Work after the search is estimated in multiples of the slowest candidate's time: so many for this
# target's column models and review checks, and so many for each later target.
_CANDIDATES_TO_FINISH = 3
_CANDIDATES_A_TARGET = 8
# A variation is allowed this multiple, since it may be slower than any candidate so far.
_CANDIDATES_A_VARIATION = 2


class Auto:
    """One target's plan and deadline. It decides whether each step has time, and records that."""

    def __init__(
        self,
        problem: LearningProblem,
        config: ModelConfig,
        options: TrainOptions,
        workspace: Workspace,
        plan_path: str,
        other: OtherWork,
        sentences: SentenceReading | None,
    ) -> None:
        """Goes on with the plan at `plan_path`, or else repeats that of --plan, or makes one."""
        self.options = options
        self.other = other
        self.sentences = sentences
        self.timings = Timings(workspace, other)
        self._plan_path = plan_path
        start = first_config(config, options)
        target_name = problem.records.schema.target.name
        if storage.exists(plan_path):
            self.plan = read_plan(plan_path, start)
            other.stopwatch.add(self.plan.seconds_spent)
        elif options.plan and (repeated_path := plan_file(options.plan, target_name)):
            self.plan = read_plan(repeated_path, start)
            self.plan.minutes = options.time_budget or self.plan.minutes
        else:
            self.plan = new_plan(problem, config, options, self.timings, other)
        self._save_plan()
        self.deadline = Deadline(self.plan.minutes, other.stopwatch)
        self.first_config = self.plan.first_encoder.applied_to(config)
        """The config of the first candidate, whose features will be computed in any case."""
        self.timings.load(self.first_config)

    @property
    def folds(self) -> int:
        """Returns how many folds to search on. 1 stands for the validation split."""
        return self.plan.folds

    @property
    def evidence_folds(self) -> int:
        """Returns how many folds score the winner of a search on the validation split."""
        return self.plan.evidence_folds

    @property
    def ends_at(self) -> float:
        """Returns when the budget ends, by `time.monotonic`."""
        return self.deadline.moment

    def recipe(self, config: ModelConfig) -> Recipe:
        """Returns the recipe that searches from `config`."""
        return lambda search: _AutoSearch(self, search, config).run()

    def has_time(
        self, step: Step, search: Search, served: ModelConfig, estimate: Callable[[], float]
    ) -> bool:
        """Whether a step fits before the deadline, with the work that must follow the search.

        `estimate` gives the step's seconds, and `served` is the config that the model may have
        afterwards. A step that was decided before keeps its decision, and nothing is timed.
        """
        if step.has_time is None:
            self.plan.candidate_seconds = max(
                self.plan.candidate_seconds, search.runner.slowest_config_seconds
            )
            # These backbones are loaded already, so timing them improves the estimate cheaply.
            for config in [self.first_config, *(tried.config for tried in search.tried)]:
                self.timings.time(config)
            seconds = estimate()
            seconds_over = seconds + self._seconds_to_finish(served) - self.deadline.seconds_left
            if step.kind == "spare_encoder":
                seconds_over = max(seconds_over, seconds - self.deadline.seconds_to_spare)
            step.has_time = self.timings.broadcast_from_chief(seconds_over) <= 0
            self._save_plan()
        return step.has_time

    def seconds_for(self, candidates: float) -> float:
        """Returns the seconds to train so many candidates, not counting their features.

        It includes training them again for each fold of a cross-validation.
        """
        return candidates * self.plan.candidate_seconds * (1 + self.other.repeats)

    def _seconds_to_finish(self, served: ModelConfig) -> float:
        """Returns the time that the command needs after the search, for a model of `served`."""
        candidates = _CANDIDATES_TO_FINISH + _CANDIDATES_A_TARGET * self.other.later_targets
        scoring = self.timings.rescoring(served) + self.timings.evaluation(served)
        if self.sentences and self.other.evaluates:
            scoring += self.timings.texts(self.sentences.evaluation_gigaflops())
        trees = self.timings.greedy_trees() if self.plan.takes("greedy_trees") else 0.0
        return self.seconds_for(candidates) + scoring + trees

    def _save_plan(self) -> None:
        self.plan.seconds_spent = self.other.stopwatch.seconds
        write_plan(self._plan_path, self.plan)


class _AutoSearch:
    """One pass through the plan's steps, on the cases of one `Search`."""

    def __init__(self, auto: Auto, search: Search, asked: ModelConfig) -> None:
        self._auto = auto
        self._plan = auto.plan
        self._search = search
        self._asked = asked
        # Trials run to their last epoch: stopping by the held-out cases would flatter their scores.
        self._start = replace(first_config(asked, auto.options), keep_best=False)
        self._served_passes = {backbone_pass(config) for config in auto.other.served}

    def run(self) -> Candidate:
        """Returns the candidate that becomes the model."""
        self._choose_folds()
        best = self._try_encoders()
        best = self._try_variations(best)
        best = self._try_slack(best)
        if not _is_unbeatable(best):
            best = self._blend(best)
            best = self._try_fine_tuning(best)
        best = self._score_out_of_fold(best)
        if self._plan.refit:
            best = self._search.refitted(best)
        self._say_what_was_left_out()
        self._choose_evaluation_precision(best)
        return best

    def _has_time(self, step: Step, served: ModelConfig, candidates: float) -> bool:
        """Whether there is time for a step that takes as long as so many candidates."""
        estimate = partial(self._auto.seconds_for, candidates)
        return self._auto.has_time(step, self._search, served, estimate)

    def _choose_folds(self) -> None:
        """Restricts the search to its first fold if there is no time for the others.

        It trains one fold to find out. A linear probe solves all folds at once, and needs no test.
        """
        first = self._plan.first_encoder.applied_to(self._start)
        other_folds = len(self._search.folds) - 1
        if other_folds and not first.is_linear_probe:
            for step in self._plan.steps_of("all_folds"):
                self._search.pilot(first)
                self._search.first_fold_only = not self._has_time(step, first, other_folds)

    def _try_encoders(self) -> Candidate:
        """Tries each backbone, size or choice of regions that has time, and returns the best.

        The first one is saved at once, as a model to use while the search goes on.
        """
        for step in self._plan.steps_of("encoder", "spare_encoder"):
            config = step.applied_to(self._start)
            estimate = partial(self._seconds_for_encoder, config)
            is_first = step is self._plan.first_encoder
            if is_first or self._auto.has_time(step, self._search, config, estimate):
                self._auto.timings.load(config)
                candidate = self._search.attempt(config.label(), config)
                self._search.publish(candidate)
                if is_first:
                    self._read_sentences(config)
                    self._plan_greedy_trees(config)
                if _is_unbeatable(candidate):
                    break
        tried = self._search.tried
        best = best_of(tried)
        # A backbone that no earlier target needs would slow every answer, so it must win by more.
        shared = [one for one in tried if backbone_pass(one.config) in self._served_passes]
        if shared and not best.clearly_beats(best_of(shared), standard_errors=2):
            return best_of(shared)
        return best

    def _read_sentences(self, served: ModelConfig) -> None:
        """Embeds any free text, if there is time. It is likelier to help than another backbone."""
        reading = self._auto.sentences
        if reading is None or reading.is_asked_for:
            return
        sources: dict[StepKind, str] = {"sentences": SMALL_ENCODER}
        if reading.suits_siglip(served):
            sources["siglip_sentences"] = SIGLIP_ENCODER
        for step in self._plan.steps_of(*sources):
            source = sources[step.kind]
            estimate = partial(self._seconds_for_sentences, reading, source)
            if self._auto.has_time(step, self._search, served, estimate):
                with self._auto.other.stopwatch.paused():  # A download is not counted.
                    reading.load(source)
                reading.read_texts()
                return

    def _seconds_for_sentences(self, reading: SentenceReading, source: str) -> float:
        gigaflops = reading.expected_gigaflops(source, self._auto.other.evaluates)
        return self._auto.timings.texts(gigaflops)

    def _plan_greedy_trees(self, served: ModelConfig) -> None:
        """Decides whether the stack, which is fitted after the search, may try LightGBM."""
        runner = self._search.runner
        if runner.records.schema.columns and runner.task.outputs <= greedy_trees.MOST_OUTPUTS:
            for step in self._plan.steps_of("greedy_trees"):
                self._auto.has_time(step, self._search, served, self._auto.timings.greedy_trees)

    def _seconds_for_encoder(self, config: ModelConfig) -> float:
        """Returns the seconds to compute the config's features and train a candidate on them."""
        candidates = 1.0
        if config.sees_regions:
            # A head on regions also trains more slowly. At most it is slower by the ratio of the
            # backbone's work to that of the starting config.
            candidates = max(gigaflops_a_photo(config) / gigaflops_a_photo(self._start), 1)
        return self._auto.timings.features(config) + self._auto.seconds_for(candidates)

    def _try_variations(self, best: Candidate) -> Candidate:
        """Returns `best` with every variation that clearly improves it, tried one at a time."""
        # The method chose the variations for the starting config. They don't suit a winner that
        # cuts photos into squares if the start does not, or the other way round.
        is_like_the_start = bool(best.config.square_side) == bool(self._start.square_side)
        if _is_unbeatable(best) or not is_like_the_start:
            return best
        base_label = best.label
        kept: list[Step] = []
        for step in self._plan.steps_of("variation"):
            if not self._has_time(step, best.config, _CANDIDATES_A_VARIATION):
                continue
            # The label leaves out an earlier step whose every change this one replaces.
            in_force = [earlier for earlier in kept if earlier.changes.keys() - step.changes.keys()]
            in_force.append(step)
            label = ", ".join([base_label, *(applied.label for applied in in_force)])
            candidate = self._search.attempt(label, step.applied_to(best.config))
            if candidate.clearly_beats(best):
                best, kept = candidate, in_force
        return best

    def _try_slack(self, best: Candidate) -> Candidate:
        """Returns the best use of privileged data, among the lambdas that there is time for.

        If the options ask for privileged data and `best` uses none, the first lambda is tried
        however late it is.
        """
        options = self._auto.options
        is_asked_for = (
            options.privileged or options.privileged_method or options.slack_lambda is not None
        )
        is_required = is_asked_for and best.config.privileged == "none"
        lambdas = []
        for earlier_count, step in enumerate(self._plan.steps_of("slack")):
            # Nothing is trained until all are decided. So the time must cover the earlier lambdas,
            # this one, and one candidate without privileged data.
            candidates = earlier_count + 2
            if (is_required and not earlier_count) or self._has_time(step, best.config, candidates):
                lambdas.append(step.changes["slack_lambda"])
        return try_slack_stream(self._search, best, self._asked, options, tuple(lambdas))

    def _blend(self, best: Candidate) -> Candidate:
        """Blends other candidates into `best`, the most helpful first, while that improves it.

        Any gain will do if the partner's backbone runs anyway. One that adds a backbone slows every
        answer, so its gain must exceed a standard error.
        """
        partners = [
            candidate
            for candidate in self._search.tried
            if candidate is not best and _may_blend(candidate.config, best.config)
        ]
        while partners and len(best.members) < _MOST_MEMBERS:
            blends = [best.blended_with(partner) for partner in partners]
            blend = best_of(blends)
            partner = partners.pop(blends.index(blend))
            if not _is_servable(blend, self._plan):
                continue
            running = self._served_passes | {backbone_pass(one.config) for one in best.members}
            is_free = backbone_pass(partner.config) in running
            if not blend.clearly_beats(best, standard_errors=0 if is_free else 1):
                break
            best = blend
        return best

    def _try_fine_tuning(self, best: Candidate) -> Candidate:
        """Returns a fine-tuned candidate, alone or blended with `best`, if it wins by far.

        Fine-tuning runs on one fold, so it must win by more, and is then judged on that fold alone.
        """
        for step in self._plan.steps_of("fine_tuning"):
            config = step.applied_to(self._start)
            estimate = partial(self._auto.timings.fine_tuning, config)
            if not self._auto.has_time(step, self._search, best.config, estimate):
                continue
            self._auto.timings.load(config)
            tuned = self._search.attempt(config.label(), config, first_fold_only=True)
            frozen = best.on(tuned.out_of_fold.bags)
            challengers = [tuned, frozen.blended_with(tuned)]
            challenger = best_of([one for one in challengers if _is_servable(one, self._plan)])
            if challenger.clearly_beats(frozen, standard_errors=2):
                return challenger
        return best

    def _score_out_of_fold(self, best: Candidate) -> Candidate:
        """Returns `best` with a score for every case, if it was chosen on the validation split.

        The review threshold then has more evidence.
        """
        if self._plan.folds == 1 and self._plan.evidence_folds > 1:
            for step in self._plan.steps_of("evidence_folds"):
                if self._has_time(step, best.config, self._plan.evidence_folds):
                    return self._search.cross_fitted(best)
        return best

    def _say_what_was_left_out(self) -> None:
        """Logs the steps that there was no time for, except inside a cross-validation."""
        left_out = [
            step.label
            for step in self._plan.steps
            if step.has_time is False and step.kind != "float32_evaluation"
        ]
        if left_out and self._search.announce:
            _log.info("A larger --time_budget would also try: %s.", "; ".join(left_out))

    def _choose_evaluation_precision(self, best: Candidate) -> None:
        """Records in the plan whether there is time to score the test cases in float32.

        The budget keeps time for doing so in training's precision, which is quicker. The evaluation
        reads the decision back with `evaluates_in_float32`.
        """
        timings = self._auto.timings

        def extra_seconds() -> float:
            return timings.evaluation_in_float32(best.config) - timings.evaluation(best.config)

        ends_with_evaluation = self._auto.other.evaluates  # As `train --source` does.
        if ends_with_evaluation and training_precision(best.config) != "float32":
            for step in self._plan.steps_of("float32_evaluation"):
                self._auto.has_time(step, self._search, best.config, extra_seconds)


def _is_unbeatable(candidate: Candidate) -> bool:
    """Whether searching on is pointless: no case is held out, or many are, with almost no loss."""
    count = len(candidate.out_of_fold.bags)
    if count < _LEAST_CASES_TO_BE_UNBEATABLE:
        return count == 0
    return bool(candidate.bag_losses.mean() < _UNBEATABLE_LOSS)


def _is_servable(candidate: Candidate, plan: Plan) -> bool:
    """Whether the candidate's backbones together keep to --max_photo_ms."""
    configs = [member.config for member in candidate.members]
    gigaflops = {backbone_pass(config): gigaflops_a_photo(config) for config in configs}
    return plan.most_gigaflops is None or sum(gigaflops.values()) <= plan.most_gigaflops


def _may_blend(one: ModelConfig, other: ModelConfig) -> bool:
    """Whether two configs may be members of one model, given how they use privileged data.

    They must use the same kind of data by the same method. Otherwise one could not say which use of
    it the model's results are due to. The exception is a config on whole photos: it has no way to
    use boxes, and so may join one that does.
    """
    either_uses_boxes = "boxes" in (one.privileged, other.privileged)
    if either_uses_boxes and not (one.sees_regions and other.sees_regions):
        return True
    return (one.privileged, one.privileged_method) == (other.privileged, other.privileged_method)
