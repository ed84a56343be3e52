import numpy as np
import pytest

from nested_mil_tf.methods.miml.captions import CaptionExtras, sentence_vectors
from tests.nested_mil_tf.builders import WORD_VECTORS, write_word_vectors
from tests.tf_records.builders import records_of, vector_bag
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import whole_bag_plans

THE, DENT, CRACK = WORD_VECTORS.values()


@pytest.mark.parametrize("name", ["words.txt", "words.bin"])
def test_a_caption_is_an_average_in_which_common_words_weigh_less(tmp_path, name):
    sentences = ["The dent.", "the crack, the end", "unheard of"]
    found = sentence_vectors(write_word_vectors(tmp_path / name), sentences)
    common, rare = 1e-3 / (1e-3 + np.array([3, 1]) / 8)
    expected = [
        np.average([THE, DENT], axis=0, weights=[common, rare]),
        np.average([THE, CRACK], axis=0, weights=[2 * common, rare]),
        np.zeros(4),
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_vectors_of_another_language_are_refused(tmp_path):
    with pytest.raises(InputError, match="none of the captions' words"):
        sentence_vectors(write_word_vectors(tmp_path / "words.txt"), ["eine Delle"])


@pytest.mark.parametrize("content", [b"", b"dent 0.1 0.2\n", b"3 2\ndent 0.1 0.2\n", b"\xff\xfe"])
def test_a_file_of_another_kind_is_refused(tmp_path, content):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"words\.txt is not a word2vec file"):
        sentence_vectors(str(tmp_path / "words.txt"), ["a dent"])


def test_only_training_bags_have_captions(tmp_path):
    captions = [("dent", "crack"), (), ("crack",), ("dent",)]
    bags = [vector_bag(f"{n}", {"all": 1}, (f"{n}",), captions=c) for n, c in enumerate(captions)]
    records = records_of(tmp_path / "records", bags)
    (plan,) = whole_bag_plans(records, np.arange(4), 100)
    extras = CaptionExtras(records, np.arange(3), write_word_vectors(tmp_path / "words.txt"))(plan)
    assert extras["has_caption"].sum(axis=1).tolist() == [2, 0, 1, 0]
    found = extras["captions"][extras["has_caption"]]
    np.testing.assert_allclose(found, [DENT, CRACK, CRACK], atol=1e-6)
