"""How MIML-FCN and MIML-FCN+ are trained."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.layers.pooling import weighted_mean
from nested_mil_tf.methods.miml.boxes import (
    Matches,
    direct_loss,
    is_annotated,
    match_regions,
    pi_pooling,
)
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses, logistic_loss, ranking_loss, square_loss
from nested_mil_tf.methods.miml.network import MimlNetwork
from nested_mil_tf.methods.miml.privileged import (
    BothStreams,
    CaptionSlack,
    alternating_phases,
    loss_turns,
    make_slack_stream,
    privileged_extras,
)
from nested_mil_tf.methods.miml.stream import InstanceScores, MarkNeeded, Stream
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.optimiser import VariableGroup
from nested_mil_tf.train_loop.phase import Phase, no_preparation, no_validation, warm_cosine
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans

_BACKBONE_SHARE_OF_RATE = 0.03
# With more instances a bag than this for each label, `winners_only` training is the quicker.
_INSTANCES_PER_WINNER = 8


def miml_phases(
    network: MimlNetwork, trial: Trial[MimlConfig], data: TrialData | None = None
) -> list[Phase]:
    """Returns the phases: an optional warm-up, the loss stream alone, and optional slack turns.

    In those turns, the slack stream and the loss stream each learn while the other is fixed.
    `data` gives the trial's batches, if they are not those of a plain `TrialData`.
    """
    data = data or TrialData(trial)
    config = trial.config
    with trial.workspace.placement.scope():
        objective = trial.reused(
            "objective", lambda: MimlObjective(network, winners_only=_few_instances_win(trial))
        )
    trial.track("sampling", {"draws": objective.draws.state})

    loss_stream = _loss_stream_phase(network, data, objective)
    phases = [loss_stream]
    if config.warm_up_epochs:
        warm_up = replace(
            loss_stream,
            name="warm-up",
            loss=objective.mean_pooled_loss,
            epochs=config.warm_up_epochs,
            validate=no_validation,
        )
        # The warm-up has standardised the stream, which must not be done again after it.
        phases = [warm_up, replace(loss_stream, prepare=no_preparation)]
    if config.uses_slack:
        phases += _slack_phases(network, data, objective, loss_stream)
    elif config.takes_turns_alone:
        phases += loss_turns(loss_stream, config)
    return phases


def _loss_stream_phase(network: MimlNetwork, data: TrialData, objective: "MimlObjective") -> Phase:
    """Returns the phase of plain MIML-FCN, which trains the stream and any fine-tuned backbone."""
    trial = data.trial
    config = trial.config
    groups = network.stream.variable_groups(config.learning_rate, config.weight_decay)
    if network.blocks:
        backbone = [variable for block in network.blocks for variable in block.trainable_variables]
        groups.append(VariableGroup(backbone, trial.backbone_rate(_BACKBONE_SHARE_OF_RATE)))

    def plan_epoch(random: np.random.Generator) -> Sequence[BatchPlan]:
        sampling = config.sampling()
        return epoch_plans(
            trial.records, trial.train, sampling, config.batch_size, random, by_configuration=False
        )

    return Phase(
        name="loss stream",
        groups=groups,
        plan_epoch=plan_epoch,
        feed=data.feed(extras=privileged_extras(trial)),
        loss=objective.loss,
        epochs=config.epochs,
        batch_size=config.batch_size,
        schedule=warm_cosine,
        validate=data.validator(data.network_scorer(network)),
        keep="best" if config.keep_best else "last",
        prepare=partial(_standardise, network.stream, network, data),
    )


def _slack_phases(
    network: MimlNetwork, data: TrialData, objective: "MimlObjective", loss_stream: Phase
) -> list[Phase]:
    """Returns the turns of MIML-FCN+CP for captions, or of MIML-FCN+BB for boxes."""
    trial = data.trial
    config = trial.config
    if config.privileged == "captions":
        captions = CaptionSlack(trial, config)
        run_with_captions = partial(objective.streams_with_captions, captions)
        return alternating_phases(
            loss_stream, config, captions.stream, captions.standardise, run_with_captions
        )
    slack_stream = make_slack_stream(trial, config, network.width)
    standardise = partial(_standardise, slack_stream, network, data)
    run_with_boxes = partial(objective.streams_with_boxes, slack_stream)
    return alternating_phases(loss_stream, config, slack_stream, standardise, run_with_boxes)


def _standardise(stream: Stream, network: MimlNetwork, data: TrialData) -> None:
    """Gives a stream the statistics of the training instances, as the network embeds them."""
    stream.standardiser.adapt(data.sample_features(network), data.trial.encoder.same_units)


def _few_instances_win(trial: Trial[MimlConfig]) -> bool:
    """Whether to train with `winners_only`, which pays if few instances are a label's highest.

    It adds a second forward pass for those few, and saves the backward pass of all others. With
    `pool_filters` each filter has its own highest instance, so they are not few.
    """
    if trial.config.pool_filters:
        return False
    if trial.encoder.has_regions:
        return True
    instances_a_bag = trial.records.counts.clip(max=trial.config.slots).sum(axis=1).mean()
    return instances_a_bag > _INSTANCES_PER_WINNER * trial.workspace.task.outputs


class MimlObjective:
    """The losses of a `MimlNetwork` on a batch.

    `graph` is the key that every `Loss` is given. MIML has one graph for all bags, and ignores it.
    With `winners_only`, only the instances that a loss depends on get a backward pass. The
    gradient is the same.
    """

    def __init__(self, network: MimlNetwork, winners_only: bool) -> None:
        self._network = network
        self._config = network.config
        self._winners_only = winners_only
        self._pointwise_loss = logistic_loss if network.config.loss == "logistic" else square_loss
        self.draws = keras.random.SeedGenerator(network.config.seed)
        """The ranking loss samples its labels from this, so a checkpoint must hold its state."""

    def loss(self, batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        """Returns L(Y, F(X)) of equation 5, plus `direct_loss` if boxes are direct targets."""
        embedded, rows_by_bag = self._embed(batch)
        has_direct_targets = self._config.privileged == "boxes" and not self._config.uses_slack
        if not has_direct_targets:
            scores = self._score(embedded, rows_by_bag, _mark_winners, training=True)
            return {"loss": self._label_losses(scores, batch).by_bag()}

        matches = self._match(batch, embedded, rows_by_bag, each_box=True)
        scores = self._score(embedded, rows_by_bag, partial(_mark_direct, matches), training=True)
        task_loss = self._label_losses(scores, batch).by_bag()
        box_losses = direct_loss(scores, matches, batch.targets, self._pointwise_loss)
        return {"loss": task_loss + tf.reduce_sum(box_losses, axis=1), "task_loss": task_loss}

    def mean_pooled_loss(self, batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
        """Returns the warm-up's loss, in which a bag's score is the mean of its instances'."""
        embedded, rows_by_bag = self._embed(batch)
        scores = self._network.instance_scores(embedded, rows_by_bag, training=True)
        means = weighted_mean(scores.values, tf.cast(scores.present, tf.float32))
        # Of two exclusive classes, only the marked one's output is trained.
        known = batch.known * self._network.trained_outputs
        return {"loss": self._pointwise_loss(means, batch.targets, known).by_bag()}

    def streams_with_captions(
        self, captions: CaptionSlack, batch: Batch, graph: Hashable, slack_learns: bool
    ) -> BothStreams:
        """Runs the loss stream on the instances and the slack stream on the captions (Figure 3b).

        Only the stream whose turn it is to learn runs in training mode.
        """
        embedded, rows_by_bag = self._embed(batch)
        scores = self._score(embedded, rows_by_bag, _mark_winners, training=not slack_learns)
        return captions.beside(self._label_losses(scores, batch), batch, slack_learns)

    def streams_with_boxes(
        self, slack_stream: Stream, batch: Batch, graph: Hashable, slack_learns: bool
    ) -> BothStreams:
        """Runs both streams of Figure 3a. They share the regions' features, and pool differently.

        Only the loss stream's gradient reaches a backbone.
        """
        embedded, rows_by_bag = self._embed(batch)
        scores = self._score(embedded, rows_by_bag, _mark_winners, training=not slack_learns)
        losses = self._label_losses(scores, batch)

        matches = self._match(batch, embedded, rows_by_bag, each_box=False)
        features = tf.stop_gradient(tf.reshape(embedded, [-1, self._network.width]))
        mark_needed = partial(_mark_pi_pooled, matches) if slack_learns else None
        slack_scores = slack_stream.score(features, rows_by_bag, slack_learns, mark_needed)
        slack = pi_pooling(slack_scores, matches.on_box, batch.targets)
        return BothStreams(losses, slack, is_annotated(batch.extras, batch.slots))

    def _embed(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the network's `embed` and `rows_by_bag` for a batch."""
        embedded = self._network.embed(batch.instances, batch.slots, batch.extras)
        return embedded, self._network.rows_by_bag(embedded, batch.slots, batch.extras)

    def _score(
        self, embedded: tf.Tensor, rows_by_bag: tf.Tensor, mark_needed: MarkNeeded, training: bool
    ) -> InstanceScores:
        """Runs the loss stream on every instance.

        In training with `winners_only`, only those that `mark_needed` picks get a backward pass.
        """
        shortcut = mark_needed if training and self._winners_only else None
        return self._network.instance_scores(embedded, rows_by_bag, training, shortcut)

    def _label_losses(self, scores: InstanceScores, batch: Batch) -> LabelLosses:
        """Pools the scores by the max, and returns the config's loss on that."""
        maxima = scores.maxima()
        known = batch.known * self._network.trained_outputs
        if self._config.loss != "ranking":
            return self._pointwise_loss(maxima, batch.targets, known)
        # Two draws for each label and for the threshold label, as `ranking_loss` takes them.
        shape = (2, tf.shape(maxima)[0], maxima.shape[1] + 1)
        draws = keras.random.uniform(shape, seed=self.draws)
        return ranking_loss(maxima, batch.targets, known, draws)

    def _match(
        self, batch: Batch, embedded: tf.Tensor, rows_by_bag: tf.Tensor, each_box: bool
    ) -> Matches:
        """Runs `match_regions` on the network's regions and the batch's boxes."""
        corners = self._network.corners(embedded, batch.extras)
        share_of_best = self._network.share_of_best_iou
        return match_regions(corners, batch.extras, rows_by_bag, each_box, share_of_best)


def _mark_winners(scores: InstanceScores) -> tf.Tensor:
    """Marks the instances that max pooling depends on."""
    return scores.is_winner()


def _mark_pi_pooled(matches: Matches, scores: InstanceScores) -> tf.Tensor:
    """Marks the instances that PI pooling depends on: the winners, and those on a box."""
    return scores.is_winner() | tf.reduce_any(matches.on_box, axis=-1)


def _mark_direct(matches: Matches, scores: InstanceScores) -> tf.Tensor:
    """Marks the winners, those on a box, and the highest clear of the boxes, for `direct_loss`."""
    return _mark_pi_pooled(matches, scores) | scores.is_winner(among=matches.clear)
