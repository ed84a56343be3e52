"""Options that can't be combined, with each other or with the records."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from nested_mil_tf.backbones.catalogue import KERAS_VGG16, KNOWS_NAMES
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.base import Assignment
from nested_mil_tf.methods.named_classes import needs_names
from nested_mil_tf.options import CONFIG_FLAGS, TrainOptions
from nested_mil_tf.tasks import TASKS
from tf_records.errors import InputError
from tf_records.splitting.folds import group_count


def check_combination(assignment: Assignment, config: ModelConfig, policy: ReviewPolicy) -> None:
    """Raises an InputError for the first conflict among the flags, the records and the config."""
    assignment.task.read_policy(policy, assignment.records.schema.target.name)
    messages = chain(
        _task_conflicts(assignment),
        _label_conflicts(assignment, config),
        _flag_conflicts(assignment, config),
        method_named(config.method).conflicts(assignment, config),
        _privileged_conflicts(assignment, config),
    )
    if message := next(messages, None):
        raise InputError(message)


def flags_for_privileged_data() -> list[str]:
    """Returns the names of the flags that do nothing without privileged data."""
    return [
        name for name, flag in CONFIG_FLAGS.items() if flag.metadata.get("needs") == "privileged"
    ]


def _task_conflicts(assignment: Assignment) -> Iterator[str]:
    """Yields a message for each given flag that belongs to another task."""
    task, defaults = assignment.task, TrainOptions().given()
    for other_task in TASKS.values():
        for name in other_task.policy_flags:
            if name not in task.policy_flags and assignment.given.get(name) != defaults.get(name):
                instead = " or ".join(f"--{flag}" for flag in task.policy_flags)
                yield (
                    f"--{name} is for {other_task.noun}, and {assignment.records.folder} has "
                    f"{task.noun}. Remove it, or use {instead}."
                )


def _label_conflicts(assignment: Assignment, config: ModelConfig) -> Iterator[str]:
    """Yields a message if the labels are too few for the config to learn from."""
    records = assignment.records
    if needs_names(records):
        if not config.reads_names:
            yield (
                f"{records.folder} has few labels, or a class without any, so the model must know "
                f"its --class_names. Only a linear head on a frozen {KNOWS_NAMES} does. Remove the "
                "flags that choose another, or label more cases."
            )
        return
    targets = assignment.task.truth(records, records.labelled("train")).targets
    if len(np.unique(targets, axis=0)) < 2:
        yield (
            f"{records.folder} has fewer than two classes or amounts among its training cases. "
            "Correct the split column, or remove it, and run `records` again."
        )


def _flag_conflicts(assignment: Assignment, config: ModelConfig) -> Iterator[str]:
    """Yields a message for each flag, of those that all methods have, that can't be obeyed."""
    given, records = assignment.given, assignment.records
    if config.backbone == KERAS_VGG16:
        yield f"--backbone={KERAS_VGG16} is not known. Use vgg16, or give Keras's .h5 weights file."
    if "max_photo_ms" in given and ("plan" in given or not assignment.input.needs_backbone):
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


def _privileged_conflicts(assignment: Assignment, config: ModelConfig) -> Iterator[str]:
    """Yields a message for each flag about privileged data that can't be obeyed."""
    given, kind = assignment.given, config.privileged
    if kind == "none":
        for name in flags_for_privileged_data():
            if name in given:
                yield (
                    f"--{name} needs privileged data, and none is used. Remove it, or give "
                    "--privileged."
                )
    elif not any(getattr(entry, f"has_{kind}") for entry in assignment.training_entries):
        yield f"--privileged={kind}: no training case has {kind}. Use --privileged=none."
    if given.get("privileged_method") == "direct":
        if kind == "captions":
            yield "--privileged_method=direct is for boxes. For captions, use slack."
        if "slack_lambda" in given or "slack_output" in given:
            yield "--slack_lambda and --slack_output need --privileged_method=slack. Remove them."
