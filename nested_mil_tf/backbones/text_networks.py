"""Two pretrained transformers that turn a text's tokens into one vector: BERT, and SigLIP's.

Their arithmetic is written once, for arrays and for tensors, so only a SavedModel needs TensorFlow
for it. A network holds no weights: it reads them from a checkpoint, and is handed them again.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nested_mil_tf.layers.arrays import Array, namespace_of

ReadWeight = Callable[[str], np.ndarray]
"""Reads one of a checkpoint's arrays by its name."""
Weights = Mapping[str, Array]

NO_PIECE = -1
"""Pads the rows of pieces of texts that differ in length."""

_HIDDEN = -1e9


class Piece(NamedTuple):
    """A word, or a part of one, that a network knows."""

    text: str
    score: float
    """Its log probability. A text is cut into the pieces whose scores add up to the most."""
    row: int
    """Its row in the checkpoint's table of tokens."""


@dataclass(frozen=True)
class TextNetwork(ABC):
    """What is known of a kind of network, and its size."""

    depth: int
    heads: int

    model_type: ClassVar[str]
    """As a checkpoint's config.json names it."""
    tokeniser_file: ClassVar[str]
    marks_first_word: ClassVar[bool]
    """Whether a text's first word has the sign for a space before it, as the others do."""
    table_name: ClassVar[str]
    sign_rows: ClassVar[tuple[int, int]]
    """The rows of the two tokens that are no pieces, such as the sign for a text's end."""
    spread: ClassVar[float]
    """How far a typical vector should lie from the mean, beside words' features of length 1. Each
    was chosen by cross-validation on five sets of texts."""
    gigaflops_a_token: ClassVar[float]
    """At the size that `auto` tries."""
    _epsilon: ClassVar[float]

    @classmethod
    @abstractmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns the network that a checkpoint's config.json describes."""

    @abstractmethod
    def pieces(self, tokeniser: Any) -> Iterator[Piece]:
        """Yields the pieces of a `SentencePieceProcessor`."""

    @abstractmethod
    def read_weights(self, read: ReadWeight) -> dict[str, np.ndarray]:
        """Returns all weights but the table of tokens, under our names."""

    @abstractmethod
    def token_count(self, piece_count: int) -> int:
        """Returns how many tokens it computes for a text of so many pieces."""

    @abstractmethod
    def tokens(self, pieces: Array, first_sign: int) -> tuple[Array, Array]:
        """Returns the tokens' numbers [texts, tokens], and marks those that count.

        `pieces` may be padded with NO_PIECE. The signs get the number `first_sign`, and the next.
        """

    @abstractmethod
    def vectors(self, weights: Weights, embedded: Array, counts: Array) -> Array:
        """Returns [texts, width], from the tokens' rows of the table and which of them count."""

    def _normalised(self, weights: Weights, name: str, rows: Array) -> Array:
        """Applies the layer norm of this name."""
        xp = namespace_of(rows)
        centred = rows - xp.mean(rows, axis=1, keepdims=True)
        deviations = xp.sqrt(xp.mean(centred * centred, axis=1, keepdims=True) + self._epsilon)
        return centred / deviations * weights[f"{name}/gain"] + weights[f"{name}/offset"]

    def _attention(self, weights: Weights, layer: int, rows: Array, counts: Array) -> Array:
        """Returns what a layer's self-attention adds to each token, [texts * tokens, width]."""
        xp = namespace_of(rows)
        width = rows.shape[1]
        head_width = width // self.heads
        projected = _dense(weights, f"{layer}/in", rows)
        split = xp.reshape(projected, [-1, xp.shape(counts)[1], 3, self.heads, head_width])
        by_head = xp.transpose(split, [2, 0, 3, 1, 4])
        queries, keys, values = by_head[0], by_head[1], by_head[2]
        scores = queries @ xp.transpose(keys, [0, 1, 3, 2]) * head_width**-0.5
        attention = xp.softmax(xp.where(counts[:, None, None], scores, _HIDDEN))
        attended = xp.reshape(xp.transpose(attention @ values, [0, 2, 1, 3]), [-1, width])
        return _dense(weights, f"{layer}/out", attended)


class Bert(TextNetwork):
    """A BERT with XLM-R's vocabulary, whose tokens are averaged (Reimers and Gurevych, 2020)."""

    model_type = "bert"
    tokeniser_file = "sentencepiece.bpe.model"
    marks_first_word = True
    table_name = "embeddings.word_embeddings.weight"
    sign_rows = (0, 2)  # A text's start and its end.
    spread = 0.8
    gigaflops_a_token = 0.043
    _epsilon = 1e-12

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(config["num_hidden_layers"], config["num_attention_heads"])

    def pieces(self, tokeniser: Any) -> Iterator[Piece]:
        """The tokeniser has three signs before its pieces, and the table has four."""
        for number in range(3, len(tokeniser)):
            yield Piece(tokeniser.id_to_piece(number), tokeniser.get_score(number), number + 1)

    def read_weights(self, read: ReadWeight) -> dict[str, np.ndarray]:
        positions = read("embeddings.position_embeddings.weight")
        weights = {"positions": positions + read("embeddings.token_type_embeddings.weight")[0]}
        weights |= _read_norm(read, "embeddings", "embeddings.LayerNorm")
        for layer in range(self.depth):
            at = f"encoder.layer.{layer}"
            projections = [f"{at}.attention.self.{part}" for part in ("query", "key", "value")]
            weights |= _read_dense(read, f"{layer}/in", projections)
            weights |= _read_dense(read, f"{layer}/out", [f"{at}.attention.output.dense"])
            weights |= _read_norm(read, f"{layer}/out", f"{at}.attention.output.LayerNorm")
            weights |= _read_dense(read, f"{layer}/up", [f"{at}.intermediate.dense"])
            weights |= _read_dense(read, f"{layer}/down", [f"{at}.output.dense"])
            weights |= _read_norm(read, f"{layer}/down", f"{at}.output.LayerNorm")
        return weights

    def token_count(self, piece_count: int) -> int:
        return piece_count + 2

    def tokens(self, pieces: Array, first_sign: int) -> tuple[Array, Array]:
        """Puts the pieces between the signs for the start and the end. Padding does not count."""
        xp = namespace_of(pieces)
        numbers = xp.pad(pieces, [[0, 0], [1, 0]], constant_values=first_sign)
        counts = xp.pad(numbers, [[0, 0], [1, 0]]) != NO_PIECE
        numbers = xp.pad(numbers, [[0, 0], [0, 1]], constant_values=NO_PIECE)
        return xp.where(numbers == NO_PIECE, first_sign + 1, numbers), counts

    def vectors(self, weights: Weights, embedded: Array, counts: Array) -> Array:
        xp = namespace_of(embedded)
        rows = self._normalised(weights, "embeddings", _placed(weights, embedded))
        for layer in range(self.depth):
            rows += self._attention(weights, layer, rows, counts)
            rows = self._normalised(weights, f"{layer}/out", rows)
            rows += _feed_forward(weights, layer, rows)
            rows = self._normalised(weights, f"{layer}/down", rows)
        return xp.vecmat(xp.astype(counts, np.float32), xp.reshape(rows, xp.shape(embedded)))


@dataclass(frozen=True)
class SiglipText(TextNetwork):
    """SigLIP 2's tower for texts, which embeds them in the same space as photos.

    It learnt with every text padded to `TOKENS`, and with less padding its vectors are far worse.
    """

    depth: int = 12
    heads: int = 12

    TOKENS: ClassVar[int] = 64
    model_type = "siglip"
    tokeniser_file = "tokenizer.model"
    marks_first_word = False
    table_name = "text_model.embeddings.token_embedding.weight"
    sign_rows = (1, 0)  # A text's end, and padding.
    spread = 1.5
    gigaflops_a_token = 0.17
    _epsilon = 1e-6

    @classmethod
    def of_config(cls, config: Mapping[str, Any]) -> Self:
        sizes = config["text_config"]
        depth = sizes.get("num_hidden_layers", cls.depth)
        return cls(depth, sizes.get("num_attention_heads", cls.heads))

    def pieces(self, tokeniser: Any) -> Iterator[Piece]:
        """Yields those in lower case, since it learnt from no others.

        Its tokeniser merges pairs, which no graph op does, and gives pieces no probabilities. These
        scores prefer few pieces, and then common ones, which nearly always cuts a word alike.
        """
        is_no_piece = (tokeniser.is_control, tokeniser.is_byte, tokeniser.is_unknown)
        for number in range(len(tokeniser)):
            text = tokeniser.id_to_piece(number)
            if text == text.lower() and not any(test(number) for test in is_no_piece):
                yield Piece(text, -10 - math.log(number), number)

    def read_weights(self, read: ReadWeight) -> dict[str, np.ndarray]:
        weights = {"positions": read("text_model.embeddings.position_embedding.weight")}
        for layer in range(self.depth):
            at = f"text_model.encoder.layers.{layer}"
            projections = [f"{at}.self_attn.{part}_proj" for part in "qkv"]
            weights |= _read_norm(read, f"{layer}/in", f"{at}.layer_norm1")
            weights |= _read_dense(read, f"{layer}/in", projections)
            weights |= _read_dense(read, f"{layer}/out", [f"{at}.self_attn.out_proj"])
            weights |= _read_norm(read, f"{layer}/up", f"{at}.layer_norm2")
            weights |= _read_dense(read, f"{layer}/up", [f"{at}.mlp.fc1"])
            weights |= _read_dense(read, f"{layer}/down", [f"{at}.mlp.fc2"])
        weights |= _read_norm(read, "head", "text_model.final_layer_norm")
        return weights | _read_dense(read, "head", ["text_model.head"])

    def token_count(self, piece_count: int) -> int:
        return self.TOKENS

    def tokens(self, pieces: Array, first_sign: int) -> tuple[Array, Array]:
        """Follows the first pieces with the sign for the end, and with padding, which counts."""
        xp = namespace_of(pieces)
        first = pieces[:, : self.TOKENS - 1]
        padded = xp.pad(first, [[0, 0], [0, self.TOKENS]], constant_values=NO_PIECE)
        numbers = padded[:, : self.TOKENS]
        follows_a_piece = xp.pad(numbers, [[0, 0], [1, 0]])[:, :-1] != NO_PIECE
        numbers = xp.where((numbers == NO_PIECE) & follows_a_piece, first_sign, numbers)
        numbers = xp.where(numbers == NO_PIECE, first_sign + 1, numbers)
        return numbers, numbers != NO_PIECE

    def vectors(self, weights: Weights, embedded: Array, counts: Array) -> Array:
        """A text's vector is that of its last token, even where that is padding."""
        xp = namespace_of(embedded)
        rows = _placed(weights, embedded)
        for layer in range(self.depth):
            normalised = self._normalised(weights, f"{layer}/in", rows)
            rows += self._attention(weights, layer, normalised, counts)
            rows += _feed_forward(weights, layer, self._normalised(weights, f"{layer}/up", rows))
        last = xp.reshape(rows, [-1, self.TOKENS, rows.shape[1]])[:, -1]
        return _dense(weights, "head", self._normalised(weights, "head", last))


TEXT_NETWORKS: dict[str, type[TextNetwork]] = {
    network.model_type: network for network in (Bert, SiglipText)
}


def _placed(weights: Weights, embedded: Array) -> Array:
    """Returns the tokens with their positions added, as rows [texts * tokens, width]."""
    xp = namespace_of(embedded)
    positions = weights["positions"]
    return xp.reshape(embedded + positions[: xp.shape(embedded)[1]], [-1, positions.shape[1]])


def _dense(weights: Weights, name: str, rows: Array) -> Array:
    return rows @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def _feed_forward(weights: Weights, layer: int, rows: Array) -> Array:
    """Returns what a layer's two products add to each token.

    GELU is in its tanh form, since NumPy has no error function.
    """
    hidden = _dense(weights, f"{layer}/up", rows)
    inner = hidden * (0.7978846 + 0.0356774 * (hidden * hidden))
    return _dense(weights, f"{layer}/down", hidden * (0.5 + 0.5 * namespace_of(rows).tanh(inner)))


def _read_dense(read: ReadWeight, name: str, parts: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns the weights of one product that gives the outputs of all `parts` side by side."""
    return {
        f"{name}/kernel": np.vstack([read(f"{part}.weight") for part in parts]).T,
        f"{name}/bias": np.hstack([read(f"{part}.bias") for part in parts]),
    }


def _read_norm(read: ReadWeight, name: str, norm: str) -> dict[str, np.ndarray]:
    return {f"{name}/gain": read(f"{norm}.weight"), f"{name}/offset": read(f"{norm}.bias")}
