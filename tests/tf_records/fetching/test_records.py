"""Records from tables and photos at addresses, on the test's own server."""

from pathlib import Path

import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.tf_records.builders import noise_photo
from tf_records.errors import InputError
from tf_records.photos.prepared_bags import prepare_bags
from tf_records.records import Records
from tf_records.schema import Schema
from tf_records.sources import read_source


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def at(host, rows, signature):
    return [row | {"path": f"{host.url}/{row['path']}?sig={signature}"} for row in rows]


@pytest.mark.parametrize("beam_runner", [None, pytest.param("FnApiRunner", marks=pytest.mark.slow)])
def test_fetched_tables_give_the_records_that_local_ones_do(beam_runner, desk, host):
    rows = desk.rows(range(8))
    cases = pd.DataFrame(rows)[["bag_id", "label"]]
    cases.to_excel(desk.folder / "cases.xlsx", sheet_name="mine", index=False)
    desk.table([{"bag_id": row["bag_id"], "path": row["path"]} for row in rows])
    host.serve_folder(desk.folder)
    desk.write("table.csv", cases=desk.folder / "cases.xlsx")

    options = mil.SourceOptions(cases=f"{host.url}/cases.xlsx?a=SECRET", cases_sheet="mine")
    out = desk.folder / "fetched"
    mil.records(f"{host.url}/table.csv?sig=SECRET", out, options, beam_runner=beam_runner)
    assert Records(str(out)).info.fingerprint == desk.records.info.fingerprint
    assert host.hits == dict.fromkeys(host.files, 1)

    mil.records(f"{host.url}/table.csv?sig=SECRET2", out, options, append=True)
    assert host.hits == dict.fromkeys(host.files, 2)
    assert not any(b"SECRET" in content for content in contents(out).values())


def test_a_fetched_table_cannot_name_this_machines_files(desk, host, monkeypatch, save_sheets):
    local = desk.folder / desk.photo("a.png")
    monkeypatch.chdir(desk.folder)
    cells = [
        str(local),
        local.as_uri(),
        f"file:{local}",
        "a.png",
        f"{'../' * 9}{local}",
        "C:\\a.png",
    ]
    desk.table([{"bag_id": number, "path": cell} for number, cell in enumerate(cells)])

    def link(sheet):
        sheet["B2"].hyperlink = local.as_uri()

    save_sheets(link, photos=[["bag_id", "path"], ["0", str(local)]])
    host.files = {f"/{name}": Path(name).read_bytes() for name in ("table.csv", "m.xlsx")}
    for name in host.files:
        cases = list(prepare_bags(read_source(host.url + name, schema=Schema()).bags, 64))
        assert all(case.rejections and not case.bag.photos for case in cases)
        as_local = prepare_bags(read_source(name[1:], schema=Schema()).bags, 64)
        assert all(case.bag.photos for case in as_local)


def test_what_is_wrong_with_a_fetched_table_is_said_of_its_address(host, refusal):
    host.files = {"/empty.csv": b"", "/a.arff": b"@data", "/m.csv": b"bag_id,path,label\n1,a.npy,x"}
    assert refusal(f"{host.url}/empty.csv?sig=1").startswith(f"{host.url}/empty.csv is empty")
    assert refusal(f"{host.url}/no.csv").startswith(
        f"{host.url}/no.csv can't be fetched: not found"
    )
    assert "is no table" in refusal(f"{host.url}/a.arff")
    assert "only photos and tables are fetched" in refusal(f"{host.url}/m.csv")
    assert "not at an address that is fetched" in refusal(host.url.replace("http", "ftp"))


def test_a_photo_is_the_same_under_a_new_signature_and_none_is_kept(desk, host, caplog):
    rows = [*desk.rows(range(8)), *desk.rows([8], bag_id="c0", label="a")]
    host.serve_folder(desk.folder)
    del host.files["/p7.png"]

    def write(signature, **how):
        signed = [row | {"link": row["path"]} for row in at(host, rows, signature)]
        mil.records(pd.DataFrame([*signed, signed[0]]), desk.out, max_rejected=0.5, **how)
        return desk.records.info.fingerprint

    assert write("SECRET1") == write("SECRET2", append=True)
    assert f"{host.url}/p7.png,not found" in (desk.out / "rejections.csv").read_text()

    host.files["/p8.png"] = noise_photo("taken again").content
    write("SECRET3", append=True)
    expected = [host.files["/p0.png"], host.files["/p8.png"]]
    assert [photo.content for photo in desk.cases()["c0"].photos] == expected
    assert not any(b"SECRET" in content for content in contents(desk.out).values())
    assert "SECRET" not in caplog.text


def test_an_address_that_serves_as_the_id_or_has_boxes_needs_no_signature(desk, host, read):
    rows = at(host, desk.rows(range(2)), "SECRET")
    corners = {"xmin": 0, "ymin": 0, "xmax": 4, "ymax": 4, "photo_width": 8, "photo_height": 8}
    boxes = pd.DataFrame([row | corners for row in at(host, desk.rows([0]), "other")])
    first, _ = read(desk.table(rows), bag_id_column="path", boxes=boxes).bags
    assert first.id == f"{host.url}/p0.png"
    assert len(first.photos[0].boxes) == 1


@pytest.mark.parametrize("append", [False, True])
def test_a_host_that_is_down_leaves_the_records_as_they_were(append, desk, closed_port):
    desk.write(desk.rows(range(8)))
    before = contents(desk.out)
    new = {"bag_id": "new", "path": f"{closed_port}/a.png?sig=SECRET", "label": "a"}
    with pytest.raises(ConnectionError, match=f"{closed_port} seems to be down") as raised:
        desk.write([*desk.rows(range(8)), new], append=append)
    assert "SECRET" not in str(raised.value)
    assert raised.value.__context__ is None
    assert contents(desk.out) == before


def test_a_fetched_photo_must_be_the_one_that_was_reviewed(desk, host):
    rows = at(host, desk.rows(range(8), photo_checksums="h000000000000"), "1")
    host.serve_folder(desk.folder)
    with pytest.raises(InputError, match="no longer the photo that was reviewed"):
        desk.write(rows)
