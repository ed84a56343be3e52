"""Wrote the light export here, and its answers, from version 2's photos with columns."""

import tempfile
from pathlib import Path

import nested_mil_tf as mil

HERE = Path(__file__).parent
SOURCE = HERE.parent / "v2" / "sources" / "photos_one_label"

with tempfile.TemporaryDirectory() as run:
    frozen = {"backbone": "small_cnn", "image_size": 16, "fine_tune": False}
    mil.train(
        SOURCE / "records", run, mil.TrainOptions(recipe="quick", precision="float32", **frozen)
    )
    lite = mil.export(run, HERE / "lite", format="lite")
mil.predict(SOURCE / "cases.csv", HERE / "exported.csv", saved_model=lite, explain=True)
