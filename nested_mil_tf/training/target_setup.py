"""Settling what the flags leave open for a target, and refusing flags that can't be obeyed."""

from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from itertools import chain
from typing import Any

import numpy as np

from nested_mil_tf.backbones.catalogue import KERAS_VGG16, TEXT_BACKBONE, spec_for
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.config import ModelConfig, Precision
from nested_mil_tf.encoders.inputs import input_for
from nested_mil_tf.methods import CONFIGS, method_named
from nested_mil_tf.methods.base import LearningProblem, Settings
from nested_mil_tf.methods.named_classes import needs_class_descriptions
from nested_mil_tf.options import CONFIG_FLAGS, TrainOptions
from nested_mil_tf.review.policy_by_target import split_policy
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.runs.run_settings import TargetSetup
from nested_mil_tf.tabular.reader import sentence_columns
from nested_mil_tf.tasks import TASKS, Task
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.train_loop.machine import best_precision
from nested_mil_tf.training.precision_choice import with_quickest_features
from nested_mil_tf.training.settled_amounts import find_fixed_amounts
from nested_mil_tf.training.tagging import can_tag
from nested_mil_tf.trials.search import evidence_folds
from tf_records import storage
from tf_records.bag import ANNOTATED_TARGET
from tf_records.errors import InputError, listing
from tf_records.inspection.target_leakage import leakage_message, leaking_columns, with_only_columns
from tf_records.records import Records
from tf_records.splitting.folds import group_count
from tf_records.tables.table import column_key


def resolve(records: Records, options: TrainOptions, precision: Precision | None) -> TargetSetup:
    """Returns the setup of the records' one target, or raises if the options don't suit it.

    A `precision` of None stands for whichever is quickest on this machine.
    """
    problem = learning_problem(records, options)
    if fixed := find_fixed_amounts(records):
        records = fixed.to_learn_from(records)
        problem = replace(problem, records=records, task=replace(Amount.of(records), fixed=fixed))
    config = starting_config(problem, precision or best_precision())
    if precision is None:
        config = with_quickest_features(config, problem)
    _check_combination(problem, config, options.review_policy)
    _check_columns(records, options)
    folds = evidence_folds(records, config)
    return TargetSetup.from_config(config, asdict(problem.task), can_tag(records), folds)


def learning_problem(records: Records, options: TrainOptions) -> LearningProblem:
    """Returns what a method is asked to learn from the records of one target."""
    task = TASKS[records.schema.target.task].of(records)
    return LearningProblem(records, task, input_for(records.schema), options.given())


def stored_task(records: Records, folder: TargetFolder) -> Task:
    """Returns the task as run.json stored it, so that a stopped run goes on with the same one."""
    return storage.from_json(folder.setup.task, TASKS[records.schema.target.task], folder.path)


def options_by_target(records: Records, options: TrainOptions) -> list[TrainOptions]:
    """Returns the options of each target, with its part of the review policy."""
    policies = split_policy(options.review_policy, records.schema.targets)
    uses_boxes = options.privileged != "captions" and any(e.has_boxes for e in records.entries)
    no_privileged_data: dict[str, Any] = dict.fromkeys(
        ["privileged", *_flags_for_privileged_data()]
    )
    by_target = []
    for position, policy in enumerate(policies):
        target_options = replace(options, **asdict(policy))
        if uses_boxes and position != ANNOTATED_TARGET:  # Boxes show one target's classes.
            target_options = replace(target_options, **no_privileged_data)
        by_target.append(target_options)
    return by_target


def starting_config(problem: LearningProblem, precision: Precision) -> ModelConfig:
    """Returns the recipe's config before any search.

    The user's flags come first, then what the recipe settles, and then the method's defaults.
    """
    given = problem.given
    records = problem.records
    usual_method = "nested" if needs_class_descriptions(records) else records.schema.method
    method_name = given.get("model", usual_method)
    settled: Settings = {"paper_schedule": given["recipe"] == "paper"}
    if problem.input.needs_backbone:
        settled |= _backbone_settings(problem, method_name, precision)
    settled |= _config_flags(problem, method_name)
    settings = method_named(method_name).defaults(problem, settled) | settled

    # One number in --slots stands for every view.
    slots = list(settings["slots"])
    settings["slots"] = slots * len(records.schema.sub_bags) if len(slots) == 1 else slots
    has_captions = any(entry.has_captions for entry in problem.training_entries)
    if has_captions and given.get("towers") != "individual":
        settings.setdefault("privileged", "captions")
    return CONFIGS[method_name](**settings)


def _backbone_settings(
    problem: LearningProblem, method_name: str, precision: Precision
) -> Settings:
    """Returns the backbone that the recipe starts with, with its size and its precision."""
    given = problem.given
    records = problem.records
    is_paper = given["recipe"] == "paper"
    if is_paper:
        usual_backbone = "vgg16"
    elif records.schema.target.class_descriptions:
        usual_backbone = TEXT_BACKBONE
    else:
        usual_backbone = "resnet18"
    backbone = spec_for(given.get("backbone", usual_backbone))
    settings: Settings = {
        "backbone": backbone.name,
        "image_size": method_named(method_name).image_size(backbone, is_paper),
        "precision": precision,
    }
    if is_paper or not backbone.pretrained:
        settings["fine_tune"] = True
    return settings


def _config_flags(problem: LearningProblem, method_name: str) -> Settings:
    """Returns the given flags that are settings of a config, or raises for one that is useless."""
    flags = {name: value for name, value in problem.given.items() if name in CONFIG_FLAGS}
    if flags.get("precision") == "int8":  # A config says that by `may_quantise`.
        del flags["precision"]
    setting_names = {setting.name for setting in fields(CONFIGS[method_name])}
    for name, value in flags.items():
        if name not in setting_names:
            raise InputError(
                f"--{name} does not apply to the {method_name} model. Remove it, or choose another "
                "with --model."
            )
        is_for_photos = CONFIG_FLAGS[name].metadata.get("needs") == "backbone"
        if value and is_for_photos and not problem.input.needs_backbone:
            raise InputError(
                f"--{name} is for photos, and these records hold {problem.input.described()}. "
                "Remove it."
            )
    return flags


def without_ignored_columns(records: Records, options: TrainOptions) -> Records:
    """Returns the records without the input columns that --ignore_columns names."""
    ignored = _columns_named_by("ignore_columns", records, options)
    if not ignored:
        return records
    columns = [column for column in records.schema.columns if column.name not in ignored]
    narrowed = with_only_columns(records, columns)
    if columns:
        return narrowed
    # A case that had columns alone has nothing left to learn from, so it counts as unlabelled.
    unknown = (None,) * len(records.schema.targets)
    entries = [
        entry if entry.counts else replace(entry, targets=unknown) for entry in records.entries
    ]
    return narrowed.view(entries=entries)


def _check_columns(records: Records, options: TrainOptions) -> None:
    """Refuses columns that leak the target, unless --keep_columns names them.

    With the recipe `paper`, it refuses every input column. Without text, it refuses an encoder.
    """
    if options.text_encoder and not sentence_columns(records.schema.columns):
        raise InputError(
            f"--text_encoder is for input columns of text, and {records.folder} has none in use. "
            "Remove it."
        )
    kept = _columns_named_by("keep_columns", records, options)
    if leaking := [name for name in leaking_columns(records) if name not in kept]:
        raise InputError(leakage_message(leaking))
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


def _check_combination(problem: LearningProblem, config: ModelConfig, policy: ReviewPolicy) -> None:
    """Raises an InputError for the first conflict among the flags, the records and the config."""
    # Called only for its errors: it raises for a policy that the task can't obey.
    problem.task.read_policy(policy, problem.records.schema.target.name)
    messages = chain(
        _task_conflicts(problem),
        _label_conflicts(problem, config),
        _flag_conflicts(problem, config),
        method_named(config.method).conflicts(problem, config),
        _privileged_conflicts(problem, config),
    )
    if message := next(messages, None):
        raise InputError(message)


def _flags_for_privileged_data() -> list[str]:
    """Returns the names of the flags that do nothing without privileged data."""
    return [
        name for name, flag in CONFIG_FLAGS.items() if flag.metadata.get("needs") == "privileged"
    ]


def _task_conflicts(problem: LearningProblem) -> Iterator[str]:
    """Yields a message for each given flag that belongs to another task."""
    task = problem.task
    defaults = TrainOptions().given()
    for other_task in TASKS.values():
        for name in other_task.policy_flags:
            if name not in task.policy_flags and problem.given.get(name) != defaults.get(name):
                instead = " or ".join(f"--{flag}" for flag in task.policy_flags)
                yield (
                    f"--{name} is for {other_task.noun}, and {problem.records.folder} has "
                    f"{task.noun}. Remove it, or use {instead}."
                )


def _label_conflicts(problem: LearningProblem, config: ModelConfig) -> Iterator[str]:
    """Yields a message if the labels are too few for the config to learn from."""
    records = problem.records
    if needs_class_descriptions(records):
        if not config.uses_class_names:
            yield (
                f"{records.folder} has few labels, or a class without any, so the model must know "
                f"its --class_names. Only a linear head on a frozen {TEXT_BACKBONE} does. Remove "
                "the flags that choose another, or label more cases."
            )
        return
    targets = problem.task.truth(records, records.labelled("train")).targets
    if len(np.unique(targets, axis=0)) < 2:
        yield (
            f"{records.folder} has fewer than two classes or amounts among its training cases. "
            "Correct the split column, or remove it, and run `records` again."
        )


def _flag_conflicts(problem: LearningProblem, config: ModelConfig) -> Iterator[str]:
    """Yields a message for each flag that can't be obeyed, among those common to all methods."""
    given = problem.given
    records = problem.records
    if config.backbone == KERAS_VGG16:
        yield f"--backbone={KERAS_VGG16} is not known. Use vgg16, or give Keras's .h5 weights file."
    if "max_photo_ms" in given and ("plan" in given or not problem.input.needs_backbone):
        yield "--max_photo_ms is for planning among backbones: photos, and no --plan. Remove it."
    for name in ("time_budget", "max_photo_ms"):
        if name in given and given["recipe"] != "auto":
            yield f"--{name} is for --recipe=auto, not {given['recipe']}. Remove one of them."
    sub_bags = records.schema.sub_bags
    if len(config.slots) != len(sub_bags) or min(config.slots) < 1:
        yield (
            f"--slots={','.join(map(str, given['slots']))} does not suit the views "
            f"{', '.join(sub_bags)}. Give one number, or one for each, of at least 1."
        )
    if given.get("devices") and given["placement"] == "single":
        yield "--devices needs --placement=towers or --placement=replicas. Add one, or remove it."
    groups = group_count(records, records.labelled("train", "validation"))
    if given.get("folds", 0) > groups:
        yield f"--folds={given['folds']} is more than the {groups} labelled groups. Use fewer."


def _privileged_conflicts(problem: LearningProblem, config: ModelConfig) -> Iterator[str]:
    """Yields a message for each flag about privileged data that can't be obeyed."""
    given = problem.given
    kind = config.privileged
    if kind == "none":
        for name in _flags_for_privileged_data():
            if name in given:
                yield (
                    f"--{name} needs privileged data, and none is used. Remove it, or give "
                    "--privileged."
                )
    elif not any(getattr(entry, f"has_{kind}") for entry in problem.training_entries):
        yield f"--privileged={kind}: no training case has {kind}. Use --privileged=none."
    if given.get("privileged_method") == "direct":
        if kind == "captions":
            yield "--privileged_method=direct is for boxes. For captions, use slack."
        if "slack_lambda" in given or "slack_output" in given:
            yield "--slack_lambda and --slack_output need --privileged_method=slack. Remove them."
