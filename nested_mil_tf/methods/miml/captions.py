"""Captions as privileged information (section 4).

A bag's captions are a privileged bag, and each caption's sentence vector is an instance.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from nested_mil_tf.backbones.preset_files import local_preset
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import BatchPlan
from tf_records.records import Records

_MOST_CAPTIONS = 16
# Smooth inverse frequency (Arora, Liang and Ma, 2017): a word weighs a / (a + its frequency).
_SMOOTHING = 1e-3
_MOST_TOKENS = 64
_SENTENCES_A_BATCH = 64
_PINNED_REVISIONS = {
    "hf://sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
}


class CaptionExtras:
    """An `ExtrasLoader` of each bag's captions, as vectors. A bag outside `bags` has none."""

    def __init__(self, records: Records, bags: np.ndarray, encoder: str) -> None:
        captions_by_bag = [bag.captions[:_MOST_CAPTIONS] for bag in records.read_all(bags)]
        sentences = [sentence for captions in captions_by_bag for sentence in captions]
        self.vectors = sentence_vectors(encoder, sentences)
        self._rows_by_bag = np.full((len(records.entries), max(map(len, captions_by_bag))), -1)
        start = 0
        for bag, captions in zip(bags, captions_by_bag, strict=True):
            self._rows_by_bag[bag, : len(captions)] = np.arange(start, start + len(captions))
            start += len(captions)

    def __call__(self, plan: BatchPlan) -> dict[str, np.ndarray]:
        """Returns "captions" [bags, captions, width], and "has_caption", False for padding."""
        rows = self._rows_by_bag[plan.bags]
        # Padding is row -1, and so gets the last vector, which "has_caption" masks.
        return {"captions": self.vectors[rows], "has_caption": rows >= 0}


def sentence_vectors(encoder: str, sentences: Sequence[str]) -> np.ndarray:
    """Returns [sentences, width]. `encoder` is a word2vec file, as in the paper, or a preset."""
    if os.path.isfile(encoder):
        return _average_word_vectors(encoder, sentences)
    return _embed_with_preset(encoder, sentences)


def sentence_width(encoder: str) -> int:
    """Returns the width of the encoder's `sentence_vectors`."""
    if os.path.isfile(encoder):
        return _load_word2vec(encoder).vector_size
    return _embed_with_preset(encoder, ["photo"]).shape[1]


def _average_word_vectors(path: str, sentences: Sequence[str]) -> np.ndarray:
    """Returns each sentence's mean word vector, in which common words weigh less.

    A word that the file lacks is tried in lower case, and else skipped. A sentence without any
    known word gets zeros.
    """
    word2vec = _load_word2vec(path)
    words_by_sentence = [re.findall(r"\w+", sentence) for sentence in sentences]
    counts = Counter(word.lower() for words in words_by_sentence for word in words)
    total = max(counts.total(), 1)
    vectors = np.zeros((len(sentences), word2vec.vector_size), np.float32)
    for row, words in enumerate(words_by_sentence):
        spellings = [word if word in word2vec else word.lower() for word in words]
        known = [word for word in spellings if word in word2vec]
        if known:
            weights = [_SMOOTHING / (_SMOOTHING + counts[word.lower()] / total) for word in known]
            vectors[row] = np.average(word2vec[known], axis=0, weights=weights)
    if not vectors.any():
        raise InputError(
            f"{path} has none of the captions' words. Give vectors for their language."
        )
    return vectors


def _load_word2vec(path: str) -> Any:
    """Returns gensim's `KeyedVectors` of a file, in the binary format if its name says so."""
    try:
        from gensim.models import KeyedVectors
    except ImportError as error:
        raise InputError(
            f"--caption_encoder={path} needs gensim. Install nested-mil with its `word2vec` extra."
        ) from error
    try:
        return KeyedVectors.load_word2vec_format(path, binary=path.endswith((".bin", ".bin.gz")))
    except (ValueError, EOFError) as error:
        raise InputError(
            f"--caption_encoder={path} is not a word2vec file ({error}). Give the text format, or "
            "the binary one with a name that ends in .bin or .bin.gz."
        ) from error


def _embed_with_preset(preset: str, sentences: Sequence[str]) -> np.ndarray:
    """Returns the sentences' embeddings by a keras-hub `TextEmbedder`."""
    import keras_hub

    try:
        folder = local_preset(preset, _PINNED_REVISIONS.get(preset))
        embedder = keras_hub.models.TextEmbedder.from_preset(folder)
    except Exception as error:  # Each hub client has its own errors.
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(
            f"--caption_encoder={preset} is not a file, and could not be loaded as a keras-hub "
            f"preset ({first_line}). Check the connection, give a word2vec file, or train with "
            "--privileged=none."
        ) from error
    embedder.preprocessor.sequence_length = _MOST_TOKENS
    # Not `predict`, which needs tensorflow-text, and Windows has none.
    vectors = []
    for start in range(0, len(sentences), _SENTENCES_A_BATCH):
        batch = list(sentences[start : start + _SENTENCES_A_BATCH])
        vectors.append(embedder(embedder.preprocessor(batch)))
    return np.concatenate(vectors, dtype=np.float32)
