"""A copy is traced to any case of the run's records, whatever part that case had in training."""

import numpy as np
import pandas as pd
import pytest
from PIL import ImageOps

import nested_mil_tf as mil
from tests.commands import samples
from tests.nested_mil_tf.review.photos import scene

TINTS = {"red": (1.4, 0.7, 0.7), "blue": (0.7, 0.7, 1.4)}
UNUSUAL_CASES = {
    "test": {"split": "test"},
    "validation": {"split": "validation"},
    "unlabelled": {"colour": "", "cost": ""},
    "blank in the first target": {"colour": ""},
    "blank in the first target, test": {"colour": "", "split": "test"},
    "picked": {"spot_check": "false"},
    "picked, test": {"spot_check": "false", "split": "test"},
}


@pytest.mark.slow
def test_copies_of_every_kind_of_case_are_traced_and_no_case_accuses_itself(tmp_path):
    random, rows, copies = np.random.default_rng(0), [], []
    cases = {f"train {number}": {} for number in range(24)} | UNUSUAL_CASES
    for number, (case, cells) in enumerate(cases.items()):
        colour = list(TINTS)[number % 2]
        photo = scene(random, TINTS[colour])
        photo.save(path := tmp_path / f"{number}.jpg")
        row = {"bag_id": case, "path": str(path), "colour": colour, "cost": 100 + number}
        rows.append(row | {"split": "train", "spot_check": ""} | cells)
        copies.append({"bag_id": f"copy of {case}", "path": path.read_bytes()})
        copies.append({"bag_id": f"mirror of {case}", "path": ImageOps.mirror(photo)})
    source = samples.write_rows(tmp_path / "cases.csv", rows)
    reading = mil.SourceOptions(label_column="colour", value_column="cost")
    mil.records(source, tmp_path / "records", reading)
    options = mil.TrainOptions(recipe="quick", **samples.FROZEN)
    mil.train(tmp_path / "records", tmp_path / "run", options)

    model = mil.load(tmp_path / "run")
    answers = model.predict(pd.DataFrame(copies))
    assert answers["reused_from"].tolist() == np.repeat(list(cases), 2).tolist()
    assert set(model.predict(source)["reused_from"]) == {""}
    assert mil.audit(tmp_path / "run")["reused_photo"] == 0
