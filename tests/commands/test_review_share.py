"""`--review_share` is the share of all cases, whatever they are flagged for."""

import shutil

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from nested_mil_tf.calibration.policy.review_share import Doubts, divide_share, priority_threshold
from nested_mil_tf.inference.held_out import load_held_out
from nested_mil_tf.review.other_reasons import other_reasons
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training import train
from tests.commands import samples
from tests.nested_mil_tf.review.photos import scene
from tests.tf_records.builders import noise_photo, photo_bag, records_of
from tf_records import storage
from tf_records.bag import Bag

LABEL, AMOUNT = "Q1: damage", "Q2: cost"
OPTIONS = mil.TrainOptions(**samples.LINEAR_PROBE, review_share=0.3)


def claims(count, seed):
    """Returns cases of which one in ten has rare views. Both targets are in doubt near x = 0."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        x, y, noise = random.normal(size=3)
        views = ["main"]
        if number % 10 == 0:
            views += [f"extra{view}" for view in range(7) if random.random() < 0.5]
        answers = {LABEL: ("light", "heavy")[int(x + noise / 2 > 0)]}
        answers[AMOUNT] = 100 + 20 * np.exp(-x * x) * (3 + noise)
        features = {"x": x, "y": y, "bump": np.exp(-x * x)}
        rows += [{"bag_id": f"c{number}", "sub_bag": view, **features, **answers} for view in views]
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("share")
    claims(700, seed=0).to_csv(folder / "claims.csv", index=False)
    claims(1000, seed=1).drop(columns=[LABEL, AMOUNT]).to_csv(folder / "new.csv", index=False)
    targets = mil.SourceOptions(label_column=LABEL, value_column=AMOUNT)
    mil.records(folder / "claims.csv", folder / "records", targets)
    mil.train(folder / "records", folder / "run", OPTIONS)
    return folder


def flagged(folder, run, **flags):
    return mil.load(run, **flags).predict(folder / "new.csv")["review"].mean()


def test_a_threshold_spends_only_what_other_reasons_leave():
    priorities, anyway = np.arange(100.0), 1.0 * (np.arange(100) % 10 == 0)
    for share, expected in ((0.3, 0.3), (0.1, 0.1), (0.05, 0.1)):
        is_above = priorities > priority_threshold(priorities, anyway, share)
        assert np.maximum(is_above, anyway).mean() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("second_bags", "order", "each"), [(0, 1, 0.2), (0, -1, 0.1), (1000, 1, 1 - 0.8**0.5)]
)
def test_targets_that_doubt_the_same_cases_may_each_doubt_more(second_bags, order, each):
    bags, never = np.arange(1000), np.zeros(1000)
    ranks = (bags + 1) / 1000
    first = Doubts(bags, ranks, never > 0, never)
    second = Doubts(bags + second_bags, ranks[::order], never > 0, never)
    assert divide_share([first, second], 0.2).target_shares == pytest.approx(
        [each, each], abs=0.006
    )


def test_rare_views_and_repeated_photos_are_foreseen(tmp_path):
    usual = [photo_bag(f"a{n}", {"front": 1}, ("ab"[n % 2],)) for n in range(6)]
    rare = [photo_bag(f"b{n}", {"front": 1, "back": 1}) for n in range(5)]
    copy = Bag("c", (("a",),), photos=(noise_photo("a0/front/0", "front"),), split="train")
    records, bags = records_of(tmp_path / "records", [*usual, *rare, copy]), np.arange(12)
    chances = other_reasons(records, bags, bags, records.counts > 0)
    by_id = {entry.id: chance for entry, chance in zip(records.entries, chances, strict=True)}
    assert {by_id[f"b{n}"] for n in range(5)} == {1}
    assert {by_id[f"a{n}"] for n in range(1, 6)} == {0.02}
    assert sorted([by_id["a0"], by_id["c"]]) == [0.02, 1]


def test_training_flags_the_share_of_new_cases(folder):
    answers = mil.load(folder / "run").predict(folder / "new.csv")
    assert answers["review_reason"].str.contains("unfamiliar_views").mean() > 0.08
    assert answers["review"].mean() == pytest.approx(0.3, abs=0.035)


def test_other_reasons_that_pass_the_share_are_said_and_leave_nothing_for_doubts(folder, caplog):
    answers = mil.load(folder / "run", review_share=0.05).predict(folder / "new.csv")
    assert "flagged anyway, which alone is more than --review_share=0.05" in caplog.text
    assert (answers["review_reason"] == "low_confidence").mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "share"),
    [
        ({"review_share": 0.5}, 0.5),
        ({"target_recall": f"{LABEL}:heavy:0.95", "interval_share": f"{AMOUNT}:0.8"}, 0.3),
        ({"tolerance": f"{AMOUNT}:1000"}, 0.3),
        ({"review_share": f"{LABEL}:0.4", "tolerance": "1000"}, 0.4),
    ],
)
def test_the_share_holds_beside_other_flags(folder, flags, share):
    assert flagged(folder, folder / "run", **flags) == pytest.approx(share, abs=0.04)


@pytest.mark.slow
def test_both_exports_flag_as_the_run_does(folder, tmp_path):
    expected = flagged(folder, folder / "run", review_share=0.2)
    for name in ("saved_model", "lite"):
        mil.export(folder / "run", tmp_path / name, review_share=0.2, format=name)
        assert flagged(folder, tmp_path / name) == pytest.approx(expected, abs=0.003)


@pytest.mark.slow
def test_a_run_that_kept_no_other_reasons_finds_them_in_its_records(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    for target in RunFolder(str(run)).targets:
        path = target.file("held_out.safetensors")
        arrays = storage.read_arrays(path)
        del arrays["other_reasons"], arrays["is_forward"]
        storage.write_arrays(path, arrays)
    assert flagged(folder, run, review_share=0.2) == pytest.approx(0.2, abs=0.035)


@pytest.mark.slow
def test_a_training_that_stopped_before_the_share_was_settled_goes_on(
    folder, tmp_path, monkeypatch
):
    with monkeypatch.context() as stopped:
        stopped.setattr(train, "settle_review_share", lambda *arguments: None)
        mil.train(folder / "records", tmp_path / "run", OPTIONS)
    expected = flagged(folder, folder / "run")
    assert flagged(folder, tmp_path / "run") < expected - 0.02
    mil.train(folder / "records", tmp_path / "run", OPTIONS)
    assert flagged(folder, tmp_path / "run") == expected


@pytest.mark.slow
def test_edited_copies_among_the_training_cases_are_foreseen(tmp_path):
    rows = []
    for number in range(40):
        is_copy = number % 4 == 3
        photo = scene(np.random.default_rng(number - is_copy))
        photo.resize((photo.width - 8 * is_copy,) * 2).save(tmp_path / f"{number}.jpg")
        rows.append({"bag_id": number, "path": f"{number}.jpg", "label": "ab"[number // 4 % 2]})
    table = pd.DataFrame(rows).assign(split="train")
    table.to_csv(tmp_path / "cases.csv", index=False)
    mil.records(tmp_path / "cases.csv", tmp_path / "records")
    options = mil.TrainOptions(recipe="quick", **samples.FROZEN)
    mil.train(tmp_path / "records", tmp_path / "run", options)
    held_out, _ = load_held_out(RunFolder(str(tmp_path / "run")).targets[0], "")
    assert held_out.other_reasons.mean() == pytest.approx(0.265, abs=0.03)
