"""`train`: a recipe run into a run folder, with cross-validation around it if that is asked for."""

import logging
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.work_folder import PLAN_FILE
from nested_mil_tf.search.auto import auto_recipe
from nested_mil_tf.search.candidates import Candidate, described
from nested_mil_tf.search.cross_validation import cross_validate, validated_bags
from nested_mil_tf.search.fixed import fixed_recipe
from nested_mil_tf.search.outcome import Chosen, Recipe, to_model
from nested_mil_tf.search.plan import read_plan, settle_plan
from nested_mil_tf.search.runner import TrialRunner
from nested_mil_tf.search.start import as_started, resolve
from nested_mil_tf.search.workers import own_copy
from nested_mil_tf.serving.model import Model, save_model
from nested_mil_tf.training.placement import Placement, make_placement
from nested_mil_tf.training.workspace import Workspace
from tf_records.checks import data_warnings
from tf_records.records import Records
from tf_records.summary import headline

_log = logging.getLogger(__name__)


def train_run(records: Records, run: RunFolder, options: TrainOptions) -> None:
    placement = make_placement(options.placement, options.devices)
    with ExitStack() as held:
        if placement.is_chief:
            held.enter_context(run.claimed(options, records, partial(resolve, records, options)))
            if options.recipe == "auto" and not run.is_finished:
                settle_plan(*as_started(run, records, options), run)
        run = held.enter_context(own_copy(run, placement))
        if run.is_finished:
            _log.info("%s is already trained.", run.path)
        else:
            _train(records, run, options, placement)


def _train(records: Records, run: RunFolder, options: TrainOptions, placement: Placement) -> None:
    _log.info("%s", headline(records))
    for warning in data_warnings(records):
        _log.warning("%s", warning)
    assignment, design, options = as_started(run, records, options)
    split = records.labelled("train"), records.labelled("validation")
    bags = validated_bags(records) if options.folds else np.concatenate(split)
    runner = TrialRunner(Workspace(records, bags, placement, assignment.task), run.path)
    recipe: Recipe = (
        auto_recipe(runner, design, options, read_plan(run.file(PLAN_FILE), design))
        if options.recipe == "auto"
        else fixed_recipe(runner, design, options)
    )

    def publish_early(candidate: Candidate) -> None:
        if not run.has_model:
            save_model(to_model(runner, candidate, options), run)

    chosen = recipe(split, "", publish_early)
    model = to_model(runner, chosen.candidate, options)
    save_model(model, run)
    training: dict[str, Any] = {
        "leaderboard": chosen.leaderboard,
        "phases": _phases(runner, chosen),
    }
    _summarise(chosen, model)
    if options.folds:
        training["cross_validation"] = cross_validate(runner, recipe, options, run)
    run.finish(training)


def _phases(runner: TrialRunner, chosen: Chosen) -> list[dict[str, Any]]:
    """Of the leading member, on its first fold."""
    trial = chosen.candidate.leading.trials[0]
    return [
        {"name": name, "validation": progress.kept, "epochs": progress.epochs}
        for name, progress in runner.history(trial).items()
    ]


def _summarise(chosen: Chosen, model: Model) -> None:
    if len(chosen.leaderboard) > 1:
        rows = [
            f"{'*' if at == 0 else ' '} {described(model.task, row)} on "
            f"{row['held_out_bags']:,} bags: {row['candidate']}"
            for at, row in enumerate(chosen.leaderboard)
        ]
        _log.info("Leaderboard (* is the model)\n%s", "\n".join(rows))
    if caveat := model.calibration.caveat(len(chosen.candidate.held_out)):
        _log.warning("%s", caveat)
