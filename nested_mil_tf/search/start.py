"""What the flags leave open, settled once and kept in the folder that the work goes on from."""

from dataclasses import asdict, replace
from typing import Any

from nested_mil_tf.design import Design, Precision
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.methods.member import design_from_json, design_to_json
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.work_folder import WorkFolder
from nested_mil_tf.search.column_choice import check_columns
from nested_mil_tf.search.conflicts import check_combination
from nested_mil_tf.search.defaults import assignment_for, starting_design
from nested_mil_tf.search.search import evidence_folds
from nested_mil_tf.search.tagging import can_tag
from nested_mil_tf.stored import version_1
from nested_mil_tf.training.machine import best_precision
from tf_records.errors import InputError
from tf_records.records import Records


def resolve(records: Records, options: TrainOptions, precision: Precision | None) -> dict[str, Any]:
    """A `precision` is that of work already begun, whose flags were checked then."""
    assignment = assignment_for(records, options)
    design = starting_design(assignment, precision or best_precision())
    if precision:
        as_then = version_1.starting_design(asdict(design), options.given())
        design = replace(design, may_quantise=False, **as_then)
    else:
        check_combination(assignment, design)
        check_columns(records, options)
        if records.description.columns and options.recipe == "paper":
            raise InputError(
                f"{records.folder} has input columns, which the papers' recipes do not use. Use "
                "--recipe=auto or quick, or name them in --ignore_columns."
            )
    return {
        **design_to_json(design),
        "task": asdict(assignment.task),
        "tags_photos": not precision and can_tag(records),
        "targets": len(records.description.questions),
        "watches_dates": not precision,
        "dates_each_case": True,
        "fixed_folds": 1 if precision else evidence_folds(records, design),
    }


def as_started(
    folder: WorkFolder, records: Records, options: TrainOptions
) -> tuple[Assignment, Design, TrainOptions]:
    """Whatever this release's defaults and this machine's precision would be."""
    started, options = folder.started(), folder.first_options(options)
    assignment = assignment_for(records, options)
    task = replace(assignment.task, **started["task"])
    return replace(assignment, task=task), design_from_json(started), options
