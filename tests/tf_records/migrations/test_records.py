"""Records of earlier versions open with what their files say, and can be appended to."""

import json
import shutil
from pathlib import Path

import pytest

from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.records.index import read_index
from tf_records.records.revisions import INDEX_FILE, revision_file
from tf_records.writing.fingerprint import fingerprint

STORED = Path(__file__).parents[2] / "stored"
FOLDERS = [
    "v1/nested",
    "v1/miml",
    "v1/sources/marks",
    "v2/sources/photos_amount",
    "v2/sources/vectors_several_labels",
    "v3/sources/two_targets",
    "v3/sources/dated_amount",
]


def copy_of(name, target):
    return shutil.copytree(STORED / name / "records", target)


def edit_description(folder, change):
    described = json.loads((folder / "records.json").read_text())
    change(described)
    (folder / "records.json").write_text(json.dumps(described))


@pytest.mark.parametrize("name", FOLDERS)
def test_the_cases_of_every_revision_give_the_fingerprint_that_was_stored(name):
    folder = STORED / name / "records"
    previous = ""
    for number, revision in enumerate(Records(str(folder)).revisions):
        entries = read_index(str(folder / revision_file(number, INDEX_FILE)), revision)
        assert fingerprint(entries, revision.schema, previous) == revision.info.fingerprint
        previous = revision.info.fingerprint


def test_an_append_leaves_the_old_indexes_and_revisions_as_they_are(desk):
    copy_of("v3/sources/two_targets", desk.out)
    before = desk.records
    indexes = {path: path.read_bytes() for path in desk.out.glob("*.jsonl")}
    first, *others = before.entries
    desk.append([{"bag_id": first.id, "cost": 12345}], overwrite=True)
    assert indexes == {path: path.read_bytes() for path in indexes}
    assert desk.records.entries[0].targets == (first.targets[0], 12345)
    assert desk.records.entries[1:] == others
    as_it_was = Records(str(desk.out), before.info.fingerprint)
    assert (as_it_was.entries, as_it_was.revisions) == (before.entries, before.revisions)


def test_a_class_that_began_without_a_case_counts_as_declared(tmp_path):
    folder = copy_of("v1/nested", tmp_path / "records")
    assert Records(str(folder)).schema.target.declared_classes == ()
    edit_description(folder, lambda described: described["classes"].append("hail"))
    assert Records(str(folder)).schema.target.declared_classes == ("hail",)


def test_a_description_that_lacks_a_field_is_damaged(tmp_path):
    folder = copy_of("v1/nested", tmp_path / "records")
    edit_description(folder, lambda described: described.pop("classes"))
    with pytest.raises(InputError, match=r"records\.json is missing or damaged.*classes"):
        Records(str(folder))
