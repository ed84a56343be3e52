"""What the flags leave open, settled once and kept in the folder that the work goes on from."""

from dataclasses import asdict, replace
from typing import Any

from nested_mil_tf.config import ModelConfig, Precision
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.methods.member import config_from_json, config_to_json
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.work_folder import WorkFolder
from nested_mil_tf.storage import version_1
from nested_mil_tf.train_loop.machine import best_precision
from nested_mil_tf.training.column_choice import check_columns
from nested_mil_tf.training.conflicts import check_combination
from nested_mil_tf.training.defaults import assignment_for, starting_config
from nested_mil_tf.training.tagging import can_tag
from nested_mil_tf.trials.search import evidence_folds
from tf_records.errors import InputError
from tf_records.records import Records


def resolve(records: Records, options: TrainOptions, precision: Precision | None) -> dict[str, Any]:
    """A `precision` is that of work already begun, whose flags were checked then."""
    assignment = assignment_for(records, options)
    config = starting_config(assignment, precision or best_precision())
    if precision:
        as_then = version_1.starting_config(asdict(config), options.given())
        config = replace(config, may_quantise=False, **as_then)
    else:
        check_combination(assignment, config)
        check_columns(records, options)
        if records.description.columns and options.recipe == "paper":
            raise InputError(
                f"{records.folder} has input columns, which the papers' recipes do not use. Use "
                "--recipe=auto or quick, or name them in --ignore_columns."
            )
    return {
        **config_to_json(config),
        "task": asdict(assignment.task),
        "tags_photos": not precision and can_tag(records),
        "targets": len(records.description.questions),
        "watches_dates": not precision,
        "dates_each_case": True,
        "fixed_folds": 1 if precision else evidence_folds(records, config),
    }


def as_started(
    folder: WorkFolder, records: Records, options: TrainOptions
) -> tuple[Assignment, ModelConfig, TrainOptions]:
    """Whatever this release's defaults and this machine's precision would be."""
    started, options = folder.started(), folder.first_options(options)
    assignment = assignment_for(records, options)
    task = replace(assignment.task, **started["task"])
    return replace(assignment, task=task), config_from_json(started), options
