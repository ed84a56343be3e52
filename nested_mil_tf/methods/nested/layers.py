"""The nested network's layers: a sub-bag's tower, the head, and those of the individual nets."""

import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.backbone_weights import HeldWeights
from nested_mil_tf.backbones.building import serialise_block
from nested_mil_tf.backbones.dense_layers import dense_layers
from nested_mil_tf.layers.devices import Devices
from nested_mil_tf.layers.pooling import by_slot
from nested_mil_tf.layers.standardiser import Standardiser
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.tasks import TASKS, Task
from tf_records.pipeline.loaded import HOST


class Tower(keras.layers.Layer):
    """The paper's C_j, which embeds the photos of a sub-bag: a copy of the backbone's blocks.

    Without a backbone it has no blocks, and its instances are embeddings already. Either way it
    then standardises them, and with `unit_length` scales each to a mean square of 1.
    """

    def __init__(
        self,
        backbone: Backbone | None,
        precision: str,
        width: int,
        unit_length: bool,
        device: str | None = None,
        devices: Devices | None = None,
        **kwargs: Any,
    ) -> None:
        """Makes a tower that computes on `device`, and pads its batches as `devices` says."""
        super().__init__(autocast=False, **kwargs)
        self.supports_jit = False  # How many photos it gets depends on the slots' values.
        self.backbone = backbone
        self.precision = precision
        self.blocks = backbone.copy_blocks(precision) if backbone else []
        self.standardiser = Standardiser(width)
        self.width = width
        self.device = device
        self._padded_count = (devices or Devices()).padded_count
        self.unit_length = unit_length
        self.built = True

    def run_blocks(
        self, instances: tf.Tensor, start: int = 0, stop: int | None = None, pooled: bool = True
    ) -> tf.Tensor:
        """Runs blocks `start` up to `stop`. Pixels enter block 0, and embeddings leave the last.

        Without `pooled`, the last block gives its feature map instead.
        """
        if not self.backbone:
            return instances
        count = tf.shape(instances)[0]
        other_axes = [[0, 0]] * (instances.shape.rank - 1)
        padding = [[0, self._padded_count(count) - count], *other_axes]
        with tf.device(self.device):
            padded = tf.pad(instances, padding)
            return self.backbone.run(self.blocks, padded, start, stop, pooled)[:count]

    def gather_on_host(self, instances: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Picks this tower's instances on the host, so that its device is sent no other's."""
        with tf.device(HOST if self.device else None):
            return tf.gather(instances, positions)

    def call(self, instances: tf.Tensor, slots: tf.Tensor, start: int) -> tf.Tensor:
        """Returns the embedding in each of `slots`, and zeros in empty ones: [*slots.shape, width].

        `instances` enter at block `start`. Each goes through once, and only if a slot names it.
        """
        if start < len(self.blocks):
            # Only this tower's instances go through its blocks, so the slots are renumbered.
            is_filled = slots >= 0
            named, new_positions = tf.unique(slots[is_filled])
            instances = self.run_blocks(self.gather_on_host(instances, named), start)
            slots = tf.tensor_scatter_nd_update(slots, tf.where(is_filled), new_positions)
        with tf.device(self.device):
            embeddings = self.standardiser(instances)
            if self.unit_length:
                embeddings = tf.math.l2_normalize(embeddings, axis=-1) * self.width**0.5
            return by_slot(embeddings, slots)

    def compute_output_spec(self, instances: Any, slots: Any, start: int) -> keras.KerasTensor:
        """Tells Keras the shape that `call` gives, which depends on the slots alone."""
        return keras.KerasTensor((*slots.shape, self.width))

    def get_config(self) -> dict[str, Any]:
        """Describes the blocks as they are now, since a user may have locked some."""
        backbone = None
        if self.backbone:
            blocks = [serialise_block(self.backbone.name, block) for block in self.blocks]
            # As text, so that Keras leaves it to the backbone to build them.
            backbone = json.dumps(self.backbone.description | {"block_configs": blocks})
        settings = {name: getattr(self, name) for name in ("precision", "width", "unit_length")}
        return super().get_config() | settings | {"backbone": backbone}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        others = dict(config)
        backbone = None
        if description := others.pop("backbone"):
            backbone = Backbone(**json.loads(description), weights=HeldWeights(blocks=[]))
        return cls(backbone, **others)


def make_head(
    inputs: int, outputs: int, *, hidden_width: int, dropout: float, seed: int, number: int = 0
) -> keras.Sequential:
    """Returns the paper's H, from [..., inputs] to logits [..., outputs].

    It is linear if `hidden_width` is 0. `number` goes into the output layer's name, and must
    differ between the heads of one graph.
    """
    layers: list[keras.Layer] = [keras.Input((inputs,))]
    if hidden_width:
        glorot = keras.initializers.GlorotUniform(seed)
        layers.append(
            keras.layers.Dense(hidden_width, "relu", kernel_initializer=glorot, name="hidden")
        )
    if dropout:
        layers.append(keras.layers.Dropout(dropout, seed=seed))
    # A linear head is convex, so it has no symmetry for random weights to break.
    initial = keras.initializers.GlorotUniform(seed + 1) if hidden_width else "zeros"
    layers.append(keras.layers.Dense(outputs, kernel_initializer=initial, name=f"output_{number}"))
    return keras.Sequential(layers)


def make_classifier(
    config: NestedConfig, backbone: Backbone | None, inputs: int, outputs: int, number: int
) -> keras.Sequential:
    """Returns the classifier of single photos with which tower `number` is pretrained.

    It is linear, after the backbone's pretrained dense layers if the config has them. With its
    tower it makes the paper's C-bar, one of the "individual nets".
    """
    if not (backbone and config.dense_layers):
        return make_head(
            inputs, outputs, hidden_width=0, dropout=0.0, seed=config.seed, number=number
        )
    map_side = backbone.block_shapes[-1][0]
    pretrained = dense_layers(backbone.weights.dense, map_side, config.precision)
    layers: list[keras.Layer] = [keras.Input((inputs,))]
    for index, layer in enumerate(pretrained):
        layers += [layer, keras.layers.Dropout(config.dropout, seed=config.seed + index)]
    layers.append(keras.layers.Dense(outputs, kernel_initializer="zeros", name=f"output_{number}"))
    return keras.Sequential(layers)


class ClassifyPresent(keras.layers.Layer):
    """Classifies the present embeddings [..., width], and gives the others logits of zero."""

    def __init__(self, classifier: keras.Sequential, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classifier = classifier
        self.built = True

    def call(
        self, embeddings: tf.Tensor, present: tf.Tensor, training: bool | None = None
    ) -> tf.Tensor:
        coordinates = tf.where(present)
        logits = self.classifier(tf.gather_nd(embeddings, coordinates), training=training)
        outputs = logits.shape[-1]
        shape = tf.concat([tf.shape(present, tf.int64), [outputs]], axis=0)
        return tf.ensure_shape(tf.scatter_nd(coordinates, logits, shape), [*present.shape, outputs])

    def compute_output_spec(
        self, embeddings: Any, present: Any, training: Any = None
    ) -> keras.KerasTensor:
        """Tells Keras the shape that `call` gives: logits for every slot, present or not."""
        return keras.KerasTensor((*present.shape, self.classifier.output_shape[-1]))

    def get_config(self) -> dict[str, Any]:
        classifier = keras.saving.serialize_keras_object(self.classifier)
        return super().get_config() | {"classifier": classifier}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        classifier = keras.saving.deserialize_keras_object(config["classifier"])
        return cls(**config | {"classifier": classifier})


class AveragedScores(keras.layers.Layer):
    """Averages the estimates of a bag's present photos, as the paper's "individual nets" do.

    It takes logits [bags, slots, outputs], and gives the scores [bags, outputs] of that mean.
    """

    def __init__(self, task: Task, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._task = task

    def call(self, logits: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        return self._task.averaged(logits, present)

    def compute_output_shape(self, logits_shape: Any, present_shape: Any) -> Any:
        """Drops the axis of slots. Keras passes a shape for each of `call`'s arguments."""
        return (logits_shape[0], logits_shape[-1])

    def get_config(self) -> dict[str, Any]:
        """Names only the kind of task, which is all that an average depends on."""
        (kind,) = (name for name, task_type in TASKS.items() if task_type is type(self._task))
        return super().get_config() | {"task": kind}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"task": TASKS[config["task"]](classes=())})


class OnDevice(keras.layers.Layer):
    """Runs a layer on a device: `tf.device` around a functional graph places only variables."""

    def __init__(self, layer: keras.Layer, device: str) -> None:
        super().__init__(autocast=False)
        self.layer = layer
        self.device = device
        self.built = True

    def call(self, inputs: Sequence[Any], training: bool | None = None) -> Any:
        with tf.device(self.device):
            return self.layer(*inputs, training=training)

    def compute_output_spec(self, inputs: Sequence[Any], training: bool | None = None) -> Any:
        """Gives the wrapped layer's output shape. Keras passes all of `call`'s arguments."""
        return self.layer.compute_output_spec(*inputs)


def call_on(device: str | None, layer: keras.Layer, *inputs: Any) -> Any:
    """Calls `layer` in a functional graph so that it computes on `device`, if one is given."""
    if device:
        return OnDevice(layer, device)(list(inputs))
    return layer(*inputs)
