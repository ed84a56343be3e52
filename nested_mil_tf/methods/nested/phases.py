"""How the nested network is trained.

The paper's schedule is pretraining, Phase 1, and Phase 2 with its steps FC1, CL and FC2. Ours, for
far fewer bags, is the head and then the towers' top blocks.

FC1 and FC2 train the fully connected head, and CL the towers' convolutional layers. A block is
unlocked in a phase that trains it. A bag is the richer the more sub-bags it has.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from nested_mil_tf.encoders.base import InstanceLoader
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.methods.miml.losses import LabelLosses
from nested_mil_tf.methods.miml.privileged import BothStreams, CaptionSlack, alternating_phases
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.tower_inputs import TowerInputs
from nested_mil_tf.train_loop.feeds import Batch
from nested_mil_tf.train_loop.optimiser import VariableGroup
from nested_mil_tf.train_loop.phase import MASKING_GRAPH, Phase, exponential_decay, warm_cosine
from nested_mil_tf.train_loop.trial import Trial
from nested_mil_tf.train_loop.trial_data import TrialData
from tf_records.pipeline.batch_plans import BatchPlan, epoch_plans, single_photo_plans

MOST_GRAPHS = 16
"""The commonest configurations get a graph each, and the rest share one that masks."""

# Pretrained towers learn at this share of the head's rate.
_TOWER_SHARE_OF_RATE = 0.03
# What has learnt in an earlier phase goes on at this share of its rate.
_SLOWDOWN = 0.3
_SINGLE_PHOTOS_A_TOWER = 32
_PHASE_1_BAGS_PER_CLASS = 5


def nested_phases(network: NestedNetwork, trial: Trial[NestedConfig]) -> Iterator[Phase]:
    """Yields the phases that the trial's config asks for.

    Fit each before asking for the next: its cached inputs follow from the weights left before it.
    """
    config = trial.config
    builder = _PhaseBuilder(network, trial)
    if config.towers == "individual":
        yield builder.pretraining()
        if config.phases_alone:
            yield from builder.phases_1_and_2()
        return

    if config.paper_schedule:
        yield builder.pretraining()
        phases = builder.phases_1_and_2()
    else:
        phases = builder.head_then_top_blocks()
    for phase in phases:
        yield phase
    if config.uses_slack:
        yield from builder.turns_with_captions(last_phase=phase)


def head_phase(
    network: NestedNetwork, trial: Trial[NestedConfig], embedded: InstanceLoader
) -> Phase:
    """Returns a phase of the head alone, on instances that are embedded already."""
    return next(_PhaseBuilder(network, trial, embedded).head_then_top_blocks())


def phase_1_bags(counts: np.ndarray, enough: int) -> np.ndarray:
    """Marks the bags that Phase 1 trains on, from their `counts` [bags, sub_bags] of instances.

    The paper takes those of the full configuration. Where they are not `enough`, those with one
    sub-bag fewer join them, and so on.
    """
    sub_bag_counts = (counts > 0).sum(axis=1)
    richest_first = np.sort(sub_bag_counts)[::-1]
    fewest_sub_bags = richest_first[min(enough, len(counts)) - 1]
    return sub_bag_counts >= fewest_sub_bags


class _PhaseBuilder:
    """Makes the phases of one network and trial, which share their inputs' caches."""

    def __init__(
        self,
        network: NestedNetwork,
        trial: Trial[NestedConfig],
        instances: InstanceLoader | None = None,
    ) -> None:
        self._network = network
        self._trial = trial
        self._config = trial.config
        self._inputs = TowerInputs(network, trial, instances)
        has_sub_bag = trial.records.counts[trial.train] > 0
        commonest = Counter(map(tuple, has_sub_bag.tolist())).most_common(MOST_GRAPHS)
        self._common_configurations = {configuration for configuration, _ in commonest}
        self._class_weights = _class_weights(trial) if trial.config.balance_classes else None
        self._latest_start = 0
        """The block at which the latest phase's instances enter."""

    def pretraining(self) -> Phase:
        """Returns the phase in which each tower and its classifier learn from single photos."""
        phase = self._phase(
            "pretraining",
            [*self._classifier_groups(), *self._tower_groups(lowest_unlocked=0)],
            lowest_unlocked=0,
            epochs=self._config.epochs,
            individual=True,
        )
        if self._config.dense_layers:
            return phase  # Pretrained dense layers take the embeddings as they are.
        return replace(phase, prepare=self._standardise)

    def phases_1_and_2(self) -> Iterator[Phase]:
        """Yields the phases of the paper's section "Training phases".

        Phase 1 trains everything, on the bags that have every sub-bag. Phase 2 takes all bags: FC1
        trains the head, each CL step unlocks one more block from the top, and FC2 is as FC1.
        Individual nets take the same phases on single photos, with classifiers for the head.
        """
        network = self._network
        trial = self._trial
        epochs = self._config.epochs
        individual = self._config.phases_alone
        if individual:
            head = self._classifier_groups()
        else:
            head = [self._head_group(network.head_variables)]

        enough = _PHASE_1_BAGS_PER_CLASS * network.task.outputs
        phase_1 = self._phase(
            "phase 1",
            [*head, *self._tower_groups(lowest_unlocked=0, rate_factor=_SLOWDOWN)],
            lowest_unlocked=0,
            epochs=math.ceil(epochs / 2),
            bags=trial.train[phase_1_bags(trial.records.counts[trial.train], enough)],
            individual=individual,
        )
        yield phase_1 if individual else replace(phase_1, prepare=self._standardise)

        yield self._phase_2_step("FC1", head, network.depth, epochs=2 * epochs)
        for unlocked_count in range(1, network.depth + 1):
            lowest = network.depth - unlocked_count
            towers = self._tower_groups(lowest, rate_factor=_SLOWDOWN**2)
            name = f"CL {unlocked_count}"
            yield self._phase_2_step(name, towers, lowest, epochs=math.ceil(epochs / 8))
        yield self._phase_2_step("FC2", head, network.depth, epochs=2 * epochs)

    def head_then_top_blocks(self) -> Iterator[Phase]:
        """Yields the head's phase, and for towers that learn, one for their upper half too.

        Towers that start from random weights instead learn with the head, in one phase.
        """
        network = self._network
        epochs = self._config.epochs
        head = self._head_group(network.head_variables)
        if network.backbone and not network.backbone.pretrained:
            groups = [head, *self._tower_groups(lowest_unlocked=0)]
            phase = self._phase("all layers", groups, lowest_unlocked=0, epochs=epochs)
            yield replace(phase, schedule=warm_cosine, prepare=self._standardise)
            return

        phase = self._phase("head", [head], lowest_unlocked=network.depth, epochs=epochs)
        yield replace(phase, schedule=warm_cosine, prepare=self._standardise)
        if network.depth:
            lowest = network.depth // 2
            slower_head = replace(head, learning_rate=head.learning_rate * _SLOWDOWN)
            groups = [slower_head, *self._tower_groups(lowest)]
            phase = self._phase(
                "fine-tuning", groups, lowest_unlocked=lowest, epochs=math.ceil(epochs / 5)
            )
            yield replace(phase, schedule=warm_cosine)

    def turns_with_captions(self, last_phase: Phase) -> list[Phase]:
        """Returns MIML-FCN+'s turns after `last_phase`, with this network as the loss stream."""
        config = self._config
        start = self._latest_start
        captions = CaptionSlack(self._trial, config.for_method(MimlConfig, unit_length=False))

        def run_streams(batch: Batch, graph: Hashable, slack_learns: bool) -> BothStreams:
            losses = self._label_losses(batch, graph, start, training=not slack_learns)
            return captions.beside(losses, batch, slack_learns)

        return alternating_phases(
            last_phase, config, captions.stream, captions.standardise, run_streams
        )

    def _phase_2_step(
        self, name: str, groups: Sequence[VariableGroup], lowest_unlocked: int, epochs: int
    ) -> Phase:
        """Returns a step of Phase 2, on all bags, those with the most sub-bags first.

        With `keep_best`, a step that does not improve the validation score is undone.
        """
        phase = self._phase(
            name,
            groups,
            lowest_unlocked=lowest_unlocked,
            epochs=epochs,
            richest_first=True,
            individual=self._config.phases_alone,
        )
        return replace(phase, keep="best_or_start" if self._config.keep_best else "last")

    def _phase(
        self,
        name: str,
        groups: Sequence[VariableGroup],
        *,
        lowest_unlocked: int,
        epochs: int,
        bags: np.ndarray | None = None,
        richest_first: bool = False,
        individual: bool = False,
    ) -> Phase:
        """Returns a phase that trains `groups`, with the paper's exponential decay.

        `lowest_unlocked` is the lowest block among them, or the towers' depth if there is none.
        `bags` are by default all training bags. An `individual` phase takes their photos singly,
        through the classifiers and not the head.
        """
        trial = self._trial
        config = self._config
        chosen_bags = trial.train if bags is None else bags
        inputs = self._inputs.for_phase(lowest_unlocked, individual)
        self._latest_start = inputs.start
        feeds_pixels = inputs.start == 0 and self._network.depth > 0
        sampling = config.sampling(random_crops=feeds_pixels)
        batch_size = config.batch_size
        if individual:
            batch_size = _SINGLE_PHOTOS_A_TOWER * len(self._network.towers)

        def plan_epoch(random: np.random.Generator) -> Sequence[BatchPlan]:
            records = trial.records
            if individual:
                return single_photo_plans(records, chosen_bags, sampling, batch_size, random)
            return epoch_plans(records, chosen_bags, sampling, batch_size, random, richest_first)

        def loss(batch: Batch, graph: Hashable) -> dict[str, tf.Tensor]:
            losses = self._label_losses(
                batch, graph, inputs.start, training=True, individual=individual
            )
            return {"loss": losses.by_bag()}

        return Phase(
            name=name,
            groups=groups,
            plan_epoch=plan_epoch,
            feed=inputs.feed,
            loss=loss,
            epochs=epochs,
            batch_size=batch_size,
            schedule=exponential_decay,
            validate=TrialData(trial).validator(inputs.scorer),
            keep="best" if config.keep_best else "last",
            graph_of=_graph_of_single_photos if individual else self._graph_of_bags,
        )

    def _graph_of_bags(self, plan: BatchPlan) -> Hashable:
        """Returns the key of the batch's graph: its configuration if common, or the masking one."""
        is_common = plan.configuration in self._common_configurations
        return plan.configuration if is_common else MASKING_GRAPH

    def _label_losses(
        self, batch: Batch, graph: Hashable, start: int, *, training: bool, individual: bool = False
    ) -> LabelLosses:
        """Returns the task's loss through the graph with this key. For one label it is equation 2.

        The batch's instances enter at block `start`.
        """
        configuration = graph if isinstance(graph, tuple) else None
        model = self._network.graph(configuration, start, individual)
        logits = model([batch.instances, batch.slots], training=training)
        losses = self._network.task.losses(logits, batch.targets, batch.known)
        if self._class_weights is not None:
            # The labels that a bag has take their weights, and the others keep a weight of 1.
            losses *= 1 + batch.targets * (self._class_weights - 1)
        return LabelLosses(losses, batch.known)

    def _head_group(self, variables: Sequence[keras.Variable]) -> VariableGroup:
        """Returns the variables as a group at the config's full learning rate and weight decay."""
        return VariableGroup(variables, self._config.learning_rate, self._config.weight_decay)

    def _classifier_groups(self) -> list[VariableGroup]:
        """Returns the output layers at the head's rate, and any pretrained ones at the towers'."""
        new = []
        pretrained = []
        for classifier in self._network.classifiers:
            *lower_layers, output_layer = classifier.layers
            new += output_layer.trainable_variables
            for layer in lower_layers:
                pretrained += layer.trainable_variables
        groups = [self._head_group(new)]
        if pretrained:
            rate = self._trial.backbone_rate(_TOWER_SHARE_OF_RATE)
            groups.append(VariableGroup(pretrained, rate))
        return groups

    def _tower_groups(self, lowest_unlocked: int, rate_factor: float = 1) -> list[VariableGroup]:
        """Returns one group of all towers' blocks from `lowest_unlocked` up, if there are any."""
        variables = []
        for tower in self._network.towers:
            for block in tower.blocks[lowest_unlocked:]:
                variables += block.trainable_variables
        if not variables:
            return []
        rate = rate_factor * self._trial.backbone_rate(_TOWER_SHARE_OF_RATE)
        return [VariableGroup(variables, rate)]

    def _standardise(self) -> None:
        """Gives the towers the statistics of the training embeddings, as they are now."""
        self._network.standardise(list(TrialData(self._trial).sample_features(self._network)))


def _graph_of_single_photos(plan: BatchPlan) -> Hashable:
    """Returns the key of the graph for a batch of single photos, from any mix of views.

    Both graphs hold every tower. But if a view has no photo, only the masking graph's step leaves
    that view's tower unchanged.
    """
    return plan.configuration if all(plan.configuration) else MASKING_GRAPH


def _class_weights(trial: Trial) -> np.ndarray:
    """Returns the square roots of inverse frequencies, scaled so that an average label weighs 1."""
    counts = trial.records.label_matrix(trial.train).sum(axis=0)
    weights = np.maximum(counts, 1) ** -0.5
    return (weights * counts.sum() / max(weights @ counts, 1)).astype(np.float32)
