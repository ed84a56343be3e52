"""Learning from privileged bags through a slack stream (section 3.2), for either method.

The slack stream F* sees data that only training has, and learns to model the loss L of the loss
stream. The loss stream in turn minimises L + lambda |L - F*|^2, which is equation 8.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.base import ExtrasLoader
from nested_mil_tf.methods.miml.boxes import BoxExtras
from nested_mil_tf.methods.miml.captions import CaptionExtras
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses, slack_gap
from nested_mil_tf.methods.miml.stream import Stream
from nested_mil_tf.storage.weights import variables_by_name
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.phase import Loss, Phase, no_preparation, no_validation
from nested_mil_tf.train_loop.trial import Trial

_SLACK_SEED_OFFSET = 100
# A turn's epochs and learning rate, as shares of those of the loss stream's first phase.
_SLACK_TURN_SHARE_OF_EPOCHS = 1 / 8
_LOSS_TURN_SHARE_OF_EPOCHS = 1 / 4
_LOSS_TURN_SHARE_OF_RATE = 0.3


class BothStreams(NamedTuple):
    """What the two streams make of one batch."""

    losses: LabelLosses
    """The loss stream's L(Y, F(X))."""
    slack: tf.Tensor
    """The slack stream's F*(X*), [bags, classes]."""
    has_privileged: tf.Tensor
    """[bags]: 1 for a bag with privileged data, and else 0."""


RunBothStreams = Callable[[Batch, Hashable, bool], BothStreams]
"""Takes a batch, its graph's key, and whether it is the slack stream's turn to learn."""


def privileged_extras(trial: Trial) -> list[ExtrasLoader]:
    """Returns what adds the config's privileged data to batches. Only training bags get any."""
    if trial.config.privileged == "boxes":
        key = ("boxes", trial.train.tobytes())
        read_boxes = partial(BoxExtras, trial.records, trial.train, trial.workspace.task.classes)
        return [trial.workspace.memo.get(key, read_boxes)]
    if trial.config.privileged == "captions":
        return [_training_captions(trial)]
    return []


def _training_captions(trial: Trial) -> CaptionExtras:
    """Returns the training bags' captions, which are embedded once for all trials of a fold."""
    encoder = trial.config.caption_encoder
    key = ("captions", trial.train.tobytes(), encoder)
    return trial.workspace.memo.get(key, lambda: CaptionExtras(trial.records, trial.train, encoder))


def new_slack_stream(config: MimlConfig, width: int, outputs: int) -> Stream:
    """Returns a stream of the config's shape but another seed. Captions get no neighbour graph."""
    neighbours = 0 if config.privileged == "captions" else config.neighbours
    seed = config.seed + _SLACK_SEED_OFFSET
    return Stream(replace(config, seed=seed, neighbours=neighbours), width, outputs)


def make_slack_stream(trial: Trial, config: MimlConfig, width: int) -> Stream:
    """Returns a slack stream that is kept in the trial's checkpoint."""
    outputs = trial.workspace.task.outputs
    with trial.workspace.placement.scope():
        stream = trial.reused("slack", lambda: new_slack_stream(config, width, outputs))
    trial.track("slack", variables_by_name({"stream": stream.variables}))
    return stream


class CaptionSlack:
    """The slack stream over each bag's captions (Figure 3b)."""

    def __init__(self, trial: Trial, config: MimlConfig) -> None:
        self._vectors = _training_captions(trial).vectors
        width = self._vectors.shape[1]
        self.stream = make_slack_stream(trial, config, width)

    def standardise(self) -> None:
        """Gives the stream the mean and deviation of the training captions' vectors."""
        self.stream.standardiser.adapt([self._vectors], same_units=True)

    def beside(self, losses: LabelLosses, batch: Batch, slack_learns: bool) -> BothStreams:
        """Scores the batch's captions, and returns that with the loss stream's `losses`."""
        present = batch.extras["has_caption"]
        scores = self.stream.score_padded(batch.extras["captions"], present, training=slack_learns)
        has_captions = tf.cast(tf.reduce_any(present, axis=1), tf.float32)
        return BothStreams(losses, scores.maxima(), has_captions)


def privileged_loss(run_streams: RunBothStreams, config: ModelConfig, slack_learns: bool) -> Loss:
    """Returns the loss of one stream's turn: |L - F*|^2 for the slack stream, or equation 8.

    A bag without privileged data gets no penalty.
    """

    def loss(batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        losses, slack, has_privileged = run_streams(batch, graph, slack_learns)
        if not slack_learns:
            slack = tf.stop_gradient(slack)
        per_label = config.slack_output == "label"
        gap = slack_gap(losses, slack, per_label) * has_privileged[:, None]
        penalty = tf.reduce_sum(gap**2, axis=1)
        if slack_learns:
            # A slack stream that has learnt anything does better than one that always gives zero.
            gap_to_zero = slack_gap(losses, 0 * slack, per_label) * has_privileged[:, None]
            return {"loss": penalty, "loss_of_zero": tf.reduce_sum(gap_to_zero**2, axis=1)}
        task_loss = losses.by_bag()
        # The penalty scales the task's gradient by 1 + 2 lambda gap, which can be negative.
        is_reversed = tf.cast(1 + 2 * config.slack_lambda * gap < 0, tf.float32)
        return {
            "loss": task_loss + config.slack_lambda * penalty,
            "task_loss": task_loss,
            "reversed_gradient_share": tf.reduce_mean(is_reversed, axis=1),
        }

    return loss


def alternating_phases(
    plain: Phase,
    config: ModelConfig,
    slack_stream: Stream,
    standardise_slack: Callable[[], None],
    run_streams: RunBothStreams,
) -> list[Phase]:
    """Returns the turns in which each stream learns while the other is fixed.

    They follow `plain`, the phase that trained the loss stream alone, and take its batches.
    `standardise_slack` runs before the first of them.
    """
    phases = []
    for round_number, loss_turn in enumerate(loss_turns(plain, config), 1):
        slack_turn = replace(
            plain,
            name=f"slack stream {round_number}",
            groups=slack_stream.variable_groups(config.learning_rate),
            loss=privileged_loss(run_streams, config, slack_learns=True),
            epochs=math.ceil(plain.epochs * _SLACK_TURN_SHARE_OF_EPOCHS),
            validate=no_validation,
            keep="last",
            prepare=standardise_slack if round_number == 1 else no_preparation,
        )
        penalised = privileged_loss(run_streams, config, slack_learns=False)
        phases += [slack_turn, replace(loss_turn, loss=penalised)]
    return phases


def loss_turns(plain: Phase, config: ModelConfig) -> list[Phase]:
    """Returns the loss stream's turns after `plain`: shorter and slower, and with its loss."""
    slower_groups = [
        replace(group, learning_rate=group.learning_rate * _LOSS_TURN_SHARE_OF_RATE)
        for group in plain.groups
    ]
    return [
        replace(
            plain,
            name=f"loss stream {round_number}",
            groups=slower_groups,
            epochs=math.ceil(plain.epochs * _LOSS_TURN_SHARE_OF_EPOCHS),
            keep="best" if config.keep_best else "last",
            prepare=no_preparation,
        )
        for round_number in range(1, config.slack_rounds + 1)
    ]
