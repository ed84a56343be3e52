"""What a chosen model makes of bags in the records, from the features that training holds."""

import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Encoder
from nested_mil_tf.learners.combining import SeenInstances, combined
from nested_mil_tf.learners.summary import Summary
from nested_mil_tf.tasks.base import ErrorCues
from nested_mil_tf.train_loop.trial_data import FEATURES_PER_BATCH
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.trials.outcome import Chosen
from nested_mil_tf.trials.runner import TrialRunner
from tf_records.pipeline.batch_plans import whole_bag_plans
from tf_records.records import Records


def cells_of(records: Records, bags: np.ndarray) -> np.ndarray:
    """Strings [bags, columns]."""
    names = [column.name for column in records.description.columns]
    rows = [[records.entries[bag].columns.get(name, "") for name in names] for bag in bags]
    return np.array(rows, object).reshape(len(bags), len(names))


def adapted_summary(workspace: Workspace, encoder: Encoder, bags: np.ndarray) -> Summary:
    records = workspace.records
    layouts = whole_bag_plans(records, bags[records.counts[bags].any(axis=1)], FEATURES_PER_BATCH)
    batches = (batch.instances for batch in workspace.instances(encoder)(layouts))
    return Summary.adapted(batches, encoder.feature_width, encoder.same_units)


def summaries(
    workspace: Workspace, encoder: Encoder, summary: Summary, bags: np.ndarray
) -> np.ndarray:
    """[bags, width]; zeros for a bag without instances."""
    records = workspace.records
    has_any = records.counts[bags].any(axis=1)
    layouts = whole_bag_plans(records, bags[has_any], FEATURES_PER_BATCH)
    parts = [
        summary.of_bags(tf.constant(features), tf.constant(slots)).numpy()
        for features, slots in workspace.instances(encoder)(layouts)
    ]
    width = summary.width(records.counts.shape[1])
    return spread(np.concatenate([np.zeros((0, width), np.float32), *parts]), has_any)


def spread(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """`values` in the marked rows, and zeros in the others."""
    rows = np.zeros((len(marked), values.shape[1]), np.float32)
    rows[marked] = values
    return rows


def scores_of(
    runner: TrialRunner, chosen: Chosen, bags: np.ndarray, by_folds: bool = False
) -> tuple[np.ndarray, ErrorCues]:
    """By the members that are served, or `by_folds` by the trials that held each bag out."""
    parts, stack, counts = chosen.candidate.parts, chosen.stack, runner.records.counts[bags]
    has_any = counts.any(axis=1)
    members = [np.zeros((len(bags), runner.task.outputs), np.float32) for _ in parts]
    for scores, part in zip(members, parts, strict=True):
        for trial in part.trials if by_folds else [part.served]:
            own = has_any & (np.isin(bags, trial.fold[1]) if by_folds else True)
            scores[own] = part.weight * runner.scorer(trial)(bags[own])
    summarised = columns = None
    if stack:
        experts = stack.experts
        columns = experts.see(experts.encoder.read(cells_of(runner.records, bags)))
        if experts.summary and experts.joint_member is not None:
            encoder = runner.encoder(parts[experts.joint_member].served)
            summarised = summaries(runner.workspace, encoder, experts.summary, bags)
    total, error_cues = combined(stack, SeenInstances(members, summarised, counts), columns)
    return total.numpy(), error_cues
