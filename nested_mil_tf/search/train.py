"""`train`: a recipe run into a run folder, with cross-validation around it if that is asked for."""

import logging
import shlex
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.features.base import Encoder
from nested_mil_tf.learners.tagger import Tagger
from nested_mil_tf.model.aims import say_what_to_expect
from nested_mil_tf.model.held_out import save_held_out
from nested_mil_tf.model.model import Model
from nested_mil_tf.model.model_files import save_model
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.reports.metrics import beside_guess
from nested_mil_tf.reports.periods import by_period
from nested_mil_tf.reports.results import judge
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.seen_cases import save_seen
from nested_mil_tf.runs.work_folder import PLAN_FILE
from nested_mil_tf.search.auto import auto_recipe
from nested_mil_tf.search.calibrated import held_out_cases, to_model, untagged_cases
from nested_mil_tf.search.candidates import Candidate, described
from nested_mil_tf.search.clock import Clock, OtherWork
from nested_mil_tf.search.column_choice import without_ignored
from nested_mil_tf.search.costs import Costs
from nested_mil_tf.search.cross_validation import cross_validate, validated_bags
from nested_mil_tf.search.drift import drifting_dates
from nested_mil_tf.search.fixed import fixed_recipe, sole_design
from nested_mil_tf.search.outcome import Chosen
from nested_mil_tf.search.plan import read_plan
from nested_mil_tf.search.planner import new_plan
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.screening import with_screening
from nested_mil_tf.search.start import as_started, resolve
from nested_mil_tf.search.tagging import (
    as_if_untagged,
    fit_tagger,
    retagged,
    tagging_encoder,
    without_untagged,
)
from nested_mil_tf.search.with_columns import with_columns
from nested_mil_tf.search.workers import own_copy
from nested_mil_tf.tasks.base import HeldOut, Truth
from nested_mil_tf.training.machine import device_line
from nested_mil_tf.training.placement import Placement, make_placement
from nested_mil_tf.training.workspace import Workspace
from tf_records import storage
from tf_records.bag import UNTAGGED_SUB_BAG
from tf_records.checks import data_warnings
from tf_records.folds import FOLDS, make_folds
from tf_records.records import Records
from tf_records.summary import headline

_log = logging.getLogger(__name__)

_DRIFT = (
    "Later cases are clearly harder, by the column %r. So the held-out figures and the promise "
    "come from models of earlier cases. The test cases were drawn from all dates, and flatter the "
    "model: give `records` --date_column=%s to test on the latest."
)


def train_run(
    records: Records, run: RunFolder, options: TrainOptions, other: OtherWork | None = None
) -> None:
    other = replace(other or OtherWork(time.monotonic()), repeats=options.folds or 0)
    records = without_ignored(records, options)
    placement = make_placement(options.placement, options.devices)
    with ExitStack() as held:
        if placement.is_chief:
            held.enter_context(run.claimed(options, records, partial(resolve, records, options)))
        run = held.enter_context(own_copy(run, placement))
        if run.is_finished:
            _log.info("%s is already trained.", run.path)
        else:
            _train(records, run, options, placement, other)


def _train(
    records: Records, run: RunFolder, options: TrainOptions, placement: Placement, other: OtherWork
) -> None:
    _log.info("%s\n%s", headline(records), device_line())
    for warning in data_warnings(records):
        _log.warning("%s", warning)
    save_seen(run, records)
    assignment, design, options = as_started(run, records, options)
    bags = validated_bags(records) if options.folds else records.labelled("train", "validation")
    as_stored = Workspace(records, bags, placement, assignment.task, options.seed)
    tags_photos, costs, plan = run.started()["tags_photos"], Costs(as_stored), None
    if options.recipe == "auto":
        if not storage.exists(run.file(PLAN_FILE)):
            new = new_plan(assignment, design, options, costs, other.evaluates)
            storage.write_json(run.file(PLAN_FILE), asdict(new))
        plan = read_plan(run.file(PLAN_FILE), design)

    def tagger(encoder: Encoder) -> Tagger:
        fit = partial(fit_tagger, as_stored, encoder, options.seed)
        return as_stored.memo.get(("tagger", encoder.key), fit)

    first = plan.encoders[0].applied_to(design) if plan else design
    split = records.labelled("train"), records.labelled("validation")
    drift = drifting_dates(as_stored, first) if run.started().get("watches_dates") else None
    if drift:
        _log.warning(_DRIFT, drift[0], shlex.quote(drift[0]))
        as_stored.go_forward(drift[1])
        split = make_folds(records, np.sort(np.concatenate(split)), FOLDS, options.seed)[0]
    if tags_photos and UNTAGGED_SUB_BAG in records.description.sub_bags:
        design = without_untagged(design, records)
        records = retagged(as_stored, first, tagger, run)
    runner = TrialRunner(as_stored.with_records(records), run.path)
    if plan:
        clock = Clock(plan, run.file(PLAN_FILE), runner, costs, other)
        recipe, sole = auto_recipe(runner, design, options, clock), None
    else:
        fixed = design, options, run.started()["fixed_folds"]
        recipe, sole = fixed_recipe(runner, *fixed), sole_design(*fixed)
    sole = sole if records.dates is None else None
    if records.description.columns:
        recipe, sole = with_columns(runner, recipe, options.seed), None

    def model_of(chosen: Chosen) -> Model:
        model = to_model(runner, chosen, options)
        if not tags_photos:
            return model
        return replace(model, tagger=tagger(encoder_to_tag(chosen)))

    def encoder_to_tag(chosen: Chosen) -> Encoder:
        encoders = [runner.encoder(part.served) for part in chosen.candidate.parts]
        return tagging_encoder(runner.workspace, encoders)

    def publish_early(candidate: Candidate) -> None:
        if not run.has_model:
            save_model(model_of(Chosen(candidate, [])), run)

    chosen = recipe(split, "", publish_early)
    model = with_screening(model_of(chosen), runner, chosen, run, options.seed)
    held_out, untagged = held_out_cases(runner, chosen), None
    if model.tagger and len(held_out.bags):
        guessed = as_if_untagged(runner.workspace, model.tagger, encoder_to_tag(chosen))
        of_guessed = TrialRunner(runner.workspace.with_records(guessed), run.path)
        untagged = untagged_cases(runner, of_guessed, chosen)
        calibration = model.task.aimed(model.calibration, untagged, options.given())
        model = replace(model, untagged_calibration=calibration)
    save_held_out(held_out, untagged, run)
    save_model(model, run)
    training: dict[str, Any] = {
        "leaderboard": chosen.leaderboard,
        "phases": _phases(runner, chosen),
        "drifting_column": drift and drift[0],
        "by_period": _held_out_by_period(model, records, held_out),
    }
    _summarise(chosen, model, held_out)
    if options.folds:
        training["cross_validation"] = cross_validate(runner, recipe, sole, options, run)
    run.finish(training)


def _phases(runner: TrialRunner, chosen: Chosen) -> list[dict[str, Any]]:
    """Of the leading member, on its first fold."""
    trial = chosen.candidate.leading.trials[0]
    return [
        {"name": name, "validation": progress.kept, "epochs": progress.epochs}
        for name, progress in runner.history(trial).items()
    ]


def _held_out_by_period(model: Model, records: Records, held_out: HeldOut) -> list[dict[str, Any]]:
    own = held_out.of_rows(records.fair(held_out.bags))
    if records.dates is None or not len(own.bags):
        return []
    estimates = model.calibration.estimates(own.scores, own.error_cues).numpy()
    results = judge(model, records, own.bags, estimates, records.counts[own.bags] > 0)
    return by_period(model, results, records.dates[own.bags])


def _summarise(chosen: Chosen, model: Model, held_out: HeldOut) -> None:
    if len(chosen.leaderboard) > 1:
        rows = [
            f"{'*' if at == 0 else ' '} {described(model.task, row)} on "
            f"{row['held_out_bags']:,} bags: {row['candidate']}"
            for at, row in enumerate(chosen.leaderboard)
        ]
        _log.info("Leaderboard (* is the model)\n%s", "\n".join(rows))
    fair = held_out.evidence()
    if len(bags := fair.bags):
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
    say_what_to_expect(model.calibration, len(bags))
