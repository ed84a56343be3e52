"""Predicting from tables and photos at addresses, on the test's own server."""

import json
import re
import shutil

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tf_records.records import Records


@pytest.fixture
def signed(nested, host):
    """Gives the rows of six cases, with a signed address for each photo."""
    host.serve_folder(nested.source.parent)
    rows = [row for row in read_rows(nested.source) if int(row["bag_id"]) < 6]
    return [row | {"path": f"{host.url}/{row['path']}?sig=SECRET"} for row in rows]


@pytest.mark.parametrize(
    "kind",
    ["run", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("saved_model", "lite"))],
)
def test_answers_and_evidence_are_those_of_the_local_files(kind, nested, host, tmp_path):
    model = {"run": nested.run}
    if kind != "run":
        model = {"saved_model": mil.export(nested.run, tmp_path / "export", format=kind)}
    rows = [row for row in read_rows(nested.source) if int(row["bag_id"]) < 6]
    folder = shutil.copytree(nested.source.parent, tmp_path / "data")
    write_rows(folder / "few.csv", rows)
    host.serve_folder(folder)
    mil.predict(folder / "few.csv", tmp_path / "local" / "p.csv", explain=True, **model)
    mil.predict(f"{host.url}/few.csv", tmp_path / "fetched" / "p.csv", explain=True, **model)
    for name in ("p.csv", "p.evidence.csv"):
        assert read_rows(tmp_path / "fetched" / name) == read_rows(tmp_path / "local" / name)
    assert list(host.hits.values()) == [1] * (len(rows) + 1)


def test_the_review_page_holds_no_secret_and_is_appended_without_the_host(
    nested, signed, host, tmp_path, caplog
):
    caplog.set_level("INFO")
    host.files["/1_1.png"] = 403
    new = pd.DataFrame(signed).assign(bag_id=lambda rows: "new" + rows["bag_id"])
    out = tmp_path / "out"
    mil.predict(new, out / "p.csv", run=nested.run, explain=True, page=out / "p.html", spot_share=1)
    assert list(host.hits.values()) == [1] * len(signed)
    [rejection] = read_rows(out / "p.rejections.csv")
    assert (rejection["path"], rejection["reason"]) == (f"{host.url}/1_1.png", "forbidden")
    assert not any(b"SECRET" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert "SECRET" not in caplog.text

    host.files.clear()
    review = json.loads(re.search('id="review">(.*?)</script>', (out / "p.html").read_text())[1])
    cells = [[*row, "answered", "", "red"] for case in review["cases"] for row in case["rows"]]
    records = shutil.copytree(nested.records, tmp_path / "records")
    mil.records(pd.DataFrame(cells, columns=review["header"]), records, append=True)
    added = [entry for entry in Records(str(records)).entries if entry.id.startswith("new")]
    assert sum(len(entry.photo_hashes) for entry in added) == len(signed) - 1


def test_a_host_that_is_down_leaves_earlier_predictions(
    nested, signed, host, tmp_path, monkeypatch
):
    monkeypatch.setattr("tf_records.fetching.downloads._SECONDS_BEFORE_RETRIES", ())
    out, evidence = tmp_path / "p.csv", tmp_path / "p.evidence.csv"
    shutil.copy(nested.predictions, out)
    shutil.copy(nested.predictions.with_suffix(".evidence.csv"), evidence)
    host.files = dict.fromkeys(host.files, 503)
    with pytest.raises(ConnectionError, match="seems to be down"):
        mil.predict(pd.DataFrame(signed), out, run=nested.run, explain=True)
    assert evidence.exists()
    assert out.read_bytes() == nested.predictions.read_bytes()


@pytest.mark.slow
def test_train_takes_an_address_as_its_source(nested, host, tmp_path):
    host.serve_folder(nested.source.parent)
    flags = {"source": f"{host.url}/manifest.csv?sig=SECRET", "run": tmp_path, "recipe": "quick"}
    printed = samples.finish(samples.start("train", **flags, **samples.FROZEN))
    assert Records(str(tmp_path / "records")).entries == Records(str(nested.records)).entries
    assert "SECRET" not in "".join(printed)
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
