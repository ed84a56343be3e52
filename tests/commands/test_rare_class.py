"""Whole runs on cases of which 93% have one class, beside always giving that class."""

import logging

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import probabilities, write_rows


def claims(path, signal, one_group):
    random, rows = np.random.default_rng(0), []
    for case in range(600):
        is_whole, is_test = case % 14 == 0, case >= 300
        values = random.normal(size=6) + signal * is_whole
        rows.append(
            {"bag_id": case, "label": "whole" if is_whole else "damaged"}
            | {"split": "test" if is_test else "train"}
            | {"group": "all" if one_group and not is_test else f"g{case}"}
            | {f"f{number}": round(value, 3) for number, value in enumerate(values)}
        )
    return write_rows(path, rows)


@pytest.mark.parametrize(
    ("signal", "one_group", "options"),
    [
        (1, False, {"model": "nested"}),
        pytest.param(1, True, {"model": "nested", "epochs": 3}, marks=pytest.mark.slow),
        pytest.param(0, False, {"model": "nested", "epochs": 3}, marks=pytest.mark.slow),
        pytest.param(1, False, {"model": "miml", "epochs": 3}, marks=pytest.mark.slow),
    ],
)
def test_the_shares_are_restored_and_the_baseline_is_printed(
    tmp_path, caplog, signal, one_group, options
):
    caplog.set_level(logging.INFO)
    source, run = claims(tmp_path / "cases.csv", signal, one_group), tmp_path / "run"
    mil.records(source, tmp_path / "records")
    mil.train(tmp_path / "records", run, mil.TrainOptions(recipe="quick", **options))
    assert ("the same answer: accuracy 0.927, log loss 0.262" in caplog.text) != one_group
    metrics = mil.evaluate(run)
    assert "the commonest answer would get 279 right" in caplog.text
    assert metrics["constant_baseline"]["log_loss"] == pytest.approx(0.254, abs=1e-3)
    assert metrics["accuracy"] >= 0.93 and metrics["log_loss"] < (0.25 if signal else 0.255)
    mil.predict(source, tmp_path / "p.csv", run=run)
    assert probabilities(tmp_path / "p.csv").mean(axis=0) == pytest.approx([0.93, 0.07], abs=0.02)
