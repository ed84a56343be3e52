import os
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

import nested_mil_tf as mil
from tests.tf_records.builders import alternating_bags, photo_bag, records_of, vector_bag
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records, tf_example


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "records"


def bags(count, make_bag=vector_bag):
    return alternating_bags(make_bag, [{"all": 1}] * count)


def stored(folder):
    records = Records(str(folder))
    return len(list(records.read_all(range(len(records.entries)))))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("has_earlier", [True, False])
def test_a_link_stays_and_its_target_gets_the_records(folder, tmp_path, has_earlier):
    if has_earlier:
        records_of(folder, bags(4))
    (tmp_path / "link").symlink_to("records")
    records_of(tmp_path / "link", bags(6))
    assert (tmp_path / "link").is_symlink() and stored(folder) == 6


@pytest.mark.parametrize("out", [".", "./", "../records/", "v [2]*", "a\\", "ram://"])
def test_any_spelling_of_a_folder_is_written_and_written_again(folder, monkeypatch, out):
    folder.mkdir()
    monkeypatch.chdir(folder)
    out += uuid.uuid4().hex * out.endswith("://")
    for count in (4, 6):
        records_of(out, bags(count))
        assert stored(out) == count
    assert os.path.samefile(".", folder)


def test_a_second_writer_is_refused_and_the_first_ends_whole(folder, monkeypatch):
    serialise = tf_example.serialise

    def meanwhile(bag):
        with pytest.raises(InputError, match="Another process is writing"):
            records_of(folder, bags(4))
        return serialise(bag)

    monkeypatch.setattr(tf_example, "serialise", meanwhile)
    records_of(folder, bags(6))
    assert stored(folder) == 6


def test_a_failure_at_any_point_of_the_swap_keeps_the_earlier_records(folder, monkeypatch):
    records_of(folder, bags(4))
    before, move = contents(folder), storage.move
    for name in os.listdir(folder):
        for stage in (".old.partial", ".new.partial"):
            armed = [folder / stage / name]

            def failing(source, target, armed=armed):
                move(source, target)
                if folder in (Path(source).parent, Path(target).parent) and armed[0] in (
                    Path(source),
                    Path(target),
                ):
                    armed[0] = None
                    raise KeyboardInterrupt

            monkeypatch.setattr(storage, "move", failing)
            with pytest.raises(KeyboardInterrupt):
                records_of(folder, bags(6))
            assert contents(folder) == before


@pytest.mark.parametrize(
    "name",
    ["my.tfrecord", "test-00007.tfrecord", "contact_sheet.png", "rejections.csv", "warnings.csv"],
)
def test_a_users_file_among_records_is_left_alone(folder, name):
    records_of(folder, bags(4))
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(InputError, match=f"holds '{name}'"):
        records_of(folder, bags(6))
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["records.json", "index.jsonl", "train-00000.tfrecord"])
def test_a_users_file_under_one_of_our_names_is_left_alone(folder, name):
    folder.mkdir()
    (folder / name).write_text('{"id": 1}')
    with pytest.raises(InputError, match=f"holds '{name}'"):
        records_of(folder, bags(4))
    assert contents(folder) == {folder / name: b'{"id": 1}'}


@pytest.mark.parametrize("name", ["records.json", "index.jsonl", "train-00000.tfrecord"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_damaged_records_can_be_made_again(folder, name, damage):
    records_of(folder, bags(4))
    damage(folder / name)
    records_of(folder, bags(6))
    assert stored(folder) == 6


def test_litter_and_a_contact_sheet_block_nothing(folder):
    records_of(folder, bags(4, photo_bag))
    for _ in range(2):
        mil.inspect(folder)
    (folder / ".DS_Store").touch()
    records_of(folder, bags(6), overwrite=True)
    assert stored(folder) == 6 and not (folder / "contact_sheet.png").exists()


def test_files_beside_the_folder_are_left_alone(folder, tmp_path):
    records_of(folder, bags(4))
    shutil.copytree(folder, tmp_path / "records.replaced")
    (tmp_path / "records.rejections.csv").write_text("mine")
    records_of(folder, bags(6))
    broken = [
        replace(bag, photos=(replace(bag.photos[0], content=b"text"),))
        for bag in bags(2, photo_bag)
    ]
    for _ in range(2):
        with pytest.raises(InputError, match=r"records\.2\.rejections\.csv lists them"):
            records_of(folder, broken, overwrite=True)
    assert stored(tmp_path / "records.replaced") == 4
    assert (tmp_path / "records.rejections.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("notes.txt", "is a file"),
        ("notes.txt/records", "notes.txt is not a folder"),
        (".", "holds 'notes.txt'"),
        ("nonesuch://bucket/records", "is at nonesuch://"),
    ],
)
def test_the_destination_is_checked_before_the_source(tmp_path, monkeypatch, out, message):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    with pytest.raises((InputError, OSError), match=message):
        mil.records("absent.csv", out)
    assert os.listdir() == ["notes.txt"]


def test_a_contact_sheet_replaces_no_other_picture(folder, tmp_path):
    records_of(folder, bags(4, photo_bag))
    mil.inspect(folder, sheet=tmp_path / "sheet.png")
    Image.new("RGB", Image.open(tmp_path / "sheet.png").size).save(tmp_path / "photo.png")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"photo\.png exists and is not a contact sheet"):
        mil.inspect(folder, sheet=tmp_path / "photo.png")
    assert contents(tmp_path) == before


def test_a_sheet_of_vectors_is_refused(folder):
    records_of(folder, bags(4))
    with pytest.raises(InputError, match=r"--sheet=a\.png has no effect"):
        mil.inspect(folder, sheet="a.png")
