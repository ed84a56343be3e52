"""`train --source`: `records`, `train` and `evaluate` in one process, and in one time budget."""

import logging
import os
import tempfile
import time
from collections.abc import Callable

from nested_mil_tf.api.commands import evaluate
from nested_mil_tf.keras_settings import default_keras_settings
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import PLAN_FILE, RECORDS_FOLDER, RunFolder
from tf_records import storage
from tf_records.errors import InputError
from tf_records.progress import part_of
from tf_records.records import Records

_log = logging.getLogger(__name__)

RecordsWriter = Callable[[str], None]
"""Writes the source's records into the folder that it is given."""


def train_from_source(
    write_records: RecordsWriter, records_folder: str | None, run_path: str, options: TrainOptions
) -> None:
    """Writes records, trains on them and evaluates. By default the records go into the run."""
    started = time.monotonic()
    run = RunFolder(run_path)
    if os.environ.get("TF_CONFIG"):
        raise InputError("--source would have every worker write the records. Run `records` first.")
    run.check_is_ours()
    with part_of(step="step 1 of 3, the records"):
        records = _write_or_reuse(write_records, records_folder or run.file(RECORDS_FOLDER), run)

    # `evaluate` will report the cross-validation if there is one, unless the source itself named
    # test cases. Scoring the test split takes time, which training must leave for it.
    reports_folds = bool(options.folds) and not records.info.source_names_test
    has_test = any(len(target.labelled("test")) for target in records.by_target)
    scores_test = has_test and not reports_folds
    # The inner `part_of` labels training as step 2. All that follows it is step 3.
    with default_keras_settings(), part_of(step="step 3 of 3, the report"):
        from nested_mil_tf.encoders.quantised import training_precision
        from nested_mil_tf.inference.model_files import stored_configs
        from nested_mil_tf.search.deadline import OtherWork, Stopwatch
        from nested_mil_tf.search.plan import evaluates_in_float32
        from nested_mil_tf.training.train import train_run

        with part_of(step="step 2 of 3, training"):
            train_run(records, run, options, OtherWork(Stopwatch(started), scores_test))
        if scores_test and not evaluates_in_float32(run.targets[0].file(PLAN_FILE)):
            configs = [config for target in run.targets for config in stored_configs(target)]
            precision = training_precision(*configs)
            _log.info(
                "Evaluating in %s, to keep to the time budget. `evaluate` uses float32.", precision
            )
            evaluate(run_path, records=records.folder, precision=precision)
        elif scores_test or options.folds:
            evaluate(run_path, records=records.folder)
        else:
            _log.info("There are no labelled test cases, so there is no report.")


def _write_or_reuse(write_records: RecordsWriter, folder: str, run: RunFolder) -> Records:
    """Returns the records in `folder`. A run that goes on keeps those that it began with."""
    if run.has_progress:
        # Written elsewhere first, so that a source that has changed does not replace them.
        with tempfile.TemporaryDirectory() as scratch:
            write_records(scratch)
            run.check_same_bags(Records(scratch))
        if storage.names_in(folder):
            return Records(folder)
    write_records(folder)
    return Records(folder)
