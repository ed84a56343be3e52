import random
import unicodedata

import tensorflow as tf

from nested_mil_tf.layers.text import folded, positions_in
from tf_records.sources.names import sub_bag_name

AWKWARD = (
    "aAeEßẞİ\u0131ΣςǅﬁÅêệᾳ한ガ漢 \t\n\x1c\x85\xa0\u2000\u200b\ufeff\u0301\u0302\u0323\u0345\u05b4\0"
)


def test_folded_is_the_readers_name_decomposed():
    rng = random.Random(0)
    anything = [chr(rng.randrange(0xD800)) for _ in range(300)] + ["\U0001e900", "\U0002fa1d"]
    texts = [
        "".join(rng.choices(alphabet, k=rng.randrange(6)))
        for alphabet in (AWKWARD, anything)
        for _ in range(1500)
    ]
    expected = [unicodedata.normalize("NFD", sub_bag_name(t)) if t.strip() else "" for t in texts]
    assert [text.decode() for text in folded(tf.constant(texts)).numpy()] == expected


def test_folded_keeps_any_shape_and_survives_broken_bytes():
    graph = tf.function(folded, input_signature=[tf.TensorSpec([None, None], tf.string)])
    assert graph([[b"A\xff", b""]]).numpy().tolist() == [["a\ufffd".encode(), b""]]
    assert graph([[""]]).numpy().tolist() == [[b""]]
    assert graph(tf.zeros([0, 3], tf.string)).shape == (0, 3)


def test_positions_in_finds_each_name_and_no_other():
    names = [f"name {number}" for number in range(50)]
    texts = tf.constant([*names, *(name.upper() for name in names)])
    assert positions_in(names, texts).numpy().tolist() == [*range(50), *[-1] * 50]
    assert positions_in(names[:1], texts[:2]).numpy().tolist() == [0, -1]
    assert positions_in([], texts[:2]).numpy().tolist() == [-1, -1]
