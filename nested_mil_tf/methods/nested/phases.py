"""How the nested network is trained: the paper's schedule, or the head and then the top blocks."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import Instances
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses
from nested_mil_tf.methods.miml.slack import BothStreams, alternation, caption_slack, caption_stream
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.tower_inputs import TowerInputs
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.optimiser import VariableGroup
from nested_mil_tf.train_loop.phase import MASKING_GRAPH, Phase, exponential_decay, warm_cosine
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import epoch_plans, single_photo_layouts

MOST_GRAPHS = 16
_TOWER_RATE = 0.03
_PHASE_2_RATE = 0.3
_PHOTOS_A_TOWER = 32
_PHASE_1_BAGS_PER_CLASS = 5


def nested_phases(network: NestedNetwork, trial: Trial[NestedConfig]) -> Iterator[Phase]:
    """Lazily, because a phase's cached inputs follow from the weights that the last one left."""
    planner = _Planner(network, trial)
    config = trial.config
    if config.paper_schedule or config.towers == "individual":
        yield planner.pretraining()
    if config.towers == "individual":
        yield from planner.paper() if config.phases_alone else ()
        return
    last = None
    for last in planner.paper() if config.paper_schedule else planner.head_then_top():
        yield last
    if config.uses_slack and last:
        stream, adapt = caption_stream(trial, config.for_method(MimlConfig, unit_length=False))

        def streams(batch: Batch, graph: Hashable, slack_learns: bool) -> BothStreams:
            losses = planner.label_losses(batch, graph, planner.start, training=not slack_learns)
            return BothStreams(losses, *caption_slack(stream, batch, slack_learns))

        yield from alternation(last, stream, streams, config, adapt)


def head_phase(network: NestedNetwork, trial: Trial[NestedConfig], embedded: Instances) -> Phase:
    """The head alone, on instances that are embedded already."""
    return next(_Planner(network, trial, embedded).head_then_top())


def phase_1_bags(counts: np.ndarray, enough: int) -> np.ndarray:
    """Marks the complete bags, widened to the next richest until there are `enough`."""
    richness = (counts > 0).sum(axis=1)
    return richness >= np.sort(richness)[::-1][min(enough, len(richness)) - 1]


class _Planner:
    def __init__(
        self, network: NestedNetwork, trial: Trial[NestedConfig], instances: Instances | None = None
    ) -> None:
        self._network, self._trial, self._config = network, trial, trial.config
        self._inputs = TowerInputs(network, trial, instances)
        counts = trial.records.counts[trial.train]
        commonest = Counter(map(tuple, (counts > 0).tolist())).most_common(MOST_GRAPHS)
        self._own_graphs = {configuration for configuration, _ in commonest}
        self._class_weights = self._balance() if self._config.balance_classes else None
        self.start = 0
        """The block at which the latest phase's instances enter."""

    def _balance(self) -> np.ndarray:
        """Square roots of inverse frequencies, scaled so that an average label weighs 1."""
        counts = self._trial.records.targets(self._trial.train).sum(axis=0)
        weights = np.maximum(counts, 1) ** -0.5
        return (weights * counts.sum() / max(weights @ counts, 1)).astype(np.float32)

    def label_losses(
        self, batch: Batch, graph: Hashable, start: int, training: bool, individual: bool = False
    ) -> LabelLosses:
        configuration = graph if isinstance(graph, tuple) else None
        model = self._network.graph(configuration, start, individual)
        logits = model([batch.instances, batch.slots], training=training)
        losses = self._network.task.losses(logits, batch.targets, batch.known)
        if self._class_weights is not None:
            losses *= 1 + batch.targets * (self._class_weights - 1)
        return LabelLosses(losses, batch.known)

    def pretraining(self) -> Phase:
        """Each tower and its classifier on single photos."""
        groups = [*self._classifiers(), *self._towers(0)]
        phase = self._phase("pretraining", groups, 0, self._config.epochs, individual=True)
        # Pretrained dense layers take the embeddings as they are.
        return phase if self._config.dense_layers else replace(phase, prepare=self._standardise)

    def paper(self) -> Iterator[Phase]:
        network, trial, epochs = self._network, self._trial, self._config.epochs
        enough = _PHASE_1_BAGS_PER_CLASS * network.task.outputs
        complete = trial.train[phase_1_bags(trial.records.counts[trial.train], enough)]
        alone = self._config.phases_alone
        head = self._classifiers() if alone else [self._head_group(network.head_variables)]
        groups = [*head, *self._towers(0, _PHASE_2_RATE)]
        phase_1 = self._phase(
            "phase 1", groups, 0, math.ceil(epochs / 2), complete, individual=alone
        )
        yield phase_1 if alone else replace(phase_1, prepare=self._standardise)
        yield self._phase_2("FC1", head, network.depth, 2 * epochs)
        for unlocked in range(1, network.depth + 1):
            start = network.depth - unlocked
            groups = self._towers(start, _PHASE_2_RATE**2)
            yield self._phase_2(f"CL {unlocked}", groups, start, math.ceil(epochs / 8))
        yield self._phase_2("FC2", head, network.depth, 2 * epochs)

    def head_then_top(self) -> Iterator[Phase]:
        network, config = self._network, self._config
        head = self._head_group(network.head_variables)
        from_scratch = network.backbone and not network.backbone.pretrained
        if from_scratch:
            phase = self._phase("all layers", [head, *self._towers(0)], 0, config.epochs)
        else:
            phase = self._phase("head", [head], network.depth, config.epochs)
        yield replace(phase, schedule=warm_cosine, prepare=self._standardise)
        if network.depth and not from_scratch:
            start = network.depth // 2
            groups = [
                replace(head, learning_rate=head.learning_rate * _PHASE_2_RATE),
                *self._towers(start),
            ]
            phase = self._phase("fine-tuning", groups, start, math.ceil(config.epochs / 5))
            yield replace(phase, schedule=warm_cosine)

    def _phase_2(
        self, name: str, groups: Sequence[VariableGroup], start: int, epochs: int
    ) -> Phase:
        alone = self._config.phases_alone
        phase = self._phase(name, groups, start, epochs, richest_first=True, individual=alone)
        return replace(phase, keep="best_or_start" if self._config.keep_best else "last")

    def _phase(
        self,
        name: str,
        groups: Sequence[VariableGroup],
        lowest_unlocked: int,
        epochs: int,
        bags: np.ndarray | None = None,
        richest_first: bool = False,
        individual: bool = False,
    ) -> Phase:
        trial, config = self._trial, self._config
        chosen = trial.train if bags is None else bags
        start, feed, scorer = self._inputs.entering_at(lowest_unlocked, individual)
        self.start = start
        sampling = config.sampling(random_crops=start == 0 and self._network.depth > 0)

        def loss(batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
            losses = self.label_losses(batch, graph, start, True, individual)
            return {"loss": tf.reduce_sum(losses.values, axis=1)}

        phase = Phase(
            name=name,
            groups=groups,
            plan_epoch=lambda random: epoch_plans(
                trial.records, chosen, sampling, config.batch_size, random, richest_first
            ),
            feed=feed,
            loss=loss,
            epochs=epochs,
            batch_size=config.batch_size,
            schedule=exponential_decay,
            validate=TrialData(trial).validator(scorer),
            keep="best" if config.keep_best else "last",
            graph_of=lambda layout: (
                layout.configuration if layout.configuration in self._own_graphs else MASKING_GRAPH
            ),
        )
        if not individual:
            return phase
        photos = _PHOTOS_A_TOWER * len(self._network.towers)
        return replace(
            phase,
            plan_epoch=lambda random: single_photo_layouts(
                trial.records, chosen, sampling, photos, random
            ),
            batch_size=photos,
            graph_of=lambda layout: (
                layout.configuration if all(layout.configuration) else MASKING_GRAPH
            ),
        )

    def _classifiers(self) -> list[VariableGroup]:
        """Dense layers that come pretrained learn at the towers' rate."""
        layers = [classifier.layers for classifier in self._network.classifiers]
        new = [variable for own in layers for variable in own[-1].trainable_variables]
        dense = [v for own in layers for layer in own[:-1] for v in layer.trainable_variables]
        rate = self._trial.backbone_rate(_TOWER_RATE)
        return [self._head_group(new), *[VariableGroup(dense, rate)] * bool(dense)]

    def _head_group(self, variables: Sequence[keras.Variable]) -> VariableGroup:
        return VariableGroup(variables, self._config.learning_rate, self._config.weight_decay)

    def _towers(self, start: int, factor: float = 1) -> list[VariableGroup]:
        blocks = [block for tower in self._network.towers for block in tower.blocks[start:]]
        variables = [variable for block in blocks for variable in block.trainable_variables]
        rate = factor * self._trial.backbone_rate(_TOWER_RATE)
        return [VariableGroup(variables, rate)] if variables else []

    def _standardise(self) -> None:
        self._network.standardise(list(TrialData(self._trial).sample_features(self._network)))
