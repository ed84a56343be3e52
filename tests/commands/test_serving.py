"""The SavedModel's signatures, called as a program with TensorFlow alone calls them."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import nested_mil_tf as mil
from tests.commands.samples import probabilities, read_rows

OUTPUTS = {
    "review_priority",
    "probabilities",
    "class_names",
    "label",
    "confidence",
    "review",
    "status",
    "photos_used",
    "review_reason",
    "ask_for",
}


@pytest.fixture(scope="module")
def ask(nested):
    """Returns a function that sends bags, each a list of (view, photo bytes), as one batch."""
    loaded = tf.saved_model.load(str(nested.export / "1"))

    def call(*bags):
        width = max(map(len, bags))
        padded = [[*bag, *[("", b"")] * (width - len(bag))] for bag in bags]
        names = tf.constant([[view for view, _ in bag] for bag in padded], tf.string)
        photos = tf.constant([[photo for _, photo in bag] for bag in padded], tf.string)
        outputs = loaded.signatures["serving_default"](photos=photos, sub_bags=names)
        return {name: value.numpy() for name, value in outputs.items()}

    return call


@pytest.fixture(scope="module")
def bags(nested):
    found = {}
    for row in read_rows(nested.source):
        photo = (nested.source.parent / row["path"]).read_bytes()
        found.setdefault(row["bag_id"], []).append((row["sub_bag"], photo))
    return list(found.values())


def test_the_export_gives_the_runs_answers_for_mixed_configurations(nested, ask, bags):
    answers = ask(*bags)
    assert set(answers) == OUTPUTS
    np.testing.assert_allclose(
        answers["probabilities"], probabilities(nested.predictions), atol=1e-5
    )
    assert answers["class_names"].tolist() == [[b"blue", b"green", b"red"]] * len(bags)
    rows = read_rows(nested.predictions)
    assert answers["review"].tolist() == [row["review"] == "true" for row in rows]


def test_a_bag_that_shows_two_classes_is_flagged(ask, bags):
    red, green = bags[0], bags[4]
    assert ask(red, green, [*red, *green])["review_reason"].tolist() == [
        b"",
        b"",
        b"low_confidence",
    ]


def test_order_padding_spelling_and_neighbours_change_no_answer(ask, bags):
    alone = ask(bags[1])["probabilities"][0]
    shuffled = [("", b""), *((f" {name.upper()}", photo) for name, photo in bags[1][::-1])]
    np.testing.assert_allclose(
        ask(bags[0], shuffled, bags[2])["probabilities"][1], alone, atol=1e-6
    )


def test_bad_bags_get_a_status_and_do_not_fail_the_batch(ask, bags):
    tiff = io.BytesIO()
    Image.new("RGB", (8, 8)).save(tiff, "TIFF")
    truncated = ("front", bags[0][0][1][:100])
    answers = ask(
        [*bags[0], truncated],
        [],
        [truncated],
        [("front", tiff.getvalue())],
        [*bags[0], ("roof", bags[0][0][1])],
    )
    assert answers["status"].tolist() == [
        b"ok",
        b"no_photos",
        b"unreadable_photo",
        b"unsupported_format",
        b"unknown_sub_bag",
    ]
    assert answers["label"].tolist() == [b"red", b"", b"", b"", b""]
    assert answers["photos_used"].tolist() == [1, 0, 0, 0, 0]
    assert answers["review"].all()
    assert answers["review_reason"].tolist() == [
        b"photos_rejected",
        b"no_answer",
        b"photos_rejected|no_answer",
        b"photos_rejected|no_answer",
        b"no_answer",
    ]
    assert not answers["probabilities"][1:].any()
    assert ask([truncated])["status"].tolist() == [b"unreadable_photo"]
    assert ask([])["status"].tolist() == [b"no_photos"]


def test_a_configuration_that_training_never_had_is_flagged(ask, bags):
    surest = max(bags[1::2], key=lambda bag: ask(bag)["confidence"][0])
    as_side = [("side", photo) for name, photo in surest if name == "front"]
    usual, strange = ask(surest, as_side)["review_reason"]
    assert not usual
    assert b"unfamiliar_views" in strange


def test_a_miml_export_takes_a_bare_photo(miml):
    loaded = tf.saved_model.load(str(miml.export / "1"))
    photos = [(miml.source / "train" / f"train{number}.png").read_bytes() for number in (0, 1)]
    answers = loaded.signatures["photo"](photo=tf.constant(photos))
    np.testing.assert_allclose(
        answers["probabilities"], probabilities(miml.predictions)[:2], atol=1e-5
    )
    assert [label.count(b"|") for label in answers["label"].numpy()] == [0, 1]


def test_a_feature_export_takes_raw_features_and_a_mask(vectors):
    table = np.loadtxt(vectors.source, delimiter=",", dtype=np.float32)
    features = np.full((3, 4, 5), np.nan, np.float32)
    features[0, :3], features[1] = table[:3, 2:], table[3:7, 2:]
    mask = [[True, True, True, False], [True] * 4, [True, False, False, False]]
    loaded = tf.saved_model.load(str(vectors.export / "1"))
    answers = loaded.signatures["serving_default"](features=features, mask=tf.constant(mask))
    np.testing.assert_allclose(
        answers["probabilities"][:2], probabilities(vectors.predictions)[:2], atol=1e-5
    )
    assert answers["status"].numpy().tolist() == [b"ok", b"ok", b"not_finite"]


@pytest.mark.slow
def test_each_export_is_the_next_version_and_predict_takes_the_newest(vectors, nested, tmp_path):
    (tmp_path / "models" / "9").mkdir(parents=True)
    assert mil.export(vectors.run, tmp_path / "models") == str(tmp_path / "models" / "10")
    mil.predict(vectors.source, tmp_path / "p.csv", saved_model=tmp_path / "models")
    # The run scores in LiteRT and the SavedModel in TensorFlow, so the last digit may differ.
    found, expected = pd.read_csv(tmp_path / "p.csv"), pd.read_csv(vectors.predictions)
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1.5e-6)


@pytest.mark.slow
def test_the_export_runs_in_a_fresh_process_with_tensorflow_alone(nested):
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["nested_mil_tf", "tf_records", "keras_hub"]))
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
photos = tf.io.read_file(sys.argv[2])[None, None]
answer = model.signatures["serving_default"](photos=photos, sub_bags=tf.constant([["front"]]))
print(json.dumps(answer["probabilities"].numpy()[0].tolist()))
"""
    arguments = [nested.export / "1", nested.source.parent / "0_0.png"]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments])
    np.testing.assert_allclose(json.loads(printed), probabilities(nested.predictions)[0], atol=1e-5)


@pytest.mark.parametrize("kind", ["nested", pytest.param("miml", marks=pytest.mark.slow)])
def test_bfloat16_moves_answers_a_little_and_still_explains_them(request, tmp_path, kind):
    made, out = request.getfixturevalue(kind), tmp_path / "out.csv"
    mil.predict(made.source, out, run=made.run, precision="bfloat16", explain=True)
    assert 0 < np.abs(probabilities(out) - probabilities(made.predictions)).max() < 0.05
    assert "region" in {row["kind"] for row in read_rows(tmp_path / "out.evidence.csv")}


def test_bfloat16_is_refused_where_it_cannot_apply(nested, vectors, tmp_path):
    out = tmp_path / "out.csv"
    with pytest.raises(mil.InputError, match="--precision is fixed inside an export"):
        mil.predict(nested.source, out, saved_model=nested.export, precision="bfloat16")
    with pytest.raises(mil.InputError, match="this model has none"):
        mil.predict(vectors.source, out, run=vectors.run, precision="bfloat16")
