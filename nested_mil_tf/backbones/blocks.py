"""Rebuilds a Keras backbone as a chain of blocks, with its batch norms folded in."""

from collections import Counter
from typing import Any

import keras
import numpy as np


def fold_batch_norm(model: keras.Model) -> keras.Model:
    """Returns an equal model in which convolutions have absorbed the batch norms that follow them.

    It is equal at inference, where a batch norm uses its stored statistics.
    """
    norms_by_convolution = _foldable_norms(model)
    if not norms_by_convolution:
        return model
    absorbed_names = {norm.name for norm in norms_by_convolution.values()}

    # Keras calls this in place of each operation, to build the new model.
    def call_replacement(operation: keras.Operation, *inputs: Any, **options: Any) -> Any:
        if operation.name in absorbed_names:
            return inputs[0]
        if operation.name in norms_by_convolution:
            return _absorb_norm(operation, norms_by_convolution[operation.name])(*inputs)
        copy = type(operation).from_config(operation.get_config())
        outputs = copy(*inputs, **options)
        if isinstance(operation, keras.Layer):  # `a + b` and the like are no layers.
            copy.set_weights(operation.get_weights())
        return outputs

    return keras.models.clone_model(
        keras.Model(model.inputs[0], model.outputs[0]),
        clone_function=lambda operation: operation,
        call_function=call_replacement,
    )


def _foldable_norms(model: keras.Model) -> dict[str, keras.layers.BatchNormalization]:
    """Returns the batch norms that can be folded, each under the name of the convolution before it.

    That convolution must have no activation, and nothing but the norm may read its output.
    """
    reader_counts: Counter[int] = Counter()
    convolutions_by_output = {}
    for operation in model.operations:
        reader_counts.update(_input_ids(operation))
        is_convolution = type(operation) is keras.layers.Conv2D
        if is_convolution and operation.activation is keras.activations.linear:
            convolutions_by_output[id(operation.output)] = operation

    norms = {}
    for operation in model.operations:
        if isinstance(operation, keras.layers.BatchNormalization):
            source = id(operation.input)
            if source in convolutions_by_output and reader_counts[source] == 1:
                norms[convolutions_by_output[source].name] = operation
    return norms


def _absorb_norm(
    convolution: keras.layers.Conv2D, norm: keras.layers.BatchNormalization
) -> keras.Layer:
    """Returns one convolution that computes `norm(convolution(x))`."""
    gamma = np.asarray(norm.gamma) if norm.scale else 1.0
    beta = np.asarray(norm.beta) if norm.center else 0.0
    bias = np.asarray(convolution.bias) if convolution.use_bias else 0.0
    gain = gamma / np.sqrt(np.asarray(norm.moving_variance) + norm.epsilon)
    new_kernel = np.asarray(convolution.kernel) * gain
    new_bias = (bias - np.asarray(norm.moving_mean)) * gain + beta

    config = {**convolution.get_config(), "use_bias": True, "kernel_initializer": "zeros"}
    folded = keras.layers.Conv2D.from_config(config)
    folded.build(convolution.input.shape)
    folded.set_weights([new_kernel, new_bias])
    return folded


def cut_into_blocks(model: keras.Model) -> list[keras.Model]:
    """Cuts a model wherever later layers need only one tensor, so never across a skip connection.

    That is after each of VGG's layers, and after each of a ResNet's residual blocks. A stretch
    without weights, such as a pooling, stays with the block before it.
    """
    operations = [op for op in model.operations if not isinstance(op, keras.layers.InputLayer)]
    reads_left = Counter(tensor for operation in operations for tensor in _input_ids(operation))
    # The ids of the tensors that have been computed, and that a later operation needs.
    live = {id(model.inputs[0])}
    block_outputs: list[keras.KerasTensor] = []
    stretch_has_weights = False
    for operation in operations:
        reads_left.subtract(_input_ids(operation))
        outputs = keras.tree.flatten(operation.output)
        live = {tensor for tensor in live if reads_left[tensor]} | set(map(id, outputs))
        if getattr(operation, "weights", ()):
            stretch_has_weights = True
        can_cut_here = len(live) == 1 or operation is operations[-1]
        if not can_cut_here:
            continue
        if stretch_has_weights:
            block_outputs.append(outputs[0])
        elif block_outputs:
            block_outputs[-1] = outputs[0]
        stretch_has_weights = False
    block_inputs = [model.inputs[0], *block_outputs[:-1]]
    return [keras.Model(start, end) for start, end in zip(block_inputs, block_outputs, strict=True)]


def chain_into_blocks(groups: list[list[keras.Layer]], image_size: int) -> list[keras.Model]:
    """Returns one block for each group of layers. All the layers feed one another in order."""
    blocks = []
    shape = (image_size, image_size, 3)
    for layers in groups:
        block_input = keras.Input(shape)
        activations = block_input
        for layer in layers:
            activations = layer(activations)
        blocks.append(keras.Model(block_input, activations))
        shape = activations.shape[1:]
    return blocks


def with_one_leading_token(block: keras.Model, patch_count: int) -> keras.Model:
    """Returns a transformer's last block, changed to give a class token and then only the patches.

    Register tokens are dropped. If there is no class token, the patches' mean stands in for it.
    """
    tokens = block.outputs[0]
    leading_count = tokens.shape[1] - patch_count
    if leading_count == 1:
        return block
    if leading_count == 0:
        class_token = keras.layers.GlobalAveragePooling1D(keepdims=True)(tokens)
        patches = tokens
    else:
        class_token = keras.layers.Cropping1D((0, tokens.shape[1] - 1))(tokens)
        patches = keras.layers.Cropping1D((leading_count, 0))(tokens)
    return keras.Model(block.inputs[0], keras.layers.Concatenate(axis=1)([class_token, patches]))


def _input_ids(operation: keras.Operation) -> list[int]:
    return [id(tensor) for tensor in keras.tree.flatten(operation.input)]
