"""`train`: claims a run folder, and trains a model into it for each target."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from nested_mil_tf.calibration.policy.review_policy import TargetPolicy
from nested_mil_tf.encoders.quantised import float32_config, in_int8
from nested_mil_tf.inference.held_out import save_held_out
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_files import save_model, stored_configs
from nested_mil_tf.inference.policy_changes import settle_review_share
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.methods.named_classes import unlabelled_pool
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import RECORDS_FOLDER, RunFolder, TargetFolder
from nested_mil_tf.runs.run_settings import TargetRequest
from nested_mil_tf.runs.seen_cases import save_seen
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.search.following import with_planned_flags
from nested_mil_tf.train_loop.machine import describe_device
from nested_mil_tf.train_loop.placement import Placement, make_placement
from nested_mil_tf.train_loop.workspace import Memo, Workspace
from nested_mil_tf.training.calibrating import (
    calibrate_model,
    calibration_cases,
    untagged_calibration_cases,
)
from nested_mil_tf.training.cross_validation import cross_validate, validated_bags
from nested_mil_tf.training.drift import find_drift, go_forward_in_time
from nested_mil_tf.training.ensemble import Ensemble
from nested_mil_tf.training.outcome import log_outcome, training_record
from nested_mil_tf.training.recipes import deal_folds, fit_ensemble, plan_training
from nested_mil_tf.training.review_checks import fit_review_checks
from nested_mil_tf.training.served_scores import rescore_in_float32, with_served_moves
from nested_mil_tf.training.settled_amounts import SettledCases
from nested_mil_tf.training.tagging import Tagging
from nested_mil_tf.training.target_setup import (
    options_by_target,
    resolve,
    stored_task,
    without_ignored_columns,
)
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.runner import TrialRunner
from tf_records import storage
from tf_records.inspection.data_warnings import warnings_of_all_targets
from tf_records.inspection.headline import headline
from tf_records.progress import part_of
from tf_records.records import Records

_log = logging.getLogger(__name__)

_LEARNT_FOR_OTHER_CLASSES = (
    "%s is %s. So it is learnt for the other classes, and its value, interval and flag follow from "
    "both answers."
)


def train_run(
    records: Records, run: RunFolder, options: TrainOptions, other: OtherWork | None = None
) -> None:
    """Trains each target of the records that `run` has not finished, as if it were the only one.

    `other` says what else the command must do within its time budget.
    """
    options = with_planned_flags(options, run)
    other = replace(other or OtherWork(), repeats=options.folds or 0)
    records = without_ignored_columns(records, options)
    requests = [
        TargetRequest(target_options, partial(resolve, target_records, target_options))
        for target_records, target_options in zip(
            records.by_target, options_by_target(records, options), strict=True
        )
    ]
    placement = make_placement(options.placement, options.devices)
    with ExitStack() as held:
        if placement.is_chief:
            held.enter_context(run.claim(records, requests, options.review_policy.given()))
        working_run = held.enter_context(_folder_for_this_worker(run, placement))
        if all(folder.is_finished for folder in working_run.targets):
            _log.info("%s is already trained.", run.path)
        else:
            _train_unfinished_targets(records, working_run, requests, placement, other)
        # Several targets divide a --review_share among them once all are trained.
        if placement.is_chief:  # Even a finished run may have been stopped just before this.
            settle_review_share(run, options.review_policy)


def train_target(
    workspace: Workspace, folder: TargetFolder, options: TrainOptions, other: OtherWork
) -> None:
    """Takes one target from its cases to a stored model. A stopped run starts here again."""
    # Cases.
    records = workspace.records
    settled = None
    if workspace.task.fixed:
        settled = SettledCases.of_run(folder.run, records, workspace.task.fixed, by_folds=False)
    save_seen(folder, settled.records if settled else records)
    split = records.labelled("train"), records.labelled("validation")
    policy = workspace.task.read_policy(options.review_policy, records.schema.target.name)
    plan = plan_training(workspace, folder, options, other)

    with part_of(deadline=plan.deadline, expected_end=plan.expected_end):
        # Folds. They go forward in time if the cases have dates, or later ones prove harder.
        workspace = workspace.with_folds(deal_folds(workspace, split, plan))
        drift = find_drift(workspace, plan.first_config)
        if drift:
            workspace, split = go_forward_in_time(workspace, split, drift, plan.seed)
            workspace = workspace.with_folds(deal_folds(workspace, split, plan))

        # Features. The workspace makes them when they are first asked for, by view.
        tagging = Tagging(workspace, plan.seed) if folder.setup.tags_photos else None
        if tagging:
            workspace = tagging.tagged_workspace(plan.first_config, folder)
        runner = TrialRunner(workspace, folder.path)

        # Learners: the networks or linear probes that the recipe chooses, and any column models.
        publish = partial(_save_early_model, runner, policy, tagging, settled, folder)
        ensemble = fit_ensemble(runner, plan, split, publish=publish)
        if settled:
            ensemble = replace(ensemble, settled_bags=settled.bags)

        # Out-of-fold scores, adjusted for the served model, which is surer and answers in float32.
        ensemble = with_served_moves(runner, ensemble)
        ensemble = rescore_in_float32(runner, ensemble)

        # Calibration, and the thresholds that the review policy asks for.
        cases = calibration_cases(runner, ensemble, settled)
        model = calibrate_model(runner, ensemble, policy, tagging, settled)

        # The rest of the review policy: thresholds for untagged photos, and the other checks.
        untagged_cases = untagged_calibration_cases(runner, ensemble, tagging, settled)
        if untagged_cases is not None:
            untagged = runner.task.apply_policy(model.calibration, untagged_cases, policy)
            model = replace(model, untagged_calibration=untagged)
        model, curve = fit_review_checks(model, runner, ensemble, folder, records, plan.seed)

        # Model.
        save_held_out(cases, untagged_cases, folder)
        save_model(model, folder)
        _convert_for_prediction(workspace, model)
        log_outcome(model, ensemble, cases)
        record = training_record(model, runner, ensemble, cases, curve, drift)
        if options.folds:
            record["cross_validation"] = cross_validate(runner, plan, options.folds, policy, folder)
        folder.finish(record)


def _convert_for_prediction(workspace: Workspace, model: TargetModel) -> None:
    """Converts the backbones for `predict` now, if that will spare it TensorFlow's import."""
    if "tensorflow" not in sys.modules:
        return
    for stored in filter(None, [*model.members, model.tagger]):
        config = float32_config(stored.spec.config)
        workspace.encoder(config, stored.spec.encoder_plan).convert_ahead()


def _save_early_model(
    runner: TrialRunner,
    policy: TargetPolicy,
    tagging: Tagging | None,
    settled: SettledCases | None,
    folder: TargetFolder,
    candidate: Candidate,
) -> None:
    """Saves a candidate as a model to use while the search goes on, unless there is one already."""
    if not folder.has_model:
        ensemble = Ensemble.of_candidate(candidate)
        save_model(calibrate_model(runner, ensemble, policy, tagging, settled), folder)


def _train_unfinished_targets(
    records: Records,
    run: RunFolder,
    requests: list[TargetRequest],
    placement: Placement,
    other: OtherWork,
) -> None:
    """Describes the records and the machine, and trains the targets in turn on shared backbones."""
    folders = run.targets
    uses_int8 = any(in_int8(folder.setup.config) for folder in folders if not folder.is_finished)
    _log.info("%s\n%s", headline(records), describe_device(requests[0].options.devices, uses_int8))
    for warning in warnings_of_all_targets(records):
        _log.warning("%s", warning)
    models = Memo()

    def must_wait(position: int) -> bool:
        """Whether it is an amount that a class settles, and so needs that class's answers."""
        folder = folders[position]
        return not (
            folder.is_finished or stored_task(records.by_target[position], folder).fixed is None
        )

    order = sorted(range(len(folders)), key=must_wait)
    for turn, position in enumerate(order):
        folder = folders[position]
        if folder.is_finished:
            continue
        target_records = records.by_target[position]
        if name := target_records.schema.target.name:
            _log.info("Target %d of %d: %s.", turn + 1, len(folders), name)
        options = folder.first_options(requests[position].options)
        task = stored_task(target_records, folder)
        if task.fixed:
            _log.info(_LEARNT_FOR_OTHER_CLASSES, name, task.fixed.described())
            bags = _bags_in_use(task.fixed.completed(target_records), options)
            target_records = task.fixed.to_learn_from(target_records)
        else:
            bags = _bags_in_use(target_records, options)
        workspace = Workspace(target_records, bags, placement, task, models)
        served = [config for done in order[:turn] for config in stored_configs(folders[done])]
        other_work = replace(other, later_targets=len(folders) - turn - 1, served=served)
        train_target(workspace, folder, options, other_work)


def _bags_in_use(records: Records, options: TrainOptions) -> np.ndarray:
    """Returns the bags that training needs features of."""
    labelled = validated_bags(records) if options.folds else records.labelled("train", "validation")
    return np.concatenate([labelled, unlabelled_pool(records)])


@contextmanager
def _folder_for_this_worker(run: RunFolder, placement: Placement) -> Iterator[RunFolder]:
    """Gives the run itself to the chief of several machines, and a copy of it to each other one.

    So every worker starts from the chief's last checkpoint, whoever stopped first last time.
    """
    if placement.workers == 1:
        yield run
        return

    def wait_for_all_workers() -> None:
        """Returns once every worker has called it, since agreeing on any value waits for all."""
        placement.broadcast_from_chief(np.ones(1, np.float32))

    try:
        with tempfile.TemporaryDirectory() as copy:
            wait_for_all_workers()
            if not placement.is_chief:
                run.settings()  # It raises if this worker can't see the chief's folder.
                _copy_state(run.path.rstrip("/"), copy)
            wait_for_all_workers()
            yield run if placement.is_chief else RunFolder(copy)
            wait_for_all_workers()
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise OSError(
            "Another worker stopped. Run the same command on every worker to go on from the last "
            "checkpoint."
        ) from error


def _copy_state(source: str, destination: str) -> None:
    """Copies a run folder, without its TensorBoard logs and any records in it."""
    for path in storage.files_under(source):
        inside = path.removeprefix(source).lstrip("/" + os.sep)
        if not inside.startswith(("tensorboard", RECORDS_FOLDER)):
            storage.write_bytes(os.path.join(destination, inside), storage.read_bytes(path))
