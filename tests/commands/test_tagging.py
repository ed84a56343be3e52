"""Photos that come without a view. A front shows a colour, and a side is grey."""

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import (
    only_model,
    probabilities,
    read_rows,
    rows_with_full_paths,
    weights,
    write_rows,
)


def untagged(nested, path, is_untagged=lambda row_number: True):
    """Writes the model's manifest with the view left blank in some rows, or in all."""
    rows = rows_with_full_paths(nested.source)
    for row_number, row in enumerate(rows):
        if is_untagged(row_number):
            row["sub_bag"] = ""
    return write_rows(path, rows)


def test_the_export_tags_photos_and_the_evidence_shows_how(nested, tmp_path):
    source = untagged(nested, tmp_path / "new.csv")
    mil.predict(source, tmp_path / "p.csv", saved_model=nested.export, explain=True)
    np.testing.assert_allclose(
        probabilities(tmp_path / "p.csv"), probabilities(nested.predictions), atol=1e-5
    )
    found = [row for row in read_rows(tmp_path / "p.evidence.csv") if row["kind"] == "photo"]
    views = {str(row["path"]): row["sub_bag"] for row in rows_with_full_paths(nested.source)}
    assert {row["instance"]: row["sub_bag"] for row in found} == views


@pytest.mark.slow
def test_untagged_photos_train_as_if_they_had_been_tagged(nested, tmp_path):
    mil.records(
        untagged(nested, tmp_path / "some.csv", lambda number: number % 4 == 3),
        tmp_path / "records",
    )
    mil.train(tmp_path / "records", tmp_path / "run", nested.options)
    model = only_model(tmp_path / "run")
    assert (model.schema.sub_bags, model.tagger.accuracy) == (("front", "side"), 1)
    assert np.corrcoef(weights(tmp_path / "run"), weights(nested.run))[0, 1] > 0.99
    metrics = mil.evaluate(tmp_path / "run")
    assert metrics["accuracy"] == mil.evaluate(tmp_path / "run", protocol="paper")["accuracy"] == 1
    assert metrics["per_configuration"] == mil.evaluate(nested.run)["per_configuration"]


def test_with_one_view_untagged_stays_a_view_and_takes_a_source_that_names_none(nested, tmp_path):
    rows = read_rows(nested.source)
    source = untagged(
        nested, tmp_path / "some.csv", lambda number: rows[number]["sub_bag"] == "front"
    )
    mil.records(source, tmp_path / "records")
    mil.train(tmp_path / "records", tmp_path / "run", nested.options)
    fronts = [row for row in read_rows(source) if not row.pop("sub_bag")]
    mil.predict(write_rows(tmp_path / "bare.csv", fronts), tmp_path / "p.csv", run=tmp_path / "run")
    truth = {row["bag_id"]: row["label"] for row in rows}
    assert {row["bag_id"]: row["label"] for row in read_rows(tmp_path / "p.csv")} == truth


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"towers": "separate"}, {"model": "miml", "fine_tune": False}])
def test_a_model_whose_members_cannot_tag_has_an_encoder_for_it(nested, tmp_path, options):
    options = mil.TrainOptions(
        recipe="quick", backbone="small_cnn", image_size=16, epochs=6, **options
    )
    mil.train(nested.records, tmp_path / "run", options)
    export = mil.export(tmp_path / "run", tmp_path / "export")
    for name, source in (("a", nested.source), ("b", untagged(nested, tmp_path / "new.csv"))):
        mil.predict(source, tmp_path / f"{name}.csv", saved_model=export)
    np.testing.assert_allclose(
        probabilities(tmp_path / "a.csv"), probabilities(tmp_path / "b.csv"), atol=1e-5
    )
