"""Graph surgery on a Keras backbone: folding batch norm, and cutting it into blocks."""

from collections import Counter
from typing import Any

import keras
import numpy as np


def fold_batch_norm(model: keras.Model) -> keras.Model:
    """An equal model in which each convolution absorbs the stored statistics that follow it."""
    readers = Counter(id(tensor) for op in model.operations for tensor in _inputs(op))
    convolutions = {id(op.output): op for op in model.operations if type(op) is keras.layers.Conv2D}
    norm_after = {
        convolutions[id(op.input)].name: op
        for op in model.operations
        if isinstance(op, keras.layers.BatchNormalization)
        and id(op.input) in convolutions
        and readers[id(op.input)] == 1
        and convolutions[id(op.input)].activation is keras.activations.linear
    }
    if not norm_after:
        return model
    absorbed = {norm.name for norm in norm_after.values()}

    def rebuild(layer: keras.Operation, *inputs: Any, **options: Any) -> Any:
        if layer.name in absorbed:
            return inputs[0]
        if layer.name in norm_after:
            return _folded(layer, norm_after[layer.name])(*inputs)
        copy = type(layer).from_config(layer.get_config())
        outputs = copy(*inputs, **options)
        if isinstance(layer, keras.Layer):  # Not so for `a + b` and the like.
            copy.set_weights(layer.get_weights())
        return outputs

    plain = keras.Model(model.inputs[0], model.outputs[0])
    return keras.models.clone_model(plain, clone_function=lambda same: same, call_function=rebuild)


def _folded(conv: keras.layers.Conv2D, norm: keras.layers.BatchNormalization) -> keras.Layer:
    gain = (np.asarray(norm.gamma) if norm.scale else 1.0) / np.sqrt(
        np.asarray(norm.moving_variance) + norm.epsilon
    )
    bias = (np.asarray(conv.bias) if conv.use_bias else 0.0) - np.asarray(norm.moving_mean)
    shift = np.asarray(norm.beta) if norm.center else 0.0
    folded = keras.layers.Conv2D.from_config(
        {**conv.get_config(), "use_bias": True, "kernel_initializer": "zeros"}
    )
    folded.build(conv.input.shape)
    folded.set_weights([np.asarray(conv.kernel) * gain, bias * gain + shift])
    return folded


def cut_into_blocks(model: keras.Model) -> list[keras.Model]:
    """Cuts wherever one tensor carries everything: each layer of VGG, each residual block.

    Stretches without weights, such as pooling, stay with the block before them.
    """
    steps = [op for op in model.operations if not isinstance(op, keras.layers.InputLayer)]
    unread = Counter(id(tensor) for op in steps for tensor in _inputs(op))
    live = {id(model.inputs[0])}
    ends: list[keras.KerasTensor] = []
    has_weights = False
    for op in steps:
        unread.subtract(id(tensor) for tensor in _inputs(op))
        outputs = keras.tree.flatten(op.output)
        live = {tensor for tensor in live if unread[tensor]} | {id(out) for out in outputs}
        has_weights |= bool(getattr(op, "weights", ()))
        if len(live) > 1 and op is not steps[-1]:
            continue
        if has_weights:
            ends.append(outputs[0])
        elif ends:
            ends[-1] = outputs[0]
        has_weights = False
    starts = [model.inputs[0], *ends[:-1]]
    return [keras.Model(start, end) for start, end in zip(starts, ends, strict=True)]


def chain_into_blocks(groups: list[list[keras.Layer]], image_size: int) -> list[keras.Model]:
    """One block for each group of layers, which feed one another in order."""
    blocks = []
    shape = (image_size, image_size, 3)
    for layers in groups:
        flowing = start = keras.Input(shape)
        for layer in layers:
            flowing = layer(flowing)
        blocks.append(keras.Model(start, flowing))
        shape = flowing.shape[1:]
    return blocks


def with_one_leading_token(block: keras.Model, patches: int) -> keras.Model:
    """A transformer's last block, changed to give a class token and then only the patches.

    Register tokens are dropped. The patches' mean stands in for no class token.
    """
    tokens = block.outputs[0]
    leading = tokens.shape[1] - patches
    if leading == 1:
        return block
    if leading == 0:
        parts = [keras.layers.GlobalAveragePooling1D(keepdims=True)(tokens), tokens]
    else:
        crops = (0, tokens.shape[1] - 1), (leading, 0)
        parts = [keras.layers.Cropping1D(crop)(tokens) for crop in crops]
    return keras.Model(block.inputs[0], keras.layers.Concatenate(axis=1)(parts))


def _inputs(op: keras.Operation) -> list[keras.KerasTensor]:
    return keras.tree.flatten(op.input)
