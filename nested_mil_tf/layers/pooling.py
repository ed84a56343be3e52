"""Merging the embeddings in a sub-bag's slots: the nested paper's aggregation function f_a.

These functions take NumPy arrays or tensors. pooling_layers.py has them as Keras layers.
"""

from nested_mil_tf.layers.arrays import Array, namespace_of

FAR_BELOW = -1e30
"""Stands in for minus infinity, so that padding never wins a max and gives no NaN."""


def by_slot(embeddings: Array, slots: Array) -> Array:
    """Spreads [instances, width] to [*slots.shape, width], with zeros where a slot is negative."""
    xp = namespace_of(embeddings)
    zeros_then_embeddings = xp.pad(embeddings, [[1, 0], [0, 0]])
    return xp.take(zeros_then_embeddings, xp.maximum(slots, -1) + 1, axis=0)


def weighted_mean(values: Array, weights: Array) -> Array:
    """Averages [..., slots, width] with weights [..., slots]; zeros where they are all zero."""
    xp = namespace_of(values)
    return xp.vecmat(xp.divide_no_nan(weights, xp.sum(weights, axis=-1, keepdims=True)), values)


def masked_mean(values: Array, present: Array) -> Array:
    """Averages [..., slots, width] over the present slots; zeros where there is none."""
    return weighted_mean(values, namespace_of(values).astype(present, values.dtype))


def masked_max(values: Array, present: Array) -> Array:
    """Returns the max of [..., slots, width] over the present slots; zeros where there is none."""
    xp = namespace_of(values)
    largest = xp.max(xp.where(present[..., None], values, FAR_BELOW), axis=-2)
    return xp.where(xp.any(present, axis=-1, keepdims=True), largest, 0.0)


def attention_mean(values: Array, present: Array, gates: Array, relevance: Array) -> Array:
    """Averages with the weights of gated attention (Ilse, Tomczak and Welling, 2018).

    An embedding h weighs softmax(w . (tanh(V h) * sigmoid(U h))). `gates` [width, 2 * units] holds
    V and U side by side, and `relevance` [units] is w.
    """
    xp = namespace_of(values)
    content, gate = xp.split(xp.tensordot(values, gates, 1), 2, axis=-1)
    logits = xp.sum(xp.tanh(content) * xp.sigmoid(gate) * relevance, axis=-1)
    weights = xp.softmax(xp.where(present, logits, FAR_BELOW))
    return weighted_mean(values, weights * xp.astype(present, weights.dtype))
