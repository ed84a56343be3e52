"""How MIML-FCN and MIML-FCN+ are trained."""

from collections.abc import Hashable
from dataclasses import replace

import keras
import tensorflow as tf

from nested_mil_tf.layers.pooling import weighted_mean
from nested_mil_tf.methods.miml.annotations import privileged_extras
from nested_mil_tf.methods.miml.boxes import Matches, direct_loss, match_regions, pi_pooling
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses, logistic_loss, ranking_loss, square_loss
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.slack import (
    BothStreams,
    alternation,
    caption_slack,
    caption_stream,
    slack_stream,
)
from nested_mil_tf.methods.miml.stream import InstanceScores, Stream
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.optimiser import VariableGroup
from nested_mil_tf.train_loop.phase import Phase, warm_cosine
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import epoch_plans

_BACKBONE_RATE = 0.03
# Scoring twice pays once most of a bag's instances win no label.
_INSTANCES_PER_WINNER = 8


def miml_phases(
    network: MimlNetwork, trial: Trial[MimlConfig], view: type[TrialData] = TrialData
) -> list[Phase]:
    config, records, data = trial.config, trial.records, view(trial)
    with trial.workspace.placement.scope():
        objective = trial.reused(
            "objective", lambda: MimlObjective(network, _few_instances_win(trial))
        )
    trial.track("sampling", {"draws": objective.draws.state})
    groups = network.stream.variable_groups(config.learning_rate, config.weight_decay)
    if network.blocks:
        backbone = [variable for block in network.blocks for variable in block.trainable_variables]
        groups.append(VariableGroup(backbone, trial.backbone_rate(_BACKBONE_RATE)))

    def adapt(stream: Stream) -> None:
        stream.standardiser.adapt(data.sample_features(network), trial.encoder.same_units)

    loss_stream = Phase(
        name="loss stream",
        groups=groups,
        plan_epoch=lambda random: epoch_plans(
            records,
            trial.train,
            config.sampling(),
            config.batch_size,
            random,
            by_configuration=False,
        ),
        feed=data.feed(extras=privileged_extras(trial)),
        loss=objective.loss,
        epochs=config.epochs,
        batch_size=config.batch_size,
        schedule=warm_cosine,
        validate=data.validator(data.network_scorer(network)),
        keep="best" if config.keep_best else "last",
        prepare=lambda: adapt(network.stream),
    )
    first = [loss_stream]
    if config.warm_up_epochs:
        warm_up = replace(
            loss_stream, name="warm-up", loss=objective.mean_pooled_loss, validate=dict
        )
        first = [
            replace(warm_up, epochs=config.warm_up_epochs),
            replace(loss_stream, prepare=lambda: None),
        ]
    if not config.uses_slack:
        return first
    if config.privileged == "captions":
        slack, adapt_slack = caption_stream(trial, config)
    else:
        slack = slack_stream(trial, config, network.width)

        def adapt_slack() -> None:
            adapt(slack)

    def streams(batch: Batch, graph: Hashable, slack_learns: bool) -> BothStreams:
        return objective.both_streams(slack, batch, slack_learns)

    return [*first, *alternation(loss_stream, slack, streams, config, adapt_slack)]


def _few_instances_win(trial: Trial[MimlConfig]) -> bool:
    if trial.config.pool_filters:
        return False
    records = trial.records
    per_bag = records.counts.clip(max=trial.config.slots).sum(axis=1).mean()
    return (
        trial.encoder.has_regions or per_bag > _INSTANCES_PER_WINNER * trial.workspace.task.outputs
    )


class MimlObjective:
    """With `winners_only`, only the instances that a loss depends on get a backward pass."""

    def __init__(self, network: MimlNetwork, winners_only: bool) -> None:
        self._network = network
        self._config = network.config
        self._winners_only = winners_only
        self._pointwise = logistic_loss if network.config.loss == "logistic" else square_loss
        self.draws = keras.random.SeedGenerator(network.config.seed)

    def loss(self, batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        embedded, rows_by_bag = self._instances(batch)
        if (self._config.privileged, self._config.privileged_method) != ("boxes", "direct"):
            losses = self._label_losses(self._scores(embedded, rows_by_bag, True), batch)
            return {"loss": tf.reduce_sum(losses.values, axis=1)}
        matches = self._matches(batch, embedded, rows_by_bag, each_box=True)
        scores = self._scores(embedded, rows_by_bag, True, matches)
        task = tf.reduce_sum(self._label_losses(scores, batch).values, axis=1)
        direct = tf.reduce_sum(direct_loss(scores, matches, batch.targets, self._pointwise), axis=1)
        return {"loss": task + direct, "task_loss": task}

    def mean_pooled_loss(self, batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        scores = self._network.instance_scores(*self._instances(batch), training=True)
        means = weighted_mean(scores.values, tf.cast(scores.present, tf.float32))
        losses = self._pointwise(means, batch.targets, batch.known * self._network.trained_outputs)
        return {"loss": tf.reduce_sum(losses.values, axis=1)}

    def both_streams(self, slack: Stream, batch: Batch, slack_learns: bool) -> BothStreams:
        embedded, rows_by_bag = self._instances(batch)
        losses = self._label_losses(self._scores(embedded, rows_by_bag, not slack_learns), batch)
        if self._config.privileged == "captions":
            return BothStreams(losses, *caption_slack(slack, batch, slack_learns))
        matches = self._matches(batch, embedded, rows_by_bag, each_box=False)
        features = tf.stop_gradient(tf.reshape(embedded, [-1, self._network.width]))

        def needed(scores: InstanceScores) -> tf.Tensor:
            return scores.mark(scores.winners()) | tf.reduce_any(matches.on_box, axis=-1)

        scores = slack.score(features, rows_by_bag, slack_learns, needed if slack_learns else None)
        annotated = tf.gather(tf.pad(batch.extras["annotated"], [[1, 0]]), batch.slots + 1)
        pooled = pi_pooling(scores, matches.on_box, batch.targets)
        return BothStreams(losses, pooled, tf.reduce_max(annotated, axis=[1, 2]))

    def _instances(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        embedded = self._network.embed(batch.instances, batch.slots, batch.extras)
        return embedded, self._network.rows_by_bag(embedded, batch.slots, batch.extras)

    def _scores(
        self,
        embedded: tf.Tensor,
        rows_by_bag: tf.Tensor,
        training: bool,
        direct: Matches | None = None,
    ) -> InstanceScores:
        def needed(scores: InstanceScores) -> tf.Tensor:
            winners = scores.mark(scores.winners())
            if direct is None:
                return winners
            rivals = scores.mark(scores.winners(direct.clear))
            return winners | rivals | tf.reduce_any(direct.on_box, axis=-1)

        winners_only = training and self._winners_only
        return self._network.instance_scores(
            embedded, rows_by_bag, training, needed if winners_only else None
        )

    def _label_losses(self, scores: InstanceScores, batch: Batch) -> LabelLosses:
        maxima, known = scores.maxima(), batch.known * self._network.trained_outputs
        if self._config.loss != "ranking":
            return self._pointwise(maxima, batch.targets, known)
        shape = (2, tf.shape(maxima)[0], maxima.shape[1] + 1)
        draws = keras.random.uniform(shape, seed=self.draws)
        return ranking_loss(maxima, batch.targets, known, draws)

    def _matches(
        self, batch: Batch, embedded: tf.Tensor, rows_by_bag: tf.Tensor, each_box: bool
    ) -> Matches:
        extras = batch.extras
        corners = self._network.corners(embedded, extras)
        return match_regions(
            corners,
            extras["boxes"],
            extras["box_classes"],
            extras["annotated"],
            rows_by_bag,
            each_box,
            self._network.share_of_best_iou,
        )
