"""Cases of two views, in one photo of which a small mark may lie."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import probabilities, read_rows, write_rows
from tf_records.records import Records

WIDTH, HEIGHT, MARK = 192, 128, 10
CORNERS = ("top", "left", "bottom", "right")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Every fourth marked case has no box."""
    folder, random = tmp_path_factory.mktemp("marks"), np.random.default_rng(0)
    rows, boxes, places = [], [], {}
    for bag in range(48):
        label, marked = ("fine", "dent")[bag % 2], random.choice(["front", "side"])
        for view in ("front", "side"):
            pixels, path = random.normal(128, 8, (HEIGHT, WIDTH, 3)), f"{bag}_{view}.jpg"
            if label == "dent" and view == marked:
                y, x = random.integers([HEIGHT - MARK, WIDTH - MARK])
                pixels[y : y + MARK, x : x + MARK] = (250, 0, 0)
                places[str(bag)] = (
                    path,
                    np.array([y, x, y + MARK, x + MARK]) / ([HEIGHT, WIDTH] * 2),
                )
                box = {"xmin": x, "ymin": y, "xmax": x + MARK, "ymax": y + MARK, "label": label}
                size = {"photo_width": WIDTH, "photo_height": HEIGHT}
                if bag % 8 != 1:
                    boxes.append({"path": path, **box, **size})
            Image.fromarray(pixels.astype(np.uint8)).save(folder / path, quality=90)
            split = "test" if bag % 3 == 0 else "train"
            rows.append(
                {"bag_id": bag, "sub_bag": view, "path": path, "label": label, "split": split}
            )
    source, records = write_rows(folder / "manifest.csv", rows), folder / "records"
    reading = mil.SourceOptions(boxes=str(write_rows(folder / "boxes.csv", boxes)))
    mil.records(source, records, reading)
    return SimpleNamespace(source=source, records=records, places=places, reading=reading)


def trained(data, run, **flags):
    mil.train(data.records, run, mil.TrainOptions(recipe="quick", **samples.FROZEN | flags))
    assert mil.evaluate(run)["accuracy"] > 0.9
    return run


def regions(out):
    rows = read_rows(out.with_suffix(".evidence.csv"))
    return {row["bag_id"]: row for row in rows if (row["kind"], row["label"]) == ("region", "dent")}


def found_share(data, out):
    """Returns the share of marks that the evidence's region touches, in the right photo."""
    found = 0
    for bag, row in regions(out).items():
        path, box = data.places.get(bag, ("", None))
        drawn = np.array([row[name] for name in CORNERS], float)
        found += (
            row["instance"] == path
            and (drawn[:2] <= box[2:]).all()
            and (drawn[2:] >= box[:2]).all()
        )
    return found / len(data.places)


@pytest.mark.slow
def test_boxes_teach_the_photo_and_the_place_and_the_export_agrees(data, tmp_path):
    assert Records(str(data.records)).schema.stored_size == 1024
    run = trained(data, tmp_path / "run", privileged_method="direct")
    from_run, from_export = tmp_path / "run.csv", tmp_path / "export.csv"
    mil.predict(data.source, from_run, run=run, explain=True)
    assert found_share(data, from_run) >= 0.9
    picture = Image.open(tmp_path / regions(from_run)["1"]["picture"])
    assert picture.width / picture.height == pytest.approx(WIDTH / HEIGHT, abs=0.01)

    export = mil.export(run, tmp_path / "export")
    mil.predict(data.source, from_export, saved_model=export, explain=True)
    np.testing.assert_allclose(probabilities(from_export), probabilities(from_run), atol=1e-4)
    assert found_share(data, from_export) == found_share(data, from_run)
    mil.predict(data.source, from_run, run=run, explain=True, precision="bfloat16")
    assert found_share(data, from_run) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [{"privileged": "none", "region_side": WIDTH}, {"privileged_method": "slack"}]
)
def test_the_mark_is_found_without_direct_targets_too(data, tmp_path, flags):
    run = trained(data, tmp_path / "run", **flags)
    mil.predict(data.source, tmp_path / "out.csv", run=run, explain=True)
    assert found_share(data, tmp_path / "out.csv") >= 0.9


@pytest.mark.slow
def test_auto_tries_boxes_first_and_reports_the_methods_apart(data, tmp_path):
    mil.train(
        data.records, tmp_path / "run", mil.TrainOptions(**samples.FROZEN, privileged="boxes")
    )
    tried = [
        row["candidate"] for row in samples.only_target(tmp_path / "run").training()["leaderboard"]
    ]
    for way in ("boxes as direct targets", "boxes through the slack stream"):
        assert any(f"regions at {WIDTH} px, {way}" in label for label in tried)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"region_side": 128, "fine_tune": True}, "rules out a backbone that is fine-tuned"),
        ({"region_side": 32}, "--region_side=32 is too small"),
        ({"region_side": 0, "privileged": "boxes"}, "--privileged=boxes needs regions"),
    ],
)
def test_what_regions_rule_out_is_refused(data, tmp_path, flags, expected):
    with pytest.raises(mil.InputError, match=expected):
        mil.train(data.records, tmp_path / "run", mil.TrainOptions(**samples.FROZEN | flags))


def test_boxes_are_refused_in_prediction(data, nested, tmp_path):
    with pytest.raises(mil.InputError, match="--boxes are for training alone"):
        mil.predict(data.source, tmp_path / "out.csv", data.reading, run=nested.run)


def test_a_model_of_whole_photos_draws_a_place_in_the_photo_that_shows_the_class(nested):
    rows = read_rows(nested.predictions.with_suffix(".evidence.csv"))
    drawn = [row for row in rows if row["kind"] == "region"]
    assert len(drawn) == len(read_rows(nested.predictions))
    assert np.mean([row["sub_bag"] == "front" for row in drawn]) > 0.9
    assert all((nested.predictions.parent / row["picture"]).exists() for row in drawn)
