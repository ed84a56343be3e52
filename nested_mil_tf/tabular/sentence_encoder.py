"""A pretrained sentence encoder, which gives texts of like meaning like vectors in any language.

It joins a vocabulary (`word_pieces.py`) with a network (`backbones/text_networks.py`) and its
weights, and is stored whole, so a run and a light export need neither a download nor TensorFlow.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors

from nested_mil_tf.backbones.catalogue import SIGLIP
from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.text_networks import TEXT_NETWORKS, Bert, SiglipText, TextNetwork
from nested_mil_tf.layers.arrays import Array, namespace_of
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage.weights import Arrays
from nested_mil_tf.tabular.word_pieces import WordPieces
from tf_records import storage
from tf_records.errors import InputError

SMALL_ENCODER = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SIGLIP_ENCODER = SIGLIP.source

_LARGEST_INT8 = 127
_TOKENS_A_BATCH = 1024
_MOST_RECENT_TEXTS = 4096


class KnownEncoder(NamedTuple):
    """What is known of an encoder before it is downloaded."""

    revision: str | None
    network: TextNetwork


KNOWN_ENCODERS = {
    SMALL_ENCODER: KnownEncoder(
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42", Bert(depth=12, heads=12)
    ),
    SIGLIP_ENCODER: KnownEncoder(SIGLIP.revision, SiglipText()),
}


@dataclass(frozen=True)
class _Description:
    """What is stored of an encoder beside its arrays."""

    pieces: list[str]
    model_type: str
    depth: int
    heads: int
    checksum: int


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    """Holds the vocabulary and the weights. The table of tokens, their bulk, is in int8."""

    word_pieces: WordPieces
    network: TextNetwork
    weights: Arrays
    _kept: dict[str, np.ndarray] = field(default_factory=dict, init=False)
    _recent: dict[str, np.ndarray] = field(default_factory=dict, init=False)
    """The latest texts' vectors, since each target of a model asks for the same ones."""

    @property
    def width(self) -> int:
        return self.weights["table"].shape[1]

    @classmethod
    def from_checkpoint(cls, source: str) -> Self:
        """Reads a folder or an hf:// repository like those above."""
        import sentencepiece

        revision = KNOWN_ENCODERS[source].revision if source in KNOWN_ENCODERS else None
        try:
            folder = Path(local_preset(source, revision))
            config = json.loads((folder / "config.json").read_bytes())
            if config["model_type"] not in TEXT_NETWORKS:
                raise ValueError(f"it is a {config['model_type']}")
            network = TEXT_NETWORKS[config["model_type"]].of_config(config)
            tokeniser = sentencepiece.SentencePieceProcessor(str(folder / network.tokeniser_file))
            word_pieces, rows = WordPieces.folded(
                network.pieces(tokeniser), network.marks_first_word
            )
            with safetensors.safe_open(folder / "model.safetensors", "numpy") as file:
                weights = _in_int8(file.get_tensor(network.table_name)[[*rows, *network.sign_rows]])
                for name, array in network.read_weights(file.get_tensor).items():
                    weights[name] = np.ascontiguousarray(array, np.float32)
        except Exception as error:  # Hub clients share no type of error.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(
                f"The text encoder {source} could not be downloaded or read ({cause}). Check the "
                "connection, give --text_encoder a folder with SigLIP 2 or with a BERT and its "
                "sentencepiece.bpe.model, or give --text_encoder=none."
            ) from error
        return cls(word_pieces, network, weights)

    @cached_property
    def checksum(self) -> int:
        """Returns a checksum of the pieces and of all arrays."""
        checksum = zlib.crc32("\n".join(self.word_pieces.pieces).encode())
        for _, array in sorted(self._arrays.items()):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    @property
    def name(self) -> str:
        """Returns the name of its files in a run or a light export, without their suffix."""
        return f"sentences-{self.checksum:08x}"

    @property
    def _arrays(self) -> Arrays:
        return {**self.weights, "piece_scores": self.word_pieces.scores}

    def save(self, stem: str) -> None:
        """Writes the arrays to `stem`.safetensors, and the rest to `stem`.json."""
        storage.write_arrays(f"{stem}.safetensors", self._arrays)
        pieces = list(self.word_pieces.pieces)
        network = self.network
        description = _Description(
            pieces, network.model_type, network.depth, network.heads, self.checksum
        )
        storage.write_json(f"{stem}.json", storage.to_json(description))

    @classmethod
    def load(cls, stem: str) -> Self:
        """Opens what `save` wrote, and refuses files that have changed."""
        stored = storage.from_json(storage.read_json(f"{stem}.json"), _Description, f"{stem}.json")
        weights = storage.read_arrays(f"{stem}.safetensors")
        network = TEXT_NETWORKS[stored.model_type](stored.depth, stored.heads)
        scores = weights.pop("piece_scores", np.zeros(0))
        encoder = cls(WordPieces(stored.pieces, scores, network.marks_first_word), network, weights)
        if encoder.checksum != stored.checksum:
            problem = "it does not match the checksum in its .json file"
            raise storage.damaged(f"{stem}.safetensors", problem)
        return encoder

    def keep(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        """Takes these texts' vectors, which it then never computes again."""
        self._kept.update(zip(texts, vectors, strict=True))

    def unseen(self, texts: Sequence[str]) -> list[str]:
        """Returns the texts whose vectors it does not keep."""
        return [text for text in texts if text not in self._kept]

    def embed(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """Returns vectors of length 1 for folded texts, [texts, width], and zeros for a blank."""
        vectors = {text: self._kept.get(text, self._recent.get(text)) for text in set(texts)}
        vectors[""] = np.zeros(self.width, np.float32)
        new = sorted(text for text, vector in vectors.items() if vector is None)
        for batch, pieces in self._batches(new):
            vectors.update(zip(batch, self._vectors(self.weights, pieces), strict=True))
        if len(self._recent) > _MOST_RECENT_TEXTS:
            self._recent.clear()
        self._recent.update({text: np.array(vectors[text]) for text in new})
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, self.width)

    def _batches(self, texts: Sequence[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yields texts that have equally many pieces, with those [texts, pieces]."""
        by_length: dict[int, dict[str, list[int]]] = {}
        for text in texts:
            pieces = self.word_pieces.split(text)
            by_length.setdefault(len(pieces), {})[text] = pieces
        for length, pieces_by_text in by_length.items():
            alike = list(pieces_by_text)
            size = _TOKENS_A_BATCH // self.network.token_count(length)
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
        # The signs are the table's last two rows.
        tokens, counts = self.network.tokens(pieces, first_sign=len(self.word_pieces.pieces))
        embedded = xp.astype(xp.take(weights["table"], tokens, axis=0), np.float32)
        embedded *= xp.take(weights["table_scales"], tokens, axis=0)[..., None]
        return xp.l2_normalize(self.network.vectors(weights, embedded, counts))


def _in_int8(table: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a table of tokens in int8, with each row's scale. It writes over `table`."""
    table = table.astype(np.float32, copy=False)
    scales = np.maximum(table.max(axis=1), -table.min(axis=1)).clip(min=1e-12) / _LARGEST_INT8
    table /= scales[:, None]
    return {"table": np.rint(table, out=table).astype(np.int8), "table_scales": scales}
