"""What the flags leave open for a target, settled once: its columns, task and starting config."""

from dataclasses import asdict, fields, replace
from typing import Any

from nested_mil_tf.backbones.catalogue import KNOWS_NAMES, spec_for
from nested_mil_tf.config import ModelConfig, Precision
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.methods import CONFIGS, method_named
from nested_mil_tf.methods.base import Assignment, Settings
from nested_mil_tf.methods.named_classes import needs_names
from nested_mil_tf.options import CONFIG_FLAGS, TrainOptions
from nested_mil_tf.review.policy_by_target import split_policy
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.runs.run_settings import TargetSetup
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.train_loop.machine import best_precision, has_quick_int8
from nested_mil_tf.training.conflicts import check_combination, flags_for_privileged_data
from nested_mil_tf.training.tagging import can_tag
from nested_mil_tf.trials.search import evidence_folds
from tf_records import storage
from tf_records.bag import ANNOTATED_TARGET
from tf_records.errors import InputError
from tf_records.inspection.target_leakage import giveaway_message, giveaways, with_only
from tf_records.records import Records
from tf_records.sources.names import listing
from tf_records.tables.table import column_key

# Enough photos to win back the time of converting the backbone, and of scoring some in float32.
_PHOTOS_FOR_INT8 = {"float32": 10_000, "bfloat16": 45_000}


def resolve(records: Records, options: TrainOptions, precision: Precision | None) -> TargetSetup:
    """Returns the setup of the records' one target, or raises if the options don't suit it.

    A `precision` of None stands for this machine's best.
    """
    assignment = assignment_for(records, options)
    config = starting_config(assignment, precision or best_precision())
    check_combination(assignment, config, options.review_policy)
    _check_columns(records, options)
    folds = evidence_folds(records, config)
    return TargetSetup.from_config(config, asdict(assignment.task), can_tag(records), folds)


def assignment_for(records: Records, options: TrainOptions) -> Assignment:
    """Returns what a method is asked to learn from the records of one target."""
    task = TASKS[records.schema.target.task].of(records)
    return Assignment(records, task, input_for(records.schema), options.given())


def stored_task(records: Records, folder: TargetFolder) -> Task:
    """Returns the task that the target began with, whatever this release would make of it."""
    return storage.from_json(folder.setup.task, TASKS[records.schema.target.task], folder.path)


def options_by_target(records: Records, options: TrainOptions) -> list[TrainOptions]:
    """Returns the options of each target, with its part of the review policy."""
    policies = split_policy(options.review_policy, records.schema.targets)
    uses_boxes = options.privileged != "captions" and any(e.has_boxes for e in records.entries)
    no_privileged_data: dict[str, Any] = dict.fromkeys(["privileged", *flags_for_privileged_data()])
    by_target = []
    for position, policy in enumerate(policies):
        target_options = replace(options, **asdict(policy))
        if uses_boxes and position != ANNOTATED_TARGET:  # Boxes show one target's classes.
            target_options = replace(target_options, **no_privileged_data)
        by_target.append(target_options)
    return by_target


def starting_config(assignment: Assignment, precision: Precision) -> ModelConfig:
    """Returns the recipe's config before any search.

    The user's flags come first, then what the recipe settles, and then the method's defaults.
    """
    given, records = assignment.given, assignment.records
    usual_method = "nested" if needs_names(records) else records.schema.method
    method_name = given.get("model", usual_method)
    settled: Settings = {"paper_schedule": given["recipe"] == "paper"}
    if assignment.input.needs_backbone:
        settled |= _backbone_settings(assignment, method_name, precision)
    settled |= _config_flags(assignment, method_name)
    settings = method_named(method_name).defaults(assignment, settled) | settled

    slots = list(settings["slots"])
    settings["slots"] = slots * len(records.schema.sub_bags) if len(slots) == 1 else slots
    has_captions = any(entry.has_captions for entry in assignment.training_entries)
    if has_captions and given.get("towers") != "individual":
        settings.setdefault("privileged", "captions")
    return CONFIGS[method_name](**settings)


def _backbone_settings(assignment: Assignment, method_name: str, precision: Precision) -> Settings:
    """Returns the backbone that the recipe starts with, with its size and its precision."""
    given, records = assignment.given, assignment.records
    is_paper = given["recipe"] == "paper"
    if is_paper:
        usual_backbone = "vgg16"
    elif records.schema.target.class_descriptions:
        usual_backbone = KNOWS_NAMES
    else:
        usual_backbone = "resnet18"
    backbone = spec_for(given.get("backbone", usual_backbone))
    has_many_photos = records.row_count >= _PHOTOS_FOR_INT8[precision]
    settings: Settings = {
        "backbone": backbone.name,
        "image_size": method_named(method_name).image_size(backbone, is_paper),
        "precision": precision,
        "may_quantise": "precision" not in given and has_many_photos and has_quick_int8(),
    }
    if is_paper or not backbone.pretrained:
        settings["fine_tune"] = True
    return settings


def _config_flags(assignment: Assignment, method_name: str) -> Settings:
    """Returns the given flags that are settings of a config, or raises for one that is useless."""
    flags = {name: value for name, value in assignment.given.items() if name in CONFIG_FLAGS}
    setting_names = {setting.name for setting in fields(CONFIGS[method_name])}
    for name, value in flags.items():
        if name not in setting_names:
            raise InputError(
                f"--{name} does not apply to the {method_name} model. Remove it, or choose another "
                "with --model."
            )
        is_for_photos = CONFIG_FLAGS[name].metadata.get("needs") == "backbone"
        if value and is_for_photos and not assignment.input.needs_backbone:
            raise InputError(
                f"--{name} is for photos, and these records hold {assignment.input.described()}. "
                "Remove it."
            )
    return flags


def without_ignored_columns(records: Records, options: TrainOptions) -> Records:
    """Returns the records as a model sees them that does without --ignore_columns."""
    ignored = _columns_named_by("ignore_columns", records, options)
    if not ignored:
        return records
    columns = [column for column in records.schema.columns if column.name not in ignored]
    narrowed = with_only(records, columns)
    if columns:
        return narrowed
    # A case that had columns alone has nothing left to learn from, so it counts as unlabelled.
    unknown = (None,) * len(records.schema.targets)
    entries = [
        entry if entry.counts else replace(entry, targets=unknown) for entry in records.entries
    ]
    return narrowed.view(entries=entries)


def _check_columns(records: Records, options: TrainOptions) -> None:
    """Refuses input columns that leak the target, unless they are kept, and any for a paper."""
    kept = _columns_named_by("keep_columns", records, options)
    if leaking := [name for name in giveaways(records) if name not in kept]:
        raise InputError(giveaway_message(leaking))
    if records.schema.columns and options.recipe == "paper":
        raise InputError(
            f"{records.folder} has input columns, which the papers' recipes do not use. Use "
            "--recipe=auto or quick, or name them in --ignore_columns."
        )


def _columns_named_by(flag: str, records: Records, options: TrainOptions) -> list[str]:
    """Returns the input columns that a flag lists, as the records spell them, or raises."""
    name_by_key = {column_key(column.name): column.name for column in records.schema.columns}
    given = getattr(options, flag) or ()
    if unknown := [name for name in given if column_key(name) not in name_by_key]:
        raise InputError(
            f"--{flag} names {listing(unknown)}, and the input columns in use are: "
            f"{listing(list(name_by_key.values())) or 'none'}. Correct the name, or remove it."
        )
    return [name_by_key[column_key(name)] for name in given]
