"""A vision transformer's layers, written so that oneDNN fuses each product with what follows it.

Run folders name these classes and their settings, so neither may change.
"""

from typing import Any

import keras
import tensorflow as tf

_HEAD_WIDTH = 64
_stored = keras.saving.register_keras_serializable("nested_mil")


class _Layer(keras.layers.Layer):
    """Its weights are zeros of the named `shapes`, until they are loaded."""

    def __init__(
        self, shapes: dict[str, list[int]], tanh_gelu: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._settings = {"shapes": shapes, "tanh_gelu": tanh_gelu}
        self._tanh_gelu = tanh_gelu
        self.own = {
            name: self.add_weight(shapes[name], "zeros", name=name) for name in sorted(shapes)
        }
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._settings

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def _dense(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        kernel, bias = (tf.convert_to_tensor(self.own[f"{name}_{n}"]) for n in ("kernel", "bias"))
        if (scale := self.own.get(f"{name}_scale")) is not None:
            kernel, bias = kernel * scale, bias * scale
        return tf.nn.bias_add(rows @ kernel, bias)

    def _with_hidden_layer(self, rows: tf.Tensor) -> tf.Tensor:
        hidden = tf.nn.gelu(self._dense("up", _normalised(rows)), self._tanh_gelu)
        return rows + self._dense("down", hidden)


@_stored
class PatchTokens(_Layer):
    """Pixels to tokens with their positions, behind the class token if there is one."""

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        kernel, positions = (tf.convert_to_tensor(self.own[n]) for n in ("kernel", "positions"))
        maps = tf.nn.conv2d(pixels, kernel, kernel.shape[0], "VALID")
        patches = tf.reshape(maps, [-1, maps.shape[1] * maps.shape[2], maps.shape[3]])
        leading = positions.shape[0] - patches.shape[1]
        return tf.pad(patches, [[0, 0], [leading, 0], [0, 0]]) + positions

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *self.own["positions"].shape)


@_stored
class AttentionBlock(_Layer):
    """Its norms' gains and offsets are part of the products that follow them."""

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        count, width = tokens.shape[1:]
        rows = tf.reshape(tokens, [-1, width])
        queries, keys, values = _by_head(self._dense("in", _normalised(rows)), 3, count)
        rows += self._dense("out", _attended(queries, keys, values))
        return tf.reshape(self._with_hidden_layer(rows), [-1, count, width])


@_stored
class LastNorm(_Layer):
    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return _normalised(tokens) * self.own["gain"] + self.own["offset"]


@_stored
class AttentionPool(_Layer):
    """Puts one token for the whole photo before the others: what a learnt query attends to."""

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        count, width = tokens.shape[1:]
        keys, values = _by_head(self._dense("in", tf.reshape(tokens, [-1, width])), 2, count)
        query = tf.reshape(tf.convert_to_tensor(self.own["query"]), [1, -1, 1, _HEAD_WIDTH])
        pooled = self._with_hidden_layer(self._dense("out", _attended(query, keys, values)))
        return tf.concat([pooled[:, None], tokens], axis=1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[1] + 1, input_shape[2])


def _normalised(values: tf.Tensor) -> tf.Tensor:
    centred = tf.cast(values, tf.float32)
    centred -= tf.reduce_mean(centred, axis=-1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, axis=-1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-6), values.dtype)


def _by_head(rows: tf.Tensor, parts: int, count: int) -> list[tf.Tensor]:
    """[photos * count, parts * width] to `parts` of [photos, heads, count, head's width]."""
    heads = rows.shape[-1] // (parts * _HEAD_WIDTH)
    split = tf.reshape(rows, [-1, count, parts, heads, _HEAD_WIDTH])
    return tf.unstack(tf.transpose(split, [2, 0, 3, 1, 4]))


def _attended(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """[photos * queries, width]. The queries are scaled already."""
    mixed = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True)) @ values
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, keys.shape[1] * _HEAD_WIDTH])
