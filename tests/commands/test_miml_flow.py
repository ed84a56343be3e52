"""The MIML model, from records to predictions and exports, and cross-validation."""

import json

import numpy as np
import pytest
from PIL import Image

import nested_mil_tf as mil
from nested_mil_tf.reports.results import load_folds
from nested_mil_tf.training import cross_validation
from nested_mil_tf.trials.runner import TrialRunner
from tests.commands import samples
from tests.commands.samples import only_model, only_target, read_rows
from tf_records.records import Records


def test_labels_are_learnt_and_each_winning_region_covers_its_square(miml):
    assert mil.evaluate(miml.run)["mean_ap"] > 0.95
    found = read_rows(miml.predictions.with_suffix(".evidence.csv"))
    regions = [row for row in found if row["kind"] == "region" and "val" in row["instance"]]
    covered = []
    for row in regions:
        (path,) = miml.source.glob(f"val/{row['instance'].rpartition('/')[2]}")
        top, left, bottom, right = (
            round(64 * float(row[n])) for n in ("top", "left", "bottom", "right")
        )
        inside = np.asarray(Image.open(path))[top:bottom, left:right]
        covered.append((inside == samples.COLOURS[row["label"]]).all(axis=-1).sum() / 16**2)
    assert len(covered) >= 15
    assert np.mean(covered) > 0.8
    assert Image.open(miml.predictions.parent / regions[0]["picture"]).size == (512, 512)


@pytest.mark.parametrize("privileged", ["boxes", "captions"])
@pytest.mark.slow
def test_a_test_bags_boxes_and_captions_change_no_prediction(miml, tmp_path, privileged):
    options = miml.options.given() | {"epochs": 2, "privileged": privileged}
    options |= {"privileged_method": "slack", "slack_lambda": 0.1}
    if privileged == "captions":
        options["caption_encoder"] = samples.word_vectors(tmp_path / "words.txt")
    mil.records(
        samples.marked_photos(tmp_path / "data", spoil_test_annotations=True), tmp_path / "changed"
    )
    losses = []
    for name, records in (("a", miml.records), ("b", tmp_path / "changed")):
        mil.train(records, tmp_path / name, mil.TrainOptions(**options))
        (member,) = only_model(tmp_path / name).members
        assert member.spec.config.privileged == privileged
        # The standardiser's two, and two layers' four: no slack stream.
        assert len(member.variables) == 6
        losses.append(mil.evaluate(tmp_path / name)["calibration_error"])
    assert losses[0] == losses[1]


def test_two_class_feature_bags_are_single_label_and_name_their_key_instance(vectors):
    rows = read_rows(vectors.predictions)
    assert np.mean([row["label"] == str(int(row["bag_id"]) % 2) for row in rows]) > 0.9
    found = read_rows(vectors.predictions.with_suffix(".evidence.csv"))
    keys = [row["instance"] for row in found if row["label"] == "1" and int(row["bag_id"]) % 2]
    assert keys.count("0") > 0.9 * len(keys) > 20


def test_folds_report_means_and_spreads_over_all_bags(vectors):
    metrics = mil.evaluate(vectors.run)
    assert (metrics["split"], metrics["folds"], metrics["bags"]) == ("folds", 3, 60)
    assert metrics["accuracy"] > 0.85
    assert 0 <= metrics["accuracy_std"] < 0.15
    on_test = mil.evaluate(vectors.run, split="test")
    assert on_test["cross_validation"]["accuracy"] == metrics["accuracy"]


def test_with_nothing_to_choose_a_fold_takes_one_network_and_the_others_scores(
    vectors, tmp_path, monkeypatch
):
    calibrated = []
    calibrate_model = cross_validation.calibrate_model

    def watched(runner, ensemble, policy, settled):
        calibrated.append(ensemble)
        return calibrate_model(runner, ensemble, policy, settled=settled)

    monkeypatch.setattr(cross_validation, "calibrate_model", watched)
    mil.train(vectors.records, tmp_path, mil.TrainOptions(recipe="quick", epochs=2, folds=3))
    assert len(list(tmp_path.glob("trials/cv*/*"))) == 3
    folds = load_folds(only_target(tmp_path), Records(str(vectors.records)))
    for ensemble, scored in zip(calibrated, folds, strict=True):
        others = set(range(60)) - set(scored.bags)
        assert set(ensemble.out_of_fold.bags) == set(ensemble.seen_bags) == others
        member = ensemble.candidate.leading
        (trial,) = (trial for trial in member.trials if trial.name == member.served.name)
        assert set(trial.train) == others


def test_nothing_is_fitted_or_chosen_on_the_fold_being_scored(nested, tmp_path, monkeypatch):
    seen, scored = {}, {}
    run, scorer = TrialRunner.run, TrialRunner.scorer

    def watched_run(self, name, config, fold, *rest, **named):
        seen.setdefault(name.partition("/")[0], set()).update(*fold)
        return run(self, name, config, fold, *rest, **named)

    def watched_scorer(self, result):
        def score(bags):
            scored[result.name.partition("/")[0]] = set(bags)
            return scorer(self, result)(bags)

        return score

    monkeypatch.setattr(TrialRunner, "run", watched_run)
    monkeypatch.setattr(TrialRunner, "scorer", watched_scorer)
    options = mil.TrainOptions(folds=2, time_budget=0.1, epochs=2, **samples.FROZEN)
    mil.train(nested.records, tmp_path / "run", options)
    usable = set(Records(str(nested.records)).labelled("train", "validation"))
    assert scored["cv1"] | scored["cv2"] == usable
    assert all(seen[fold] == usable - scored[fold] for fold in ("cv1", "cv2"))
    assert "accuracy_std" in json.loads((tmp_path / "run" / "metrics.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "paper", "fine_tune": True, "filters": 64, "slack_lambda": 0.01, "roi_bins": 2},
        {"neighbours": 5, "loss": "ranking", "dropout": 0.2, "slack_output": "label"},
    ],
)
def test_the_papers_variants_learn_and_export(miml, tmp_path, options):
    asked = miml.options.given() | {"privileged_method": "slack"} | options
    mil.train(miml.records, tmp_path / "run", mil.TrainOptions(**asked))
    assert mil.evaluate(tmp_path / "run", ap="voc2007")["mean_ap"] > 0.85
    samples.assert_export_agrees(tmp_path / "run", miml.source, tmp_path)


@pytest.mark.slow
def test_the_users_proposals_are_the_regions_in_training_and_in_the_export(miml, tmp_path):
    quarters = [(x, y, x + 32, y + 32) for x in (0, 32) for y in (0, 32)]
    rows = [
        {"path": path.name, **dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))}
        | {"photo_width": 64, "photo_height": 64}
        for number, path in enumerate(sorted(miml.source.glob("*/*.png")))
        for corners in [*quarters, (16, 16, 48, 48)][: 4 + number % 2]
    ]
    reading = mil.SourceOptions(proposals=str(samples.write_rows(tmp_path / "proposals.csv", rows)))
    mil.records(miml.source, tmp_path / "records", reading)
    mil.train(tmp_path / "records", tmp_path / "run", miml.options)
    assert mil.evaluate(tmp_path / "run")["mean_ap"] > 0.95
    export = mil.export(tmp_path / "run", tmp_path / "export")
    mil.predict(miml.source, tmp_path / "p.csv", reading, saved_model=export, explain=True)
    regions = [row for row in read_rows(tmp_path / "p.evidence.csv") if row["kind"] == "region"]
    assert {float(row["bottom"]) - float(row["top"]) for row in regions} == {0.5}
    with pytest.raises(mil.InputError, match="Give them with --proposals"):
        mil.predict(miml.source, tmp_path / "p.csv", saved_model=export)
