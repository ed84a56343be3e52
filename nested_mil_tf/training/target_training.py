"""One target's recipe, from its records to a finished folder."""

import logging
import shlex
import time
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.inference.float32_moves import save_float32_moves
from nested_mil_tf.inference.held_out import save_held_out
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_files import save_model
from nested_mil_tf.inference.policy_changes import say_what_to_expect
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.methods.named_classes import needs_names, unlabelled_pool
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.reports.metrics import beside_guess
from nested_mil_tf.reports.periods import by_period
from nested_mil_tf.reports.results import judge
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import save_seen
from nested_mil_tf.runs.work_folder import PLAN_FILE
from nested_mil_tf.search.auto import auto_recipe
from nested_mil_tf.search.clock import Clock, OtherWork, expected_seconds
from nested_mil_tf.search.costs import Costs
from nested_mil_tf.search.plan import Plan, read_plan
from nested_mil_tf.search.planner import new_plan
from nested_mil_tf.tasks.base import HeldOut, Truth
from nested_mil_tf.train_loop.placement import Placement
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.training.calibrated import flags_of, held_out_cases, to_model, untagged_cases
from nested_mil_tf.training.cross_validation import cross_validate, validated_bags
from nested_mil_tf.training.drift import drifting_dates
from nested_mil_tf.training.fixed import fixed_recipe, sole_config
from nested_mil_tf.training.screening import with_screening
from nested_mil_tf.training.served_moves import with_served_moves
from nested_mil_tf.training.served_precision import in_served_precision
from nested_mil_tf.training.start import as_started
from nested_mil_tf.training.tagging import (
    as_if_untagged,
    fit_tagger,
    retagged,
    tagging_encoder,
    without_untagged,
)
from nested_mil_tf.training.with_columns import with_columns
from nested_mil_tf.trials.candidates import Candidate, described
from nested_mil_tf.trials.outcome import Chosen, Recipe
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage
from tf_records.bag import UNTAGGED_SUB_BAG
from tf_records.progress import part_of
from tf_records.records import Records
from tf_records.splitting.folds import FOLDS, Fold, validation_split

_log = logging.getLogger(__name__)
_FEWEST_FOR_A_FIGURE = 20
_NOT_KNOWN_YET = (
    "The accuracy is not known yet: only %d training cases were labelled at random. So every case "
    "will be flagged. `predict --label_next` shows which to label."
)
_DRIFT = (
    "Later cases are clearly harder, by the column %r. So the held-out figures and the promise "
    "come from models of earlier cases. The test cases were drawn from all dates, and flatter the "
    "model: give `records` --date_column=%s to test on the latest."
)


class TargetTraining:
    def __init__(
        self,
        records: Records,
        run: RunFolder,
        options: TrainOptions,
        placement: Placement,
        models: Memo,
    ) -> None:
        save_seen(run, records)
        self._run, self._records = run, records
        self._assignment, self._config, self._options = as_started(run, records, options)
        bags = validated_bags(records) if options.folds else records.labelled("train", "validation")
        bags = np.concatenate([bags, unlabelled_pool(records)])
        task, seed = self._assignment.task, self._options.seed
        self._as_stored = Workspace(records, bags, placement, task, seed, models)
        self._costs, self._tags_photos = Costs(self._as_stored), run.started()["tags_photos"]

    def finish(self, other: OtherWork) -> None:
        plan = self._plan(other)
        if plan:
            end = {"deadline": other.began + 60 * plan.minutes - plan.seconds_spent}
        else:
            seconds = expected_seconds(self._costs, self._config, other)
            end = {"expected_end": time.monotonic() + seconds} if seconds else {}
        with part_of(**end):
            self._finish(plan, other)

    def _finish(self, plan: Plan | None, other: OtherWork) -> None:
        run, options = self._run, self._options
        first = plan.encoders[0].applied_to(self._config) if plan else self._config
        split, drifting_column = self._split(first)
        records = self._records
        if self._tags_photos and UNTAGGED_SUB_BAG in records.description.sub_bags:
            self._config = without_untagged(self._config, records)
            records = retagged(self._as_stored, first, self._tagger, run)
        runner = TrialRunner(self._as_stored.with_records(records), run.path)
        recipe, sole = self._recipe(runner, plan, other)

        def publish_early(candidate: Candidate) -> None:
            if not run.has_model:
                save_model(self._model(runner, Chosen(candidate, [])), run)

        prefix = self._trials_prefix()
        as_trained = with_served_moves(runner, recipe(split, prefix, publish_early))
        chosen = in_served_precision(runner, as_trained, run.path)
        if chosen is not as_trained:
            save_float32_moves(chosen.held_out.scores - as_trained.held_out.scores, run)
        model, curve = with_screening(
            self._model(runner, chosen), runner, chosen, run, options.seed
        )
        model, held_out = self._saved(model, runner, chosen)
        training: dict[str, Any] = {
            "leaderboard": chosen.leaderboard,
            "phases": _phases(runner, chosen),
            "learning_curve": curve,
            "drifting_column": drifting_column,
            "by_period": _held_out_by_period(model, records, held_out),
        }
        _summarise(chosen, model, held_out)
        if options.folds:
            training["cross_validation"] = cross_validate(
                runner, recipe, sole, options, run, prefix
            )
        run.finish(training)

    def _plan(self, other: OtherWork) -> Plan | None:
        if self._options.recipe != "auto" or needs_names(self._records):
            return None
        if not storage.exists(path := self._run.file(PLAN_FILE)):
            asked = self._assignment, self._config, self._options
            storage.write_json(path, asdict(new_plan(*asked, self._costs, other)))
        return read_plan(path, self._config)

    def _split(self, first: ModelConfig) -> tuple[Fold, str | None]:
        """With the input column, if any, whose dates show that later cases are harder."""
        records, watches = self._records, self._run.started().get("watches_dates")
        split = records.labelled("train"), records.labelled("validation")
        if not (drift := watches and drifting_dates(self._as_stored, first)):
            return split, None
        _log.warning(_DRIFT, drift[0], shlex.quote(drift[0]))
        self._as_stored.go_forward(drift[1])
        bags = np.sort(np.concatenate(split))
        return validation_split(records, bags, FOLDS, self._options.seed), drift[0]

    def _trials_prefix(self) -> str:
        """Before version 4, dates gave other folds, so a stopped run's trials can't be reused."""
        if self._records.dates is None or self._run.started().get("dates_each_case"):
            return ""
        _log.info("This run began on folds that could see later cases, so its trials start again.")
        return "forward/"

    def _recipe(
        self, runner: TrialRunner, plan: Plan | None, other: OtherWork
    ) -> tuple[Recipe, ModelConfig | None]:
        """With its one design, if cross-validation may simply run that on each fold."""
        if plan:
            clock = Clock(plan, self._run.file(PLAN_FILE), runner, self._costs, other)
            recipe, sole = auto_recipe(runner, self._config, self._options, clock), None
        else:
            fixed = self._config, self._options, self._run.started()["fixed_folds"]
            recipe, sole = fixed_recipe(runner, *fixed), sole_config(*fixed)
        if runner.records.description.columns:
            return with_columns(runner, recipe, self._options.seed), None
        return recipe, sole if runner.records.dates is None else None

    def _tagger(self, encoder: Encoder) -> Tagger:
        fit = partial(fit_tagger, self._as_stored, encoder, self._options.seed)
        return self._as_stored.memo.get(("tagger", encoder.key), fit)

    def _model(self, runner: TrialRunner, chosen: Chosen) -> TargetModel:
        tagger = self._tagger(_encoder_to_tag(runner, chosen)) if self._tags_photos else None
        return replace(to_model(runner, chosen, self._options), tagger=tagger)

    def _saved(
        self, model: TargetModel, runner: TrialRunner, chosen: Chosen
    ) -> tuple[TargetModel, HeldOut]:
        held_out, untagged = held_out_cases(runner, chosen), None
        if model.tagger and len(held_out.bags):
            guessed = as_if_untagged(
                runner.workspace, model.tagger, _encoder_to_tag(runner, chosen)
            )
            of_guessed = TrialRunner(runner.workspace.with_records(guessed), self._run.path)
            untagged = untagged_cases(runner, of_guessed, chosen)
            calibration = model.task.aimed(
                model.calibration, untagged, flags_of(runner, self._options)
            )
            model = replace(model, untagged_calibration=calibration)
        save_held_out(held_out, untagged, self._run)
        save_model(model, self._run)
        return model, held_out


def _encoder_to_tag(runner: TrialRunner, chosen: Chosen) -> Encoder:
    encoders = [runner.encoder(part.served) for part in chosen.candidate.parts]
    return tagging_encoder(runner.workspace, encoders)


def _phases(runner: TrialRunner, chosen: Chosen) -> list[dict[str, Any]]:
    """Of the leading member, on its first fold."""
    trial = chosen.candidate.leading.trials[0]
    return [
        {"name": name, "validation": progress.kept, "epochs": progress.epochs}
        for name, progress in runner.history(trial).items()
    ]


def _held_out_by_period(
    model: TargetModel, records: Records, held_out: HeldOut
) -> list[dict[str, Any]]:
    own = held_out.of_rows(records.fair(held_out.bags))
    if records.dates is None or not len(own.bags):
        return []
    estimates = model.calibration.estimates(own.scores, own.error_cues).numpy()
    results = judge(model, records, own.bags, estimates, records.counts[own.bags] > 0)
    return by_period(model, results, records.dates[own.bags])


def _summarise(chosen: Chosen, model: TargetModel, held_out: HeldOut) -> None:
    if len(chosen.leaderboard) > 1:
        rows = [
            f"{'*' if at == 0 else ' '} {described(model.task, row)} on "
            f"{row['held_out_bags']:,} cases: {row['candidate']}"
            for at, row in enumerate(chosen.leaderboard)
        ]
        _log.info("Leaderboard (* is the model)\n%s", "\n".join(rows))
    fair = held_out.evidence()
    bags = fair.bags
    if model.data.class_descriptions and len(bags) < _FEWEST_FOR_A_FIGURE:
        _log.warning(_NOT_KNOWN_YET, len(bags))
        return
    if len(bags):
        estimates = model.calibration.estimates(fair.scores, fair.error_cues).numpy()
        given = model.calibration.decide(estimates).given.numpy()
        truth = Truth(fair.recorded, np.sign(fair.truth.known))
        figures = model.task.against_guess(model.calibration, estimates, given, truth)
        _log.info("The model, on %d held-out cases: %s", len(bags), beside_guess(*figures))
    if model.tagger and model.tagger.accuracy is not None:
        _log.info(
            "It gives a view to photos that have none, and was right on %.0f%% of held-out photos.",
            100 * model.tagger.accuracy,
        )
    say_what_to_expect(model, len(bags))
