import json

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.inputs.columns import ColumnEncoder
from tf_records.bag import Column

COLUMNS = [Column(kind, kind) for kind in ("number", "category", "date", "text")]
WORDS = ["dent", "crack", "rear", "door", "Außen", "玻璃破裂", "трещина"]


def table(*rows):
    return np.array(rows, object)


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    rows = [
        [
            f"£{rng.lognormal(6, 1):,.2f}",
            rng.choice(["yes", "No", "7"]).item(),
            str(np.datetime64("2022-01-01") + rng.integers(900)),
            " ".join(rng.choice(WORDS, 3)),
        ]
        for _ in range(80)
    ]
    return table(*rows)


@pytest.fixture(scope="module")
def encoder(cells):
    return ColumnEncoder.fitted(COLUMNS, cells)


def test_features_are_centred_and_each_column_keeps_to_its_span(encoder, cells):
    features = encoder(cells).numpy()
    assert features.shape == (80, encoder.width)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-4)
    for at, span in enumerate(encoder.spans):
        without = cells.copy()
        without[:, at] = ""
        expected = features.copy()
        expected[:, span] = 0
        assert features[:, span].any()
        np.testing.assert_array_equal(encoder(without), expected)


def test_a_stored_encoder_in_a_saved_model_gives_the_same(encoder, cells, tmp_path):
    stored = ColumnEncoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    assert stored == encoder
    module = tf.Module()
    module.run = tf.function(
        lambda cells: (stored(cells), stored.for_trees(cells), stored.blank(cells)),
        input_signature=[tf.TensorSpec([None, 4], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for some in (cells, cells[:1], cells[:0]):
        expected = encoder(some), encoder.for_trees(some), encoder.blank(some)
        for got, wanted in zip(loaded.run(tf.constant(some, tf.string)), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-6)
    assert module.run.get_concrete_function().structured_outputs[0].shape[1] == encoder.width
