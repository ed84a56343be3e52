"""Training with a slack stream, for either model (equation 8)."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.methods.miml.annotations import training_captions
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses, slack_gap
from nested_mil_tf.methods.miml.stream import Stream
from nested_mil_tf.storage.weights import by_name
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.phase import Loss, Phase
from nested_mil_tf.train_loop.trial import Trial

_ROUNDS = 2
_SLACK_SEED = 100
_SLACK_LEARNING_RATE = 1e-3
_LATER_RATE = 0.3


class BothStreams(NamedTuple):
    losses: LabelLosses
    slack: tf.Tensor
    """F*(X*), [bags, classes]."""
    has_privileged: tf.Tensor
    """[bags], 1 or 0."""


TwoStreams = Callable[[Batch, Hashable, bool], BothStreams]
"""Runs both streams on a batch and its graph; the flag says that the slack stream is learning."""


def slack_stream(trial: Trial, config: MimlConfig, width: int) -> Stream:
    """Shaped by `design`, and kept in the trial's checkpoint."""
    seeded, outputs = replace(config, seed=config.seed + _SLACK_SEED), trial.workspace.task.outputs
    with trial.workspace.placement.scope():
        stream = trial.reused("slack", lambda: Stream(seeded, width, outputs))
    trial.track("slack", by_name({"stream": stream.variables}))
    return stream


def caption_stream(trial: Trial, config: MimlConfig) -> tuple[Stream, Callable[[], None]]:
    """A slack stream over the captions, and the function that standardises it."""
    vectors = training_captions(trial).vectors
    stream = slack_stream(trial, replace(config, neighbours=0), vectors.shape[1])
    return stream, lambda: stream.standardiser.adapt([vectors], same_units=True)


def caption_slack(stream: Stream, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The slack output for a bag of vectors, and which bags have any."""
    vectors, present = batch.extras["captions"], batch.extras["has_caption"]
    rows = tf.reshape(tf.range(tf.size(present)), tf.shape(present))
    flat = tf.reshape(vectors, [-1, vectors.shape[-1]])
    scores = stream.score(flat, tf.where(present, rows, -1), training)
    return scores.maxima(), tf.cast(tf.reduce_any(present, axis=1), tf.float32)


def privileged_loss(streams: TwoStreams, config: ModelConfig, slack_learns: bool) -> Loss:
    def loss(batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        losses, slack, has_privileged = streams(batch, graph, slack_learns)
        gap = slack_gap(
            losses,
            slack if slack_learns else tf.stop_gradient(slack),
            config.slack_output == "label",
        )
        gap *= has_privileged[:, None]
        penalty = tf.reduce_sum(gap**2, axis=1)
        if slack_learns:
            return {"loss": penalty}
        task = tf.reduce_sum(losses.values, axis=1)
        # The penalty scales the task's gradient by 1 + 2 lambda gap, which can be negative.
        reversed_gradient = tf.cast(1 + 2 * config.slack_lambda * gap < 0, tf.float32)
        return {
            "loss": task + config.slack_lambda * penalty,
            "task_loss": task,
            "reversed_gradient_share": tf.reduce_mean(reversed_gradient, axis=1),
        }

    return loss


def alternation(
    first: Phase,
    stream: Stream,
    streams: TwoStreams,
    config: ModelConfig,
    adapt: Callable[[], None],
) -> list[Phase]:
    """What follows the loss stream's `first` phase: each stream learns while the other is fixed."""
    phases = []
    for turn in range(1, _ROUNDS + 1):
        slack_turn = replace(
            first,
            name=f"slack stream {turn}",
            groups=stream.variable_groups(_SLACK_LEARNING_RATE),
            loss=privileged_loss(streams, config, slack_learns=True),
            epochs=int(np.ceil(first.epochs / 8)),
            validate=dict,
            keep="last",
            prepare=adapt if turn == 1 else lambda: None,
        )
        loss_turn = replace(
            first,
            name=f"loss stream {turn}",
            groups=[replace(g, learning_rate=g.learning_rate * _LATER_RATE) for g in first.groups],
            loss=privileged_loss(streams, config, slack_learns=False),
            epochs=int(np.ceil(first.epochs / 4)),
            keep="best" if config.keep_best else "last",
            prepare=lambda: None,
        )
        phases += [slack_turn, loss_turn]
    return phases
