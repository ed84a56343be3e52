"""`experiment` makes the papers' tables, and the papers' full settings train."""

import json
import re
from dataclasses import replace

import keras
import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import nested_mil_tf as mil
from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.experiments.claims import Claim, paired_gap
from nested_mil_tf.experiments.miml_tables import mean_ap_pseudo_values
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands import samples
from tests.commands.samples import interrupt_at, read_rows
from tf_records.records import Records

TINY = mil.TrainOptions(backbone="small_cnn", image_size=16, epochs=4, batch_size=8, slots=(3,))


def means(path):
    return {(row["row"], row["column"]): float(row["mean"]) for row in read_rows(path)}


def test_a_table_gives_mean_spread_and_the_papers_figure(tmp_path):
    table = Table("t", "Title", paper={("a|<b>", "ours"): 75.9})
    for value in (70, 74):
        table.add("a|<b>", "ours", value)
    table.write(str(tmp_path))
    assert r"| a\|\<b\> | 72.0 ± 2.8 (75.9) |" in (tmp_path / "t.md").read_text()
    (row,) = read_rows(tmp_path / "t.csv")
    assert (row["mean"], row["seeds"], row["paper"]) == ("72.0", "2", "75.9")
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_a_gaps_interval_covers_the_truth_whether_bags_or_seeds_vary():
    random = np.random.default_rng(0)
    for by_seed in (0, 0.05):
        covered = []
        for _ in range(200):
            chances = 0.6 + by_seed * random.normal(size=(2, 3, 1)) + [[[0.1]], [[0]]]
            gap, half = paired_gap(*(random.random((2, 3, 300)) < chances))
            covered.append(abs(gap - 10) <= half)
        assert np.mean(covered) > 0.88
    assert paired_gap([[1, 1, 0, 1]], [[1, 0, 0, 0]]) == pytest.approx(
        (50, 3.182 * 100 / 12**0.5), 1e-3
    )


@pytest.mark.parametrize(
    ("gain", "settings", "verdict"),
    [
        (3, {}, "Held"),
        (-3, {}, "Did not hold"),
        (0.5, {"paper_gain": 1.0}, "Too close to tell"),
        (0.5, {"paper_gain": 8.0}, "Too close to tell, and less than the paper's"),
        (0.5, {"is_tie": True}, "Held"),
        (1.5, {"is_tie": True}, "Too close to tell"),
        (-4, {"is_tie": True}, "Did not hold"),
        (3, {"obstacle": "it rains"}, "Can't be tested: it rains"),
    ],
)
def test_a_claims_verdict_follows_its_interval(gain, settings, verdict):
    credits = gain / 100 + np.tile([-0.05, 0.05], (1, 50))  # The interval is 1 point either way.
    assert Claim("", lambda: credits, lambda: 0 * credits, **settings).judged()[1] == verdict


def test_pseudo_values_give_the_mean_average_precision_and_its_error():
    random = np.random.default_rng(0)
    targets = np.float32(random.random((300, 300, 3)) < 0.2)
    test_sets = list(zip(targets, 2 * targets + random.normal(size=targets.shape), strict=True))
    figures = [average_precision_score(*test_set) for test_set in test_sets]
    errors = []
    for (truth, scores), figure in zip(test_sets[:20], figures, strict=False):
        values = mean_ap_pseudo_values(Truth(truth, np.ones_like(truth)), scores, np.arange(300))
        assert values.mean() == pytest.approx(figure, abs=1e-5)
        errors.append(values.std(ddof=1) / len(values) ** 0.5)
    assert np.mean(errors) == pytest.approx(np.std(figures), rel=0.15)


@pytest.mark.slow
def test_folds_test_every_bag_and_complete_bags_test_no_claim_on_missing_views(
    nested, tmp_path, caplog
):
    rows = [row for row in samples.rows_with_full_paths(nested.source) if int(row["bag_id"]) % 4]
    mil.records(samples.write_rows(tmp_path / "complete.csv", rows), tmp_path / "records")
    options = replace(TINY, fine_tune=False, epochs=1, slots=(1,), folds=2)
    with caplog.at_level("INFO"):
        text = mil.experiment("fills", tmp_path / "records", tmp_path / "out", options, seeds=1)
    plan, _, progress = caplog.text.partition("Training 1 of 4: Individual nets, seed 0, fold 1")
    assert "4. Optimization, seed 0, fold 2" in plan
    assert "can't be tested: no test bag lacks a view" in plan
    assert "Training 4 of 4" in progress
    assert "45 test bags, in 2 folds" in text
    assert "| Phase 2 beats Phase 1 | +7.1 |  | Can't be tested" in text
    assert "(75.9)" not in text
    results = (tmp_path / "out").glob("fold*/results/*.json")
    assert sum(len(json.loads(path.read_text())["right"]) for path in results) == 45


def test_an_experiment_that_does_not_suit_the_records_is_refused(vectors, nested, tmp_path):
    with pytest.raises(mil.InputError, match="needs photos"):
        mil.experiment("fills", vectors.records, tmp_path)
    with pytest.raises(mil.InputError, match="--fill is set by the experiment"):
        mil.experiment("fills", nested.records, tmp_path, mil.TrainOptions(fill="random"))


@pytest.mark.slow
def test_a_frozen_backbones_fills_score_the_same_from_features_as_from_pixels(
    nested, tmp_path, monkeypatch
):
    frozen = replace(TINY, fine_tune=False, precision="float32", epochs=2)
    mil.experiment("fills", nested.records, tmp_path, frozen, seeds=1)
    fills = means(tmp_path / "fills.csv")
    monkeypatch.setattr("nested_mil_tf.experiments.nested_accuracies._frozen_feed", lambda *_: None)
    mil.experiment("fills", nested.records, tmp_path / "pixels", frozen, seeds=1)
    assert means(tmp_path / "pixels" / "fills.csv") == fills
    assert {("Phase 2, FC2", "Optimization"), ("Phase 2, FC2", "Random fill")} <= fills.keys()
    configs = [json.loads(path.read_text()) for path in tmp_path.glob("trials/*/design.json")]
    assert {config["encoder"]["scaled_size"] for config in configs} == {18}
    assert "Shared sub-bags" not in {column for _, column in fills}


@pytest.mark.slow
def test_the_nested_tables_share_their_cells_and_resume(nested, tmp_path, monkeypatch):
    taken = interrupt_at(monkeypatch, {150}, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mil.experiment("fills", nested.records, tmp_path, TINY, seeds=1)
    text = mil.experiment("fills", nested.records, tmp_path, TINY, seeds=1)
    assert "100% of the training sub-bags are short of photos" in text
    assert re.search(r"Separate towers beat a shared one \| \+1.8 \| \S+ \(\S+ to \S+\) \|", text)
    fills = means(tmp_path / "fills.csv")
    assert len(fills) == 6 * 4 + 1
    assert min(value for (row, _), value in fills.items() if row == "Phase 2, FC2") > 80
    assert len(list((tmp_path / "trials").glob("pretraining-*"))) == 2

    steps = len(taken)
    assert mil.experiment("fills", nested.records, tmp_path, TINY, seeds=1) == text
    mil.experiment("solver", nested.records, tmp_path, TINY, seeds=1)
    assert len(taken) == steps
    residuals = means(tmp_path / "solver.csv")
    assert residuals["step 100", "Median"] < residuals["step 25", "Median"]

    mil.experiment("pooling", nested.records, tmp_path, TINY, seeds=1)
    assert means(tmp_path / "pooling.csv")["Phase 1", "Average"] == fills["Phase 1", "Optimization"]
    # The table of fills has trained this number of slots already.
    monkeypatch.setattr("nested_mil_tf.experiments.nested_tables._PAPER_SLOTS", {3: 75.9})
    text = mil.experiment("slots", nested.records, tmp_path, TINY, seeds=1)
    assert re.search(r"front adds .* Held", text)
    by_slots = means(tmp_path / "slots.csv")
    assert by_slots == {("3 slots", "Accuracy"): fills["Phase 2, FC2", "Optimization"]}
    drops = means(tmp_path / "hiding.csv")
    assert drops["front", "Drop"] > 30 > drops["side", "Drop"]


@pytest.mark.slow
def test_dropping_takes_the_photos_that_it_says(nested, tmp_path, monkeypatch):
    last = {"Phase 2, FC2": {"all": 0.0}}  # As the first release stored it.
    for module in ("nested_tables", "nested_accuracies"):
        monkeypatch.setattr(f"nested_mil_tf.experiments.{module}.results_by_stage", lambda *_: last)
    mil.experiment("dropping", nested.records, tmp_path, TINY, seeds=1)
    most, least = (
        Records(str(tmp_path / f"{way}_relevant" / "records")).counts for way in ("most", "least")
    )
    np.testing.assert_array_equal(most.sum(axis=1), least.sum(axis=1))
    # Only the front shows the class.
    assert least[:, 0].all()
    assert (most[:, 0] == 0).mean() > 0.3


@pytest.mark.slow
def test_dropping_trains_one_fill_for_a_single_slot(nested, tmp_path, monkeypatch):
    fills = set()

    def results_by_stage(_, config):
        if config.towers == "separate":
            fills.add(config.fill)
        return {"Phase 2, FC2": {"all": 0.0}}

    for module in ("nested_tables", "nested_accuracies"):
        name = f"nested_mil_tf.experiments.{module}.results_by_stage"
        monkeypatch.setattr(name, results_by_stage)
    options = replace(TINY, slots=(1,), epochs=1)
    text = mil.experiment("dropping", nested.records, tmp_path, options, seeds=1)
    assert fills == {"optimization"}
    assert text.count("Can't be tested: a single slot is never open") == 3


@pytest.mark.slow
def test_the_miml_tables_have_the_papers_rows(miml, vectors, tmp_path):
    encoder = samples.word_vectors(tmp_path / "words.txt")
    options = samples.FROZEN | {"image_size": 64, "epochs": 8, "slack_lambda": 0.1}
    options = mil.TrainOptions(recipe="quick", caption_encoder=encoder, **options)
    text = mil.experiment("privileged", miml.records, tmp_path / "a", options, seeds=1)
    found = means(tmp_path / "a" / "privileged.csv")
    assert len(found) == 7
    assert found["Boxes as direct targets (ours)", "Test mAP"] > 90
    assert "quoted, not run" in text
    assert re.search(r"Boxes gain through the slack loss \| \+2.2 \| \S+ \(", text)
    mil.experiment(
        "depth",
        vectors.records,
        tmp_path / "b",
        mil.TrainOptions(recipe="quick", epochs=2),
        seeds=1,
    )
    assert len(means(tmp_path / "b" / "depth.csv")) == 4 * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", sorted((samples.ROOT / "launch" / "configs").iterdir()), ids=lambda path: path.stem
)
def test_the_full_settings_train_on_a_tiny_set(tmp_path, config):
    weights = tmp_path / "vgg16.weights.h5"
    keras.applications.VGG16(include_top=False, weights=None).save_weights(weights)
    smaller = [f"--backbone={weights}", "--image_size=32", "--epochs=1"]
    if "shapenet" in config.name:
        source = samples.claims(tmp_path / "data", bags=9)
        smaller += ["--devices=CPU:0", "--towers=shared"]
    else:
        source = samples.marked_photos(tmp_path / "data", 8)
        smaller += ["--filters=8", "--slack_lambda=0.1"]
    mil.records(source, tmp_path / "records")
    samples.run_in_this_process(
        [
            "train",
            f"--records={tmp_path}/records",
            f"--run={tmp_path}/run",
            f"--flagfile={config}",
            *smaller,
        ]
    )
    run = RunFolder(str(tmp_path / "run"))
    assert load_model(run).targets[0].members[0].spec.config.fine_tune
    assert run.targets[0].training()["phases"][-1]["name"] in ("FC2", "loss stream 2")
