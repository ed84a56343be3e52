"""In dated records, nothing behind a period's held-out scores has seen a later period's labels."""

from datetime import date, timedelta

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import write_rows

CASES = 150


def trained(folder, scrambled_from=CASES, group_count=CASES, **options):
    """Trains on vectors and columns, with random labels from one case on. Returns the target."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    features, ages = random.normal(size=(CASES, 4)), random.normal(size=CASES)
    labels = (features[:, 0] + ages + random.normal(size=CASES) > 0).astype(int)
    labels[scrambled_from:] = random.random(CASES - scrambled_from) < 0.2
    cases = [
        {"bag_id": f"{case:03d}", "label": "ab"[labels[case]], "age": ages[case].round(2)}
        | {
            "when": date(2024, 1, 1) + timedelta(case),
            "group": case % group_count,
            "split": "train",
        }
        for case in range(CASES)
    ]
    vectors = [
        {"bag_id": f"{case:03d}"} | dict(zip("wxyz", features[case], strict=True))
        for case in range(CASES)
    ]
    reading = mil.SourceOptions(
        cases=write_rows(folder / "cases.csv", cases), date_column="when", input_columns=("age",)
    )
    mil.records(write_rows(folder / "vectors.csv", vectors), folder / "records", reading)
    settings = {"recipe": "quick", "model": "nested"} | options
    mil.train(folder / "records", folder / "run", mil.TrainOptions(**settings))
    return RunFolder(str(folder / "run")).targets[0]


@pytest.mark.slow
@pytest.mark.parametrize("group_count", [CASES, 25])
def test_later_labels_change_no_earlier_held_out_score(tmp_path, group_count):
    before, _ = load_held_out(trained(tmp_path / "first", CASES, group_count), "the test")
    after, _ = load_held_out(trained(tmp_path / "second", 100, group_count), "the test")
    is_earlier = before.bags < 100
    assert before.bags.tolist() == after.bags.tolist() and is_earlier.sum() >= 10
    np.testing.assert_allclose(after.scores[is_earlier], before.scores[is_earlier], atol=1e-5)
    assert np.abs(after.scores - before.scores)[~is_earlier].max() > 0.1
    assert len(before.trained_on.targets) == CASES


@pytest.mark.slow
def test_cross_validation_and_a_trained_head_go_forward_with_lasting_groups(tmp_path):
    run = trained(tmp_path, group_count=25, folds=2, model="miml", epochs=1)
    assert 0 <= run.training()["cross_validation"]["accuracy"] <= 1
    assert len(load_held_out(run, "the test")[0].trained_on.targets) == CASES
