"""Captions as sentence vectors."""

import os
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nested_mil_tf.backbones.preset_files import local_preset
from tf_records.errors import InputError

# Smooth inverse frequency (Arora, Liang and Ma, 2017): a word weighs a / (a + its frequency).
_SMOOTHING = 1e-3
_MOST_TOKENS = 64
_BATCH = 64
_REVISIONS = {
    "hf://sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
}


def sentence_vectors(encoder: str, sentences: Sequence[str]) -> np.ndarray:
    """[sentences, width]. `encoder` is a word2vec file or a keras-hub preset."""
    if os.path.isfile(encoder):
        return _averaged_words(encoder, sentences)
    return _embedded(encoder, sentences)


def _words(sentence: str) -> list[str]:
    return re.findall(r"\w+", sentence)


def _averaged_words(path: str, sentences: Sequence[str]) -> np.ndarray:
    try:
        from gensim.models import KeyedVectors
    except ImportError as error:
        raise InputError(
            f"--caption_encoder={path} needs gensim. Install nested-mil with its `word2vec` extra."
        ) from error
    try:
        table = KeyedVectors.load_word2vec_format(path, binary=path.endswith((".bin", ".bin.gz")))
    except (ValueError, EOFError) as error:
        raise InputError(
            f"--caption_encoder={path} is not a word2vec file ({error}). Give the text format, or "
            "the binary one with a name that ends in .bin or .bin.gz."
        ) from error
    counts = Counter(word.lower() for sentence in sentences for word in _words(sentence))
    total = max(counts.total(), 1)
    vectors = np.zeros((len(sentences), table.vector_size), np.float32)
    for row, sentence in enumerate(sentences):
        spellings = (word if word in table else word.lower() for word in _words(sentence))
        if words := [word for word in spellings if word in table]:
            weights = [_SMOOTHING / (_SMOOTHING + counts[word.lower()] / total) for word in words]
            vectors[row] = np.average(table[words], axis=0, weights=weights)
    if not vectors.any():
        raise InputError(
            f"{path} has none of the captions' words. Give vectors for their language."
        )
    return vectors


def _embedded(preset: str, sentences: Sequence[str]) -> np.ndarray:
    import keras_hub

    try:
        folder = local_preset(preset, _REVISIONS.get(preset))
        embedder = keras_hub.models.TextEmbedder.from_preset(folder)
    except Exception as error:  # Each hub client has its own errors.
        raise InputError(
            f"--caption_encoder={preset} is not a file, and could not be loaded as a keras-hub "
            f"preset ({str(error).strip().partition(chr(10))[0]}). Check the connection, give a "
            "word2vec file, or train with --privileged=none."
        ) from error
    embedder.preprocessor.sequence_length = _MOST_TOKENS
    # Not `predict`, which needs tensorflow-text, and Windows has none.
    batches = (list(sentences[at : at + _BATCH]) for at in range(0, len(sentences), _BATCH))
    vectors = [embedder(embedder.preprocessor(batch)) for batch in batches]
    return np.concatenate(vectors, dtype=np.float32)
