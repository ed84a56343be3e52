"""`train`: a run folder claimed, and a model trained into it for each target."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from nested_mil_tf.config import Precision
from nested_mil_tf.encoders.quantised import in_int8
from nested_mil_tf.inference.model_files import stored_configs
from nested_mil_tf.inference.policy_changes import settle_review_share
from nested_mil_tf.inference.policy_flags import shared_out
from nested_mil_tf.methods.member import config_from_json
from nested_mil_tf.options import AIMS, CONFIG_FLAGS, TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search.clock import OtherWork
from nested_mil_tf.search.following import with_planned_flags
from nested_mil_tf.train_loop.machine import device_line
from nested_mil_tf.train_loop.placement import make_placement
from nested_mil_tf.train_loop.workspace import Memo
from nested_mil_tf.training.column_choice import without_ignored
from nested_mil_tf.training.start import resolve
from nested_mil_tf.training.target_training import TargetTraining
from nested_mil_tf.training.workers import own_copy
from tf_records.inspection.data_warnings import warnings_of_all_targets
from tf_records.inspection.summary import headline
from tf_records.records import Records

_log = logging.getLogger(__name__)


def train_run(
    records: Records, run: RunFolder, options: TrainOptions, other: OtherWork | None = None
) -> None:
    options = with_planned_flags(options, run)
    aims = {name: value for name, value in options.given().items() if name in AIMS}
    other = replace(other or OtherWork(time.monotonic()), repeats=options.folds or 0)
    targets = [without_ignored(own, options) for own in records.by_target]
    asked = _options_by_target(records, options)
    placement, models = make_placement(options.placement, options.devices), Memo()
    with ExitStack() as held:
        folders = [run.of_target(number) for number in range(len(targets))]
        for target, folder, its_options in zip(targets, folders, asked, strict=True):
            if placement.is_chief:
                resolver = partial(_resolved, target, its_options, aims)
                held.enter_context(folder.claimed(its_options, target, resolver))
        folders = [held.enter_context(own_copy(folder, placement)) for folder in folders]
        if all(folder.is_finished for folder in folders):
            _log.info("%s is already trained.", run.path)
            if placement.is_chief:  # It may have been stopped just before this last step.
                settle_review_share(run, options.review_share)
            return
        unfinished = [folder for folder in folders if not folder.is_finished]
        is_int8 = any(in_int8(config_from_json(folder.started())) for folder in unfinished)
        _log.info("%s\n%s", headline(targets[0]), device_line(options.devices, is_int8))
        for warning in warnings_of_all_targets(targets[0]):
            _log.warning("%s", warning)
        for number, (own, folder) in enumerate(zip(targets, folders, strict=True)):
            if not folder.is_finished:
                later = len(targets) - number - 1
                served = [own for done in folders[:number] for own in stored_configs(done)]
                if name := own.description.target_name:
                    _log.info("Target %d of %d: %s.", number + 1, len(targets), name)
                work = replace(other, later_targets=later, served=served)
                TargetTraining(own, folder, asked[number], placement, models).finish(work)
        if placement.is_chief:
            settle_review_share(run, options.review_share)


def _resolved(
    records: Records, options: TrainOptions, aims: dict[str, Any], precision: Precision | None
) -> dict[str, Any]:
    """Also keeps the command's `aims` before they were shared out, for a run that repeats it."""
    return resolve(records, options, precision) | {"aims": aims}


def _options_by_target(records: Records, options: TrainOptions) -> list[TrainOptions]:
    shares = shared_out(options.given(), records.description.questions)
    no_aims: dict[str, Any] = dict.fromkeys(AIMS)
    every = [replace(options, **no_aims | own) for own in shares]
    if options.privileged == "captions" or not any(own.has_boxes for own in records.entries):
        return every
    # Boxes show the first target's classes, and teach no other.
    needing = [n for n, own in CONFIG_FLAGS.items() if own.metadata.get("needs") == "privileged"]
    unset: dict[str, Any] = dict.fromkeys(["privileged", *needing])
    return [every[0], *(replace(own, **unset) for own in every[1:])]
