"""The nested network: one set of weights, and a Keras functional graph for each configuration."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from nested_mil_tf.encoders.base import Encoder, Tensors
from nested_mil_tf.layers.devices import Devices, call_on
from nested_mil_tf.layers.pooling import make_pooling
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.head import (
    AveragedScores,
    EachPresent,
    make_classifier,
    make_head,
)
from nested_mil_tf.methods.nested.towers import Tower
from nested_mil_tf.storage.weights import by_name
from nested_mil_tf.tasks import Task
from tf_records.records import Configuration


class _Embedded(NamedTuple):
    """One tower's part of a configuration's graph."""

    tower: int
    sub_bags: Sequence[int]
    embeddings: keras.KerasTensor
    present: keras.KerasTensor


class NestedNetwork:
    """From a frozen encoder, instances arrive as embeddings and the towers have no blocks."""

    def __init__(
        self,
        config: NestedConfig,
        encoder: Encoder,
        task: Task,
        sub_bags: Sequence[str],
        devices: Devices,
    ) -> None:
        self.config, self.task, self._encoder = config, task, encoder
        self.backbone = backbone = None if encoder.frozen else encoder.backbone
        self.depth = backbone.depth if backbone else 0
        self.width = width = encoder.feature_width
        self.sub_bag_count = count = len(sub_bags)
        separate = config.towers == "individual" or (config.towers == "separate" and self.depth > 0)
        self.served = [[j] for j in range(count)] if separate else [list(range(count))]
        """The sub-bags of each tower."""
        self._tower_names = [f":{name}" for name in sub_bags] if separate else [""]
        self.tower_devices = [devices.tower(at, len(self.served)) for at in range(len(self.served))]
        self._head_device = devices.head
        outputs = task.outputs
        self.towers: list[Tower] = []
        self.classifiers: list[keras.Sequential] = []
        for at, device in enumerate(self.tower_devices):
            with tf.device(device):
                self.towers.append(
                    Tower(backbone, config.precision, width, config.unit_length, device, devices)
                )
                if config.has_classifiers:
                    self.classifiers.append(make_classifier(config, backbone, width, outputs, at))
        with tf.device(devices.head):
            self.pooling = make_pooling(config.pooling, config.attention_units, config.seed)
            self.pooling(tf.zeros([1, 1, width]), tf.ones([1, 1], tf.bool))
            inputs = width * {"sub_bag": count, "bag": 1, "both": count + 1}[config.pool_over]
            self.head = make_head(inputs, config.head_width, outputs, config.dropout, config.seed)
        self._graphs: dict[tuple[Configuration, int, bool], keras.Model] = {}

    @property
    def variables(self) -> dict[str, keras.Variable]:
        layers = {
            **{f"tower{n}": own for n, own in zip(self._tower_names, self.towers, strict=True)},
            "pooling": self.pooling,
            "head": self.head,
            **{
                f"classifier{self._tower_names[at]}": own for at, own in enumerate(self.classifiers)
            },
        }
        return by_name({name: layer.variables for name, layer in layers.items()})

    @property
    def head_variables(self) -> list[keras.Variable]:
        return [*self.head.trainable_variables, *self.pooling.trainable_variables]

    def graph(
        self, configuration: Configuration | None, start: int = 0, individual: bool = False
    ) -> keras.Model:
        """Takes [instances, slots] to logits [bags, classes], holding only the present towers.

        Without a configuration, the graph holds every tower and masks by presence. Instances
        enter at block `start`. `individual` averages the single-photo classifiers instead.
        """
        individual |= self.config.towers == "individual"
        key = (configuration or (True,) * self.sub_bag_count, start, individual)
        if key not in self._graphs:
            self._graphs[key] = self._build(*key)
        return self._graphs[key]

    def _build(self, configuration: Configuration, start: int, individual: bool) -> keras.Model:
        inputs, embedded = self._towers_of(configuration, start)
        if individual:
            return keras.Model(inputs, self._averaged(embedded))
        return keras.Model(inputs, call_on(self._head_device, self.head, self._joined(embedded)))

    def _towers_of(
        self, configuration: Configuration, start: int
    ) -> tuple[list[keras.KerasTensor], list[_Embedded]]:
        if self.backbone and start < self.depth:
            entry = self.towers[0].blocks[start].inputs[0]
            instances = keras.Input(entry.shape[1:], dtype=entry.dtype if start else "float32")
        else:
            instances = keras.Input((self.width,))
        slots = keras.Input((self.sub_bag_count, None), dtype="int32")
        embedded = []
        for position, served in enumerate(self.served):
            if here := [j for j in served if configuration[j]]:
                own = ops.take(slots, here, axis=1)
                embeddings = self.towers[position](instances, own, start=start)
                embedded.append(_Embedded(position, here, embeddings, own >= 0))
        return [instances, slots], embedded

    def _joined(self, embedded: Sequence[_Embedded]) -> keras.KerasTensor:
        parts = []
        if self.config.pool_over != "bag":
            pooled: dict[int, keras.KerasTensor] = {}
            for position, here, embeddings, present in embedded:
                merged = call_on(self.tower_devices[position], self.pooling, embeddings, present)
                by_sub_bag = ops.unstack(merged, len(here), axis=1)
                pooled.update(zip(here, by_sub_bag, strict=True))
            absent = ops.zeros_like(next(iter(pooled.values())))
            parts = [pooled.get(j, absent) for j in range(self.sub_bag_count)]
        if self.config.pool_over != "sub_bag":
            whole = self.pooling(
                _by_bag([part.embeddings for part in embedded], self.width),
                _by_bag([part.present for part in embedded]),
            )
            parts = [whole, *(part * self.config.sub_bag_weight for part in parts)]
        return ops.concatenate(parts, axis=-1)

    def _averaged(self, embedded: Sequence[_Embedded]) -> keras.KerasTensor:
        logits = [
            call_on(self.tower_devices[at], EachPresent(self.classifiers[at]), embeddings, present)
            for at, _, embeddings, present in embedded
        ]
        return AveragedScores(self.task)(
            _by_bag(logits, logits[0].shape[-1]), _by_bag([part.present for part in embedded])
        )

    def embed(self, instances: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return self.advance(instances, slots)

    def advance(
        self,
        instances: tf.Tensor,
        slots: tf.Tensor,
        start: int = 0,
        stop: int | None = None,
        pooled: bool = True,
    ) -> tf.Tensor:
        """Runs each instance through blocks `start` to `stop` of its own sub-bag's tower."""
        if len(self.towers) == 1:
            return self.towers[0].advance(instances, start, stop, pooled)
        named = [tf.unique(own[own >= 0]).y for own in tf.unstack(slots, self.sub_bag_count, 1)]
        outputs = [
            tower.advance(tower.own(instances, own), start, stop, pooled)
            for tower, own in zip(self.towers, named, strict=True)
        ]
        places = tf.concat(named, axis=0)[:, None]
        shape = tf.concat([tf.shape(instances)[:1], tf.shape(outputs[0])[1:]], axis=0)
        joined = tf.scatter_nd(places, tf.concat(outputs, axis=0), shape)
        return tf.ensure_shape(joined, [None, *outputs[0].shape[1:]])

    def scores(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return self.graph(None, self.depth)([embedded, slots], training=False)

    def standardise(self, features: Sequence[np.ndarray]) -> None:
        for tower in self.towers:
            tower.standardiser.adapt(features, self._encoder.same_units)

    def head_inputs(self, embedded: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        inputs, towers = self._towers_of((True,) * self.sub_bag_count, self.depth)
        return keras.Model(inputs, self._joined(towers))([embedded, slots])

    @property
    def head_input_width(self) -> int:
        return self.head.input_shape[-1]

    def head_directions(self, vectors: np.ndarray) -> np.ndarray:
        gain = self.towers[0].standardiser.gain.numpy()
        # A text matches the embedding's first part, the token for the whole photo.
        vectors = np.pad(vectors, [(0, 0), (0, len(gain) - vectors.shape[1])])
        # Standardising stretched each feature by its gain, which this undoes.
        own = np.divide(vectors, gain, np.zeros_like(vectors), where=gain > 0).T
        copies = self.sub_bag_count if self.config.pool_over == "sub_bag" else 1
        return np.pad(
            np.tile(own, (copies, 1)), [(0, self.head_input_width - copies * len(own)), (0, 0)]
        )

    def set_head(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        self.head.set_weights([kernel, bias])

    def overviews(self, embedded: tf.Tensor, extras: Tensors) -> tf.Tensor:
        return embedded

    def last_maps(self, pixels: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """The backbone's output before it is pooled, from towers that learnt or else frozen."""
        if self.backbone:
            return self.advance(pixels, slots, pooled=False)
        assert self._encoder.backbone
        return self._encoder.backbone.run(self._encoder.blocks, pixels, 0, None, pooled=False)

    def winners(self, embedded: tf.Tensor, slots: tf.Tensor, extras: Tensors) -> Tensors:
        return {}


def _by_bag(parts: Sequence[keras.KerasTensor], *width: int) -> keras.KerasTensor:
    """Joins [bags, sub_bags, slots, ...] tensors into [bags, all slots, ...]."""
    return keras.layers.Reshape((-1, *width), dtype=parts[0].dtype)(ops.concatenate(parts, axis=1))
