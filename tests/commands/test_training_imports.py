"""Training the default model again needs no TensorFlow, whatever the records hold."""

import subprocess
import sys

import numpy as np

import nested_mil_tf as mil
from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples

OPTIONS = {"recipe": "quick", "backbone": "small_cnn", "image_size": 16, "precision": "float32"}

# The cache has the backbone and the classes' vectors, so neither is asked for again.
TRAIN_AGAIN = f"""
import sys
import nested_mil_tf as mil
from nested_mil_tf.backbones.catalogue import spec_for

vars(spec_for("small_cnn")).update(pretrained=True, embed_texts=lambda texts: 1 / 0)
mil.train(*sys.argv[1:], mil.TrainOptions(seed=1, **{OPTIONS}))
sys.exit(sorted({{"tensorflow", "keras"}} & set(sys.modules)) or None)
"""


def claims_with_everything(folder):
    """Writes claims with a price, a column, a date, and some photos without a view."""
    rows = samples.read_rows(samples.claims(folder, bags=150))
    for row in rows:
        bag = int(row["bag_id"])
        del row["split"]
        row["price"] = round(samples.PRICES[row["label"]] * (1 + np.sin(bag) / 10), 2)
        row["age"] = bag * 7 % 11
        row["day"] = np.datetime64("2024-01-01") + bag
        if bag % 7 == 0:
            row["sub_bag"] = ""
    return samples.write_rows(folder / "manifest.csv", rows)


def test_training_again_imports_no_tensorflow(tmp_path, monkeypatch):
    # To the product, the small network is now one that was downloaded, and has a text tower.
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    spec = vars(spec_for("small_cnn"))
    monkeypatch.setitem(spec, "pretrained", True)
    monkeypatch.setitem(spec, "embed_texts", lambda texts: np.eye(len(texts), 128))
    source = mil.SourceOptions(
        label_column="label",
        value_column="price",
        input_columns=("age",),
        date_column="day",
        class_names=tuple(samples.COLOURS),
    )
    records = tmp_path / "records"
    mil.records(claims_with_everything(tmp_path / "data"), records, source)
    mil.train(records, tmp_path / "first", mil.TrainOptions(**OPTIONS))

    command = [sys.executable, "-c", TRAIN_AGAIN, records, tmp_path / "second"]
    result = subprocess.run(command, cwd=samples.ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    label, price = load_model(RunFolder(str(tmp_path / "second"))).targets
    assert label.tagger and price.stack and label.members[0].spec.config.uses_class_names
