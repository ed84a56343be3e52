"""Reasons for review, the view to ask for, other target accuracies, and the audit."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageOps

import nested_mil_tf as mil
from tests.commands import samples
from tests.nested_mil_tf.review.photos import scene

TINTS = {"red": (1.4, 0.7, 0.7), "blue": (0.7, 0.7, 1.4)}
WRONG_LABEL, JUNK, COPIED, COPY = "012", "015", "002", "010"


def junk():
    return Image.fromarray(np.uint8(np.indices((160, 160)).sum(axis=0) // 16 % 2 * 255))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Returns a run on cases with one wrong label, one junk photo and one mirrored copy.

    The front has the class's tint, and the side and the top are grey.
    """
    folder, random, rows = tmp_path_factory.mktemp("review"), np.random.default_rng(0), []
    for number in range(100):
        case, label = f"{number:03d}", list(TINTS)[number % 2]
        views = ["front", "side", "top"][: 2 + (number % 3 > 0)]
        for view in views:
            scene(random, TINTS[label] if view == "front" else (1, 1, 1)).save(
                folder / f"{case}_{view}.jpg"
            )
            row = {"bag_id": case, "sub_bag": view, "path": f"{case}_{view}.jpg"}
            row["label"] = "blue" if case == WRONG_LABEL else label
            rows.append(row | {"split": "test" if number % 5 == 0 else "train"})
    junk().save(folder / f"{JUNK}_side.jpg")
    ImageOps.mirror(Image.open(folder / f"{COPIED}_side.jpg")).save(folder / f"{COPY}_side.jpg")
    mil.records(samples.write_rows(folder / "manifest.csv", rows), folder / "records")
    options = mil.TrainOptions(recipe="quick", epochs=15, target_accuracy=0.99, **samples.FROZEN)
    mil.train(folder / "records", folder / "run", options)
    return SimpleNamespace(folder=folder, run=folder / "run")


@pytest.fixture(scope="module")
def week(made):
    folder, random = made.folder, np.random.default_rng(1)
    for name in ("a", "b", "c", "d"):
        scene(random, TINTS["red"]).save(folder / f"{name}_front.jpg")
        scene(random).save(folder / f"{name}_side.jpg")
    junk().save(folder / "junk.jpg")
    Image.open(folder / "004_front.jpg").resize((100, 100)).save(folder / "smaller.jpg")
    cases = {
        "ordinary": {"front": "a_front.jpg", "side": "a_side.jpg"},
        "003": {"front": "003_front.jpg", "side": "003_side.jpg"},
        "from training": {"front": "smaller.jpg", "side": "b_side.jpg"},
        "from this week": {"front": "b_front.jpg", "side": "a_side.jpg"},
        "with junk": {"front": "c_front.jpg", "side": "junk.jpg"},
        "no front": {"side": "d_side.jpg"},
    }
    rows = [
        {"bag_id": case, "sub_bag": view, "path": path}
        for case, photos in cases.items()
        for view, path in photos.items()
    ]
    return samples.write_rows(folder / "week.csv", rows)


def by_case(path):
    return {row["bag_id"]: row for row in samples.read_rows(path)}


def test_each_case_gets_its_reasons_and_its_evidence(made, week, tmp_path):
    mil.predict(week, tmp_path / "out.csv", run=made.run, explain=True, target_accuracy=0.8)
    rows = by_case(tmp_path / "out.csv")
    assert [rows[case]["review_reason"] for case in ("ordinary", "003")] == ["", ""]
    reused = {case: row["reused_from"] for case, row in rows.items() if row["reused_from"]}
    # The test case 015 has the very same junk.
    assert reused == {"from training": "004", "from this week": "ordinary", "with junk": "015"}
    assert rows["from training"]["review_reason"] == "reused_photo"
    assert "unfamiliar_case" in rows["with junk"]["review_reason"]
    assert {case: row["ask_for"] for case, row in rows.items() if row["ask_for"]} == {
        "no front": "front"
    }
    named = {
        (row["bag_id"], row["kind"], row["instance"])
        for row in samples.read_rows(tmp_path / "out.evidence.csv")
    }
    assert ("with junk", "odd_photo", "junk.jpg") in named
    assert ("from training", "reused_photo", "smaller.jpg") in named


@pytest.mark.slow
def test_an_export_holds_no_training_photo_and_keeps_the_other_checks(made, week, tmp_path):
    mil.export(made.run, tmp_path / "model", target_accuracy=0.8)
    mil.predict(week, tmp_path / "out.csv", saved_model=tmp_path / "model")
    rows = by_case(tmp_path / "out.csv")
    assert rows["from training"]["review"] == rows["ordinary"]["review"] == "false"
    assert rows["from this week"]["reused_from"] == "ordinary"
    assert "unfamiliar_case" in rows["with junk"]["review_reason"]
    assert rows["no front"]["ask_for"] == "front"
    with pytest.raises(mil.InputError, match="--target_accuracy is fixed inside an export"):
        mil.predict(week, tmp_path / "out.csv", saved_model=tmp_path / "model", target_accuracy=0.9)


def test_every_training_case_is_evidence_and_the_run_says_which_accuracy_can_be_had(made):
    training = json.loads((made.run / "training.json").read_text())
    assert training["leaderboard"][0]["held_out_bags"] == 80
    model = (made.run / "model" / "model.json").read_text()
    reachable = next(
        accuracy for accuracy, share in json.loads(model)["calibration"]["rule"]["ladder"] if share
    )
    assert mil.evaluate(made.run)["unflagged_share"] == 0
    assert f"--target_accuracy={reachable} can be had" in (made.run / "report.html").read_text()
    metrics = mil.evaluate(made.run, target_accuracy=reachable)
    assert metrics["target_accuracy"] == reachable and metrics["unflagged_share"] > 0.5
    assert (made.run / "model" / "model.json").read_text() == model


@pytest.mark.parametrize(
    ("policy", "message"),
    [({"target_accuracy": 95}, "--target_accuracy=95"), ({"tolerance": "5%"}, "does not apply")],
)
def test_a_policy_that_makes_no_sense_is_refused(made, policy, message):
    with pytest.raises(mil.InputError, match=message):
        mil.evaluate(made.run, **policy)


def test_a_released_run_says_why_it_takes_no_other_policy(tmp_path):
    run = shutil.copytree(samples.STORED / "v1/nested", tmp_path / "old") / "run"
    with pytest.raises(mil.InputError, match="was trained without them"):
        mil.export(run, tmp_path / "model", target_accuracy=0.8)


@pytest.mark.slow
def test_the_audit_finds_what_was_planted_and_the_report_links_it(made):
    mil.evaluate(made.run)
    counts = mil.audit(made.run)
    rows = samples.read_rows(made.run / "audit.csv")
    assert list(rows[0]) == ["kind", "bag_id", "other_bag_id", "path", "score"]
    of_kind = {kind: [row for row in rows if row["kind"] == kind] for kind in counts}
    assert [(row["bag_id"], row["other_bag_id"]) for row in of_kind["reused_photo"]] == [
        (COPY, COPIED)
    ]
    assert counts["reused_across_splits"] == 1 and counts["judged_in_training"] == 0
    assert of_kind["suspect_label"][0]["bag_id"] == WRONG_LABEL
    assert of_kind["odd_photo"][0]["path"] == f"{JUNK}_side.jpg"
    assert "Across splits" in (made.run / "audit.html").read_text()
    link = '<a href="audit.html#reused_photo">1 reused photo</a>'
    assert link in (made.run / "report.html").read_text()
    mil.evaluate(made.run)
    assert link in (made.run / "report.html").read_text()
