"""Splitting text into pieces, and the sentence encoder, in Python and in a graph."""

import unicodedata

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from scipy import special

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.tabular.sentence_encoder import SIGLIP_ENCODER, SMALL_ENCODER, SentenceEncoder
from nested_mil_tf.tabular.text import Text
from nested_mil_tf.tabular.word_pieces import MOST_PIECES, NO_PIECE
from tests.tiny_sentence_encoder import (
    CORPUS,
    DEPTH,
    HEADS,
    write_checkpoint,
    write_siglip_checkpoint,
)
from tf_records.errors import InputError


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    return folder, write_checkpoint(folder)


@pytest.fixture(scope="module", params=[write_checkpoint, write_siglip_checkpoint])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    request.param(folder)
    return SentenceEncoder.from_checkpoint(str(folder))


def odd_texts():
    random = np.random.default_rng(0)
    letters = list("".join(CORPUS) + "\t\n\u00a0\u2581😀\0" * 3)
    drawn = ["".join(random.choice(letters, random.integers(1, 60))) for _ in range(60)]
    texts = [*CORPUS, *drawn, "", "😀", "a" * 3000, "the door " * 300]
    return [Text.parse(text) for text in texts]


def test_a_lower_case_text_gets_the_vector_of_sentencepiece_and_a_plain_bert(checkpoint):
    folder, weights = checkpoint
    encoder = SentenceEncoder.from_checkpoint(str(folder))
    text = "water came in through the cracked roof"
    ids = sentencepiece.SentencePieceProcessor(str(folder / "sentencepiece.bpe.model")).encode(text)

    def dense(name, rows):
        return rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, rows):
        rows = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
        return rows * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = weights["embeddings.word_embeddings.weight"][[0, *np.add(ids, 1), 2]]
    rows += weights["embeddings.position_embeddings.weight"][: len(rows)]
    rows = norm("embeddings", rows + weights["embeddings.token_type_embeddings.weight"][0])
    for at in (f"encoder.layer.{layer}" for layer in range(DEPTH)):
        parts = (dense(f"{at}.attention.self.{part}", rows) for part in ("query", "key", "value"))
        heads = zip(*(np.split(part, HEADS, axis=1) for part in parts), strict=True)
        mixed = np.hstack([special.softmax(q @ k.T / 8**0.5, axis=1) @ v for q, k, v in heads])
        rows = norm(f"{at}.attention.output", rows + dense(f"{at}.attention.output.dense", mixed))
        hidden = dense(f"{at}.intermediate.dense", rows)
        rows = norm(
            f"{at}.output", rows + dense(f"{at}.output.dense", hidden * special.ndtr(hidden))
        )
    expected = rows.mean(axis=0) / np.linalg.norm(rows.mean(axis=0))
    np.testing.assert_allclose(encoder.embed([text])[0], expected, atol=3e-3)


def test_a_graph_gives_the_same_pieces_and_vectors(encoder):
    texts = odd_texts()
    in_graph = encoder.word_pieces.split_in_graph(tf.constant(texts)).numpy()
    for text, row in zip(texts, in_graph, strict=True):
        assert list(row[row != NO_PIECE]) == encoder.word_pieces.split(text)
    assert in_graph.shape[1] == MOST_PIECES
    embed = tf.function(encoder.embed_in_graph, [tf.TensorSpec([None], tf.string)], autograph=False)
    np.testing.assert_allclose(embed(texts), encoder.embed(texts), atol=1e-5)
    assert embed(tf.constant([], tf.string)).shape == (0, encoder.width)


def test_letter_case_and_the_typing_of_accents_make_no_difference(encoder):
    spellings = [CORPUS[1], CORPUS[1].upper(), unicodedata.normalize("NFD", CORPUS[1])]
    vectors = encoder.embed([*map(Text.parse, spellings), ""])
    assert (vectors[:3] == vectors[0]).all() and vectors[0].any() and not vectors[3].any()


def test_a_stored_encoder_is_the_same_and_a_damaged_one_is_refused(encoder, tmp_path):
    encoder.save(str(tmp_path / "stored"))
    assert np.allclose(
        SentenceEncoder.load(str(tmp_path / "stored")).embed(CORPUS), encoder.embed(CORPUS)
    )
    content = bytearray((tmp_path / "stored.safetensors").read_bytes())
    content[-20] ^= 1
    (tmp_path / "stored.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        SentenceEncoder.load(str(tmp_path / "stored"))


@pytest.mark.slow
def test_siglips_vectors_are_near_those_of_its_own_tokeniser_and_whole_table():
    texts = ["a dent in the rear door", "cosy treehouse with hot tub", "das haus am see", "123 m"]
    exact = spec_for("siglip2_base").embed_texts(texts)
    found = SentenceEncoder.from_checkpoint(SIGLIP_ENCODER).embed(texts)
    assert (np.sum(found * exact, axis=1) / np.linalg.norm(exact, axis=1)).min() > 0.95


@pytest.mark.slow
def test_the_small_encoder_puts_translations_together():
    texts = ["The door has a dent", "The house has a pool"]
    translations = [
        ["Die Tür hat eine Beule", "Das Haus hat einen Pool"],
        ["车门有凹痕", "房子有游泳池"],
        ["Cửa xe bị móp", "Ngôi nhà có hồ bơi"],
    ]
    encoder = SentenceEncoder.from_checkpoint(SMALL_ENCODER)
    english = encoder.embed(list(map(Text.parse, texts)))
    for pair in translations:
        similarities = encoder.embed(list(map(Text.parse, pair))) @ english.T
        assert (similarities.diagonal() > np.fliplr(similarities).diagonal() + 0.15).all()
