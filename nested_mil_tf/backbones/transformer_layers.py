"""A vision transformer's layers, written so that oneDNN fuses each product with what follows it.

Run folders name these classes, their settings and their weights, so none of those may change.
A dense product called NAME has the weights NAME_kernel and NAME_bias, and maybe NAME_scale.
"""

from typing import Any

import keras
import tensorflow as tf

_HEAD_WIDTH = 64
_NORM_EPSILON = 1e-6
_register = keras.saving.register_keras_serializable("nested_mil")


class TransformerLayer(keras.layers.Layer):
    """Has a weight for each of the named `shapes`, which is zeros until it is loaded."""

    def __init__(
        self, shapes: dict[str, list[int]], tanh_gelu: bool = False, **kwargs: Any
    ) -> None:
        """Approximates GELU by tanh if `tanh_gelu`, as SigLIP was trained to."""
        super().__init__(**kwargs)
        self._settings = {"shapes": shapes, "tanh_gelu": tanh_gelu}
        self._tanh_gelu = tanh_gelu
        self.named_weights = {
            name: self.add_weight(shapes[name], "zeros", name=name) for name in sorted(shapes)
        }
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._settings

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def _weight(self, name: str) -> tf.Tensor:
        return tf.convert_to_tensor(self.named_weights[name])

    def _dense(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        """Applies the dense layer called `name` to [rows, width].

        DINOv2 scales some layers' outputs. That scale is multiplied into the kernel and the bias.
        """
        kernel = self._weight(f"{name}_kernel")
        bias = self._weight(f"{name}_bias")
        if f"{name}_scale" in self.named_weights:
            scale = self._weight(f"{name}_scale")
            kernel = kernel * scale
            bias = bias * scale
        return tf.nn.bias_add(rows @ kernel, bias)

    def _add_feed_forward(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns `rows + down(gelu(up(norm(rows))))`, the residual step after attention."""
        hidden = tf.nn.gelu(self._dense("up", _normalise(rows)), approximate=self._tanh_gelu)
        return rows + self._dense("down", hidden)


@_register
class PatchTokens(TransformerLayer):
    """Turns pixels into a token for each patch, behind the class token if there is one."""

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        """Takes [photos, size, size, 3] to [photos, tokens, width], with position embeddings."""
        kernel = self._weight("kernel")
        positions = self._weight("positions")
        maps = tf.nn.conv2d(pixels, kernel, strides=kernel.shape[0], padding="VALID")
        patches = tf.reshape(maps, [-1, maps.shape[1] * maps.shape[2], maps.shape[3]])
        # The class token and the convolution's bias are part of the position embeddings.
        leading_count = positions.shape[0] - patches.shape[1]
        return tf.pad(patches, [[0, 0], [leading_count, 0], [0, 0]]) + positions

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *self.named_weights["positions"].shape)


@_register
class AttentionBlock(TransformerLayer):
    """Adds self-attention and then a feed-forward network to tokens [photos, tokens, width].

    The gains and offsets of its two norms are part of the products that follow them.
    """

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        token_count, width = tokens.shape[1:]
        rows = tf.reshape(tokens, [-1, width])
        projected = self._dense("in", _normalise(rows))
        queries, keys, values = _split_heads(projected, parts=3, token_count=token_count)
        rows += self._dense("out", _attend(queries, keys, values))
        return tf.reshape(self._add_feed_forward(rows), [-1, token_count, width])


@_register
class LastNorm(TransformerLayer):
    """Is a layer norm with its gain and offset, since no product follows to absorb them."""

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return _normalise(tokens) * self._weight("gain") + self._weight("offset")


@_register
class AttentionPool(TransformerLayer):
    """Puts one token for the whole photo before the others: what a learnt query attends to."""

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        token_count, width = tokens.shape[1:]
        projected = self._dense("in", tf.reshape(tokens, [-1, width]))
        keys, values = _split_heads(projected, parts=2, token_count=token_count)
        query = tf.reshape(self._weight("query"), [1, -1, 1, _HEAD_WIDTH])
        pooled = self._add_feed_forward(self._dense("out", _attend(query, keys, values)))
        return tf.concat([pooled[:, None], tokens], axis=1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[1] + 1, input_shape[2])


def _normalise(values: tf.Tensor) -> tf.Tensor:
    """Gives the last axis a mean of 0 and a variance of 1. The arithmetic is always in float32."""
    centred = tf.cast(values, tf.float32)
    centred -= tf.reduce_mean(centred, axis=-1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, axis=-1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + _NORM_EPSILON), values.dtype)


def _split_heads(rows: tf.Tensor, parts: int, token_count: int) -> list[tf.Tensor]:
    """Splits [photos * tokens, parts * width] into parts [photos, heads, tokens, head width]."""
    heads = rows.shape[-1] // (parts * _HEAD_WIDTH)
    split = tf.reshape(rows, [-1, token_count, parts, heads, _HEAD_WIDTH])
    return tf.unstack(tf.transpose(split, [2, 0, 3, 1, 4]))


def _attend(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Returns dot-product attention with its heads joined, [photos * queries, width].

    The arguments are as `_split_heads` gives them, and the queries are scaled already.
    """
    mixed = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, keys.shape[1] * _HEAD_WIDTH])
