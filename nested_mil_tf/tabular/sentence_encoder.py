"""A pretrained sentence encoder, which gives texts of like meaning like vectors in any language.

It is a BERT whose tokens are averaged (Reimers and Gurevych, 2020). Its arithmetic is written once,
for arrays and for tensors, so a run and a light export need no TensorFlow for it.
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tabular.word_pieces import MOST_PIECES, NO_PIECE, WordPieces
from tf_records import storage
from tf_records.errors import InputError

DEFAULT_ENCODER = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_PINNED_REVISIONS = {DEFAULT_ENCODER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"}

# XLM-R's table of tokens begins with <s>, <pad>, </s> and <unk>. SentencePiece's own list has only
# three such signs before its pieces.
_START_ROW, _END_ROW, _FIRST_PIECE_ROW = 0, 2, 4
_SIGNS_BEFORE_THE_PIECES = 3
_LARGEST_INT8 = 127
_NORM_EPSILON = 1e-12
_HIDDEN = -1e9
_TOKENS_A_BATCH = 1024


@dataclass(frozen=True)
class _Description:
    """What is stored of an encoder beside its arrays."""

    pieces: list[str]
    depth: int
    heads: int
    checksum: int


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    """Holds the vocabulary and the weights. The table of tokens, their bulk, is in int8."""

    word_pieces: WordPieces
    weights: Arrays
    depth: int
    heads: int
    most_remembered: float = 4096
    """How many texts' vectors it keeps, since each target of a model asks for the same ones."""
    _remembered: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def width(self) -> int:
        return self.weights["table"].shape[1]

    @classmethod
    def from_checkpoint(cls, source: str) -> Self:
        """Reads a folder or an hf:// repository like `DEFAULT_ENCODER`. It remembers every text."""
        import sentencepiece

        try:
            folder = Path(local_preset(source, _PINNED_REVISIONS.get(source)))
            config = json.loads((folder / "config.json").read_bytes())
            if config["model_type"] != "bert":
                raise ValueError(f"it is a {config['model_type']}")
            tokeniser = sentencepiece.SentencePieceProcessor(
                str(folder / "sentencepiece.bpe.model")
            )
            numbers = list(range(_SIGNS_BEFORE_THE_PIECES, len(tokeniser)))
            scored = zip(tokeniser.id_to_piece(numbers), tokeniser.get_score(numbers), strict=True)
            word_pieces, positions = WordPieces.folded(scored)
            depth = config["num_hidden_layers"]
            with safetensors.safe_open(folder / "model.safetensors", "numpy") as file:
                weights = _read_weights(file.get_tensor, _FIRST_PIECE_ROW + positions, depth)
        except Exception as error:  # Hub clients share no type of error.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"The text encoder {source} could not be downloaded or read ({cause}). Check the "
                "connection, give --text_encoder a folder with a BERT and its "
                "sentencepiece.bpe.model, or give --text_encoder=none."
            ) from error
        return cls(word_pieces, weights, depth, config["num_attention_heads"], math.inf)

    @cached_property
    def checksum(self) -> int:
        """Returns a checksum of the pieces and of all arrays, which names the encoder in a run."""
        checksum = zlib.crc32("\n".join(self.word_pieces.pieces).encode())
        for _, array in sorted(self._arrays.items()):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    @property
    def _arrays(self) -> Arrays:
        return {**self.weights, "piece_scores": self.word_pieces.scores}

    def save(self, stem: str) -> None:
        """Writes the arrays to `stem`.safetensors, and the rest to `stem`.json."""
        storage.write_arrays(f"{stem}.safetensors", self._arrays)
        pieces = list(self.word_pieces.pieces)
        description = _Description(pieces, self.depth, self.heads, self.checksum)
        storage.write_json(f"{stem}.json", storage.to_json(description))

    @classmethod
    def load(cls, stem: str) -> Self:
        """Opens what `save` wrote, and refuses files that have changed."""
        stored = storage.from_json(storage.read_json(f"{stem}.json"), _Description, f"{stem}.json")
        weights = storage.read_arrays(f"{stem}.safetensors")
        word_pieces = WordPieces(stored.pieces, weights.pop("piece_scores", np.zeros(0)))
        encoder = cls(word_pieces, weights, stored.depth, stored.heads)
        if encoder.checksum != stored.checksum:
            problem = "it does not match the checksum in its .json file"
            raise storage.damaged(f"{stem}.safetensors", problem)
        return encoder

    def unseen(self, texts: Sequence[str] | np.ndarray) -> list[str]:
        """Returns the distinct texts whose vectors it would have to compute."""
        return [text for text in dict.fromkeys(texts) if text and text not in self._remembered]

    def embed(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """Returns vectors of length 1 for folded texts, [texts, width], and zeros for a blank."""
        vectors = {text: self._remembered.get(text) for text in set(texts)}
        vectors[""] = np.zeros(self.width, np.float32)
        new = sorted(text for text, vector in vectors.items() if vector is None)
        for batch, pieces in self._batches(new):
            vectors.update(zip(batch, self._vectors(self.weights, pieces), strict=True))
        if len(self._remembered) > self.most_remembered:
            self._remembered.clear()
        self._remembered.update({text: np.array(vectors[text]) for text in new})
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, self.width)

    def _batches(self, texts: Sequence[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yields texts that have equally many pieces, with those [texts, pieces]."""
        by_length: dict[int, dict[str, list[int]]] = {}
        for text in texts:
            pieces = self.word_pieces.split(text)
            by_length.setdefault(len(pieces), {})[text] = pieces
        for length, pieces_by_text in by_length.items():
            alike = list(pieces_by_text)
            size = _TOKENS_A_BATCH // (length + 2)
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                yield batch, np.array([pieces_by_text[text] for text in batch], np.int32)

    def embed_in_graph(self, texts: tf.Tensor) -> tf.Tensor:
        """Does what `embed` does to strings [texts]."""
        # One more text, since a batch may have none, and the products need one.
        pieces = self.word_pieces.split_in_graph(tf.concat([texts, [""]], axis=0))
        vectors = self._vectors(self._weight_tensors, pieces)[:-1]
        return tf.where(texts[:, None] == "", 0.0, tf.ensure_shape(vectors, [None, self.width]))

    @cached_property
    def _weight_tensors(self) -> dict[str, tf.Tensor]:
        """Returns the weights as tensors made outside any graph, so an export has one copy."""
        with tf.init_scope():
            return {name: tf.constant(array) for name, array in self.weights.items()}

    def _vectors(self, weights: Mapping[str, Array], pieces: Array) -> Array:
        """Returns [texts, width] for the texts' pieces, which may be padded with NO_PIECE."""
        xp = namespace_of(pieces)
        piece_count = len(self.word_pieces.pieces)
        # The table's last two rows are the signs for a text's start and its end.
        rows = xp.pad(pieces, [[0, 0], [1, 0]], constant_values=piece_count)
        is_token = xp.pad(rows, [[0, 0], [1, 0]]) != NO_PIECE
        rows = xp.pad(rows, [[0, 0], [0, 1]], constant_values=NO_PIECE)
        rows = xp.where(rows == NO_PIECE, piece_count + 1, rows)

        embedded = xp.astype(xp.take(weights["table"], rows, axis=0), np.float32)
        embedded *= xp.take(weights["table_scales"], rows, axis=0)[..., None]
        embedded += weights["positions"][: xp.shape(rows)[1]]
        tokens = _normalised(weights, "embeddings", xp.reshape(embedded, [-1, self.width]))
        for layer in range(self.depth):
            attended = self._attended(_dense(weights, f"{layer}/in", tokens), is_token)
            tokens += _dense(weights, f"{layer}/out", attended)
            tokens = _normalised(weights, f"{layer}/out", tokens)
            hidden = _gelu(_dense(weights, f"{layer}/up", tokens))
            tokens += _dense(weights, f"{layer}/down", hidden)
            tokens = _normalised(weights, f"{layer}/down", tokens)
        by_text = xp.reshape(tokens, xp.shape(embedded))
        return xp.l2_normalize(xp.vecmat(xp.astype(is_token, np.float32), by_text))

    def _attended(self, projected: Array, is_token: Array) -> Array:
        """Returns self-attention [tokens, width], from each token's query, key and value."""
        xp = namespace_of(projected)
        head_width = self.width // self.heads
        split = xp.reshape(projected, [-1, xp.shape(is_token)[1], 3, self.heads, head_width])
        by_head = xp.transpose(split, [2, 0, 3, 1, 4])
        queries, keys, values = by_head[0], by_head[1], by_head[2]
        scores = queries @ xp.transpose(keys, [0, 1, 3, 2]) * head_width**-0.5
        attention = xp.softmax(xp.where(is_token[:, None, None], scores, _HIDDEN))
        return xp.reshape(xp.transpose(attention @ values, [0, 2, 1, 3]), [-1, self.width])


def _dense(weights: Mapping[str, Array], name: str, rows: Array) -> Array:
    return rows @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]


def _normalised(weights: Mapping[str, Array], name: str, rows: Array) -> Array:
    """Applies the layer norm that follows the layer of this name."""
    xp = namespace_of(rows)
    centred = rows - xp.mean(rows, axis=1, keepdims=True)
    deviations = xp.sqrt(xp.mean(centred * centred, axis=1, keepdims=True) + _NORM_EPSILON)
    return centred / deviations * weights[f"{name}/gain"] + weights[f"{name}/offset"]


def _gelu(values: Array) -> Array:
    """Returns GELU by its tanh form, since NumPy has no error function."""
    inner = values * (0.7978846 + 0.0356774 * (values * values))
    return values * (0.5 + 0.5 * namespace_of(values).tanh(inner))


def _read_weights(read: Callable[[str], np.ndarray], piece_rows: np.ndarray, depth: int) -> Arrays:
    """Returns the weights under our names, with only these rows of the table of tokens."""
    rows = np.append(piece_rows, [_START_ROW, _END_ROW])
    table = read("embeddings.word_embeddings.weight")[rows].astype(np.float32, copy=False)
    scales = np.maximum(table.max(axis=1), -table.min(axis=1)).clip(min=1e-12) / _LARGEST_INT8
    table /= scales[:, None]
    positions = read("embeddings.position_embeddings.weight")[: MOST_PIECES + 2]
    weights = {
        "table_scales": scales,
        "positions": positions + read("embeddings.token_type_embeddings.weight")[0],
    }
    norms = {"embeddings": "embeddings.LayerNorm"}
    for layer in range(depth):
        prefix = f"encoder.layer.{layer}"
        products = {
            "in": [f"{prefix}.attention.self.{part}" for part in ("query", "key", "value")],
            "out": [f"{prefix}.attention.output.dense"],
            "up": [f"{prefix}.intermediate.dense"],
            "down": [f"{prefix}.output.dense"],
        }
        for name, parts in products.items():
            weights[f"{layer}/{name}/kernel"] = np.vstack([read(f"{p}.weight") for p in parts]).T
            weights[f"{layer}/{name}/bias"] = np.hstack([read(f"{part}.bias") for part in parts])
        norms[f"{layer}/out"] = f"{prefix}.attention.output.LayerNorm"
        norms[f"{layer}/down"] = f"{prefix}.output.LayerNorm"
    for name, norm in norms.items():
        weights[f"{name}/gain"] = read(f"{norm}.weight")
        weights[f"{name}/offset"] = read(f"{norm}.bias")
    in_float32 = {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}
    return in_float32 | {"table": np.rint(table, out=table).astype(np.int8)}
