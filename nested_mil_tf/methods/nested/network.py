"""The nested network: one set of weights, and a Keras functional graph for each configuration.

A tower C_j embeds each instance of sub-bag j, pooling merges them into O_j, and the head H takes
all the O_j side by side (Figure 1). A configuration is the set of sub-bags that a bag has. Its
graph holds only their towers, and gives the head zeros for the others ("Sub-bag dropout").
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.pooling_layers import make_pooling
from nested_mil_tf.methods.nested.array_network import head_input_parts
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.layers import (
    AveragedScores,
    ClassifyPresent,
    Tower,
    call_on,
    make_classifier,
    make_head,
)
from nested_mil_tf.storage.weights import variables_by_name
from nested_mil_tf.tasks import Task
from tf_records.records import Configuration


class _TowerOutput(NamedTuple):
    """One tower's part of a configuration's graph."""

    tower: int
    sub_bags: Sequence[int]
    """The tower's sub-bags that the configuration has."""
    embeddings: keras.KerasTensor
    """[bags, sub_bags, slots, width]."""
    present: keras.KerasTensor
    """[bags, sub_bags, slots] bool."""


class NestedNetwork:
    """A `KerasNetwork` of towers, pooling and a head.

    From a frozen encoder, instances arrive as embeddings and the towers have no blocks.
    """

    runs_on_arrays: ClassVar[bool] = False

    def __init__(
        self,
        config: NestedConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> None:
        """Makes every weight, each on its device. Graphs are built when they are first needed."""
        self.config = config
        self.task = task
        self._encoder = encoder
        self.backbone = None if encoder.frozen else encoder.backbone
        """The backbone that the towers copy, if they learn."""
        self.depth = self.backbone.depth if self.backbone else 0
        """How many blocks a tower has."""
        self.width = encoder.feature_width
        self.sub_bag_count = len(sub_bags)

        # Separate towers without blocks would all be the same one.
        if config.towers == "individual" or (config.towers == "separate" and self.depth > 0):
            self._sub_bags_of_tower = [[sub_bag] for sub_bag in range(self.sub_bag_count)]
            self._name_suffixes = [f":{name}" for name in sub_bags]
        else:
            self._sub_bags_of_tower = [list(range(self.sub_bag_count))]
            self._name_suffixes = [""]
        self.towers: list[Tower] = []
        self.classifiers: list[keras.Sequential] = []
        """One for each tower, or none."""
        for position in range(len(self._sub_bags_of_tower)):
            self._add_tower(position, devices)

        self._head_device = devices.head
        with tf.device(devices.head):
            self._make_pooling_and_head()
        self._graphs: dict[tuple[Configuration, int, bool], keras.Model] = {}
        """The models that `graph` has built, by its three arguments."""

    def _add_tower(self, position: int, devices: Devices) -> None:
        """Makes a tower on its device, and its classifier if the config has those."""
        config = self.config
        backbone = self.backbone
        width = self.width
        device = devices.tower(position, len(self._sub_bags_of_tower))
        with tf.device(device):
            tower = Tower(backbone, config.precision, width, config.unit_length, device, devices)
            self.towers.append(tower)
            if config.has_classifiers:
                classifier = make_classifier(config, backbone, width, self.task.outputs, position)
                self.classifiers.append(classifier)

    def _make_pooling_and_head(self) -> None:
        """Makes the pooling, and a head as wide as the embeddings that `pool_over` gives it."""
        config = self.config
        self.pooling = make_pooling(config.pooling, config.attention_units, config.seed)
        # A first call makes the weights of attention pooling.
        self.pooling(tf.zeros([1, 1, self.width]), tf.ones([1, 1], tf.bool))
        self.head = make_head(
            self.width * config.pooled_embeddings(self.sub_bag_count),
            self.task.outputs,
            hidden_width=config.head_width,
            dropout=config.dropout,
            seed=config.seed,
        )

    @property
    def variables(self) -> dict[str, keras.Variable]:
        """Returns every variable, by the name that it is stored under."""
        parts = {}
        for suffix, tower in zip(self._name_suffixes, self.towers, strict=True):
            parts[f"tower{suffix}"] = tower.variables
        parts["pooling"] = self.pooling.variables
        parts["head"] = self.head.variables
        # Not strict, since there may be no classifiers.
        for suffix, classifier in zip(self._name_suffixes, self.classifiers, strict=False):
            parts[f"classifier{suffix}"] = classifier.variables
        return variables_by_name(parts)

    @property
    def head_variables(self) -> list[keras.Variable]:
        """Returns all that learns above the towers."""
        return [*self.head.trainable_variables, *self.pooling.trainable_variables]

    def tower_of(self, sub_bag: int) -> Tower:
        """Returns the tower that embeds the sub-bag at this position."""
        return self.towers[sub_bag if len(self.towers) > 1 else 0]

    def graph(
        self, configuration: Configuration | None, start: int = 0, individual: bool = False
    ) -> keras.Model:
        """Returns the model that takes [instances, slots] to logits [bags, outputs].

        Args:
            configuration: the sub-bags whose towers the graph holds. With None it holds every
                tower, and serves any bag by masking.
            start: the block at which instances enter. At `depth`, they are embeddings.
            individual: whether to average the single-photo classifiers, and leave out the head.
        """
        configuration = configuration or self._full_configuration
        individual = individual or self.config.towers == "individual"
        key = (configuration, start, individual)
        if key not in self._graphs:
            self._graphs[key] = self._build_graph(configuration, start, individual)
        return self._graphs[key]

    @property
    def _full_configuration(self) -> Configuration:
        """Returns the configuration of a bag that has every sub-bag."""
        return (True,) * self.sub_bag_count

    def _build_graph(
        self, configuration: Configuration, start: int, individual: bool
    ) -> keras.Model:
        """Builds a new model for `graph`, on the weights that all share."""
        instances, slots = self._graph_inputs(start)
        tower_outputs = self._run_towers(instances, slots, configuration, start)
        if individual:
            logits = self._average_classifiers(tower_outputs)
        else:
            logits = call_on(self._head_device, self.head, self._pool(tower_outputs))
        return keras.Model([instances, slots], logits)

    def _graph_inputs(self, start: int) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Returns the inputs for instances that enter at block `start`, and for their slots."""
        if start < self.depth:
            block_input = self.towers[0].blocks[start].inputs[0]
            # Pixels are float32, and a later block's input is in the tower's precision.
            dtype = block_input.dtype if start else "float32"
            instances = keras.Input(block_input.shape[1:], dtype=dtype, name="instances")
        else:
            instances = keras.Input((self.width,), name="instances")
        return instances, keras.Input((self.sub_bag_count, None), dtype="int32", name="slots")

    def _run_towers(
        self,
        instances: keras.KerasTensor,
        slots: keras.KerasTensor,
        configuration: Configuration,
        start: int,
    ) -> list[_TowerOutput]:
        """Adds to a graph the towers of the sub-bags that `configuration` has."""
        outputs = []
        for position, tower in enumerate(self.towers):
            sub_bags = [j for j in self._sub_bags_of_tower[position] if configuration[j]]
            if sub_bags:
                tower_slots = ops.take(slots, sub_bags, axis=1)
                embeddings = tower(instances, tower_slots, start=start)
                outputs.append(_TowerOutput(position, sub_bags, embeddings, tower_slots >= 0))
        return outputs

    def _pool(self, tower_outputs: Sequence[_TowerOutput]) -> keras.KerasTensor:
        """Returns the head's input: the pooled embeddings, side by side."""
        parts = head_input_parts(
            self.config,
            pool_each_sub_bag=lambda: self._pool_each_sub_bag(tower_outputs),
            pool_whole_bag=lambda: self._pool_whole_bag(tower_outputs),
        )
        return ops.concatenate(parts, axis=-1)

    def _pool_whole_bag(self, tower_outputs: Sequence[_TowerOutput]) -> keras.KerasTensor:
        """Returns [bags, width], pooled over the slots of all sub-bags together."""
        embeddings = _merge_sub_bags([output.embeddings for output in tower_outputs])
        present = _merge_sub_bags([output.present for output in tower_outputs])
        return self.pooling(embeddings, present)

    def _pool_each_sub_bag(self, tower_outputs: Sequence[_TowerOutput]) -> list[keras.KerasTensor]:
        """Returns O_j, [bags, width], for every sub-bag in order; zeros for an absent one."""
        by_sub_bag: dict[int, keras.KerasTensor] = {}
        for output in tower_outputs:
            device = self.towers[output.tower].device
            pooled = call_on(device, self.pooling, output.embeddings, output.present)
            unstacked = ops.unstack(pooled, len(output.sub_bags), axis=1)
            by_sub_bag.update(zip(output.sub_bags, unstacked, strict=True))
        zeros = ops.zeros_like(next(iter(by_sub_bag.values())))
        return [by_sub_bag.get(sub_bag, zeros) for sub_bag in range(self.sub_bag_count)]

    def _average_classifiers(self, tower_outputs: Sequence[_TowerOutput]) -> keras.KerasTensor:
        """Returns the "individual nets" baseline: the mean estimate of a bag's single photos."""
        logits = []
        for output in tower_outputs:
            device = self.towers[output.tower].device
            classify = ClassifyPresent(self.classifiers[output.tower])
            logits.append(call_on(device, classify, output.embeddings, output.present))
        present = [output.present for output in tower_outputs]
        return AveragedScores(self.task)(_merge_sub_bags(logits), _merge_sub_bags(present))

    def run_blocks(
        self,
        instances: tf.Tensor,
        slots: tf.Tensor,
        start: int = 0,
        stop: int | None = None,
        pooled: bool = True,
    ) -> tf.Tensor:
        """Runs each instance through blocks `start` up to `stop` of its own sub-bag's tower.

        The outputs keep the instances' order, so `slots` holds for them too.
        """
        if len(self.towers) == 1:
            return self.towers[0].run_blocks(instances, start, stop, pooled)
        # Several towers are one for each sub-bag. Each runs on the instances that its slots name.
        slots_by_tower = tf.unstack(slots, self.sub_bag_count, axis=1)
        positions = []
        outputs = []
        for tower, tower_slots in zip(self.towers, slots_by_tower, strict=True):
            named, _ = tf.unique(tower_slots[tower_slots >= 0])
            positions.append(named)
            outputs.append(
                tower.run_blocks(tower.gather_on_host(instances, named), start, stop, pooled)
            )
        shape = tf.concat([tf.shape(instances)[:1], tf.shape(outputs[0])[1:]], axis=0)
        original_positions = tf.concat(positions, axis=0)[:, None]
        in_order = tf.scatter_nd(original_positions, tf.concat(outputs, axis=0), shape)
        return tf.ensure_shape(in_order, [None, *outputs[0].shape[1:]])

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns [instances, width]: each photo through all the blocks of its view's tower.

        A frozen encoder's features come back as they are. `extras` is unused, here and below: the
        `Network` protocol passes it for regions, which this network does not have.
        """
        return self.run_blocks(instances, slots)

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Standardises and pools what `embed` gave, and returns the logits [bags, outputs].

        It uses the graph that holds every tower and masks absent views, so the bags may differ in
        their views. The graph starts after the towers' last block, since `embed` has run them.
        """
        masking_graph = self.graph(configuration=None, start=self.depth)
        return masking_graph([embedded, slots], training=False)

    def instance_features(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        """Returns `embedded` itself, which already has one vector for each instance."""
        return embedded

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        """Returns nothing, since all of a bag's instances share in each score."""
        return {}

    def last_maps(self, pixels: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """Returns each photo's last feature map, before it is pooled, for HiResCAM.

        It comes from the towers if they were fine-tuned, and otherwise from the frozen encoder.
        """
        if self.backbone:
            return self.run_blocks(pixels, slots, pooled=False)
        assert self._encoder.backbone
        return self._encoder.backbone.run(self._encoder.blocks, pixels, 0, None, pooled=False)

    def standardise(self, features: Sequence[np.ndarray]) -> None:
        """Gives every tower the statistics of these batches of [instances, width]."""
        for tower in self.towers:
            tower.standardiser.adapt(features, self._encoder.same_units)


def _merge_sub_bags(parts: Sequence[keras.KerasTensor]) -> keras.KerasTensor:
    """Joins tensors [bags, sub_bags, slots, ...] into one of [bags, all slots, ...]."""
    merge = keras.layers.Reshape((-1, *parts[0].shape[3:]), dtype=parts[0].dtype)
    return merge(ops.concatenate(parts, axis=1))
