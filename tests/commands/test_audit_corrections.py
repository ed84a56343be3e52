"""Copies with different answers, and the audit's command for corrections, run as printed."""

from dataclasses import replace

import pytest

import nested_mil_tf as mil
from nested_mil_tf.reports.audit.copied_cases import conflicting_copies
from nested_mil_tf.reports.audit.corrections import write_corrections
from nested_mil_tf.reports.audit.findings import REUSED_PHOTO, SUSPECT_LABEL, Finding
from nested_mil_tf.reports.stored_cases import recorded_answer
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import read_rows, run_as_printed, write_rows
from tests.tf_records.builders import noise_photo
from tf_records.records import Records

IDS = ["007", "=1+1", "a b", *(f"c{number}" for number in range(9))]


def written(folder, flags, photos_of=None, as_vectors=False, **changed_cells):
    """Writes records in a folder with an awkward name. Returns a run's folder, and the records.

    `photos_of` gives the numbers of some cases' photos, and `changed_cells` a column's cells by id.
    """
    folder = folder / "Ann's claims $HOME"
    folder.mkdir()
    rows = []
    for number, case in enumerate(IDS):
        cells = {"kind": "ab"[number % 2], "size, cm": ("small", "large")[number % 3 > 0]}
        cells |= {"cost": 100 + number, "marks": ("x|y", "x", "(none)")[number % 3]}
        cells |= {"dent": number % 2, "crack": int(number % 3 == 0), "age": number}
        named = ",".join(str(value) for value in flags.values())
        cells = {name: cell for name, cell in cells.items() if name in named}
        cells |= {name: by_id[case] for name, by_id in changed_cells.items() if case in by_id}
        for photo in (photos_of or {}).get(case, [number]):
            (folder / f"{photo}.png").write_bytes(noise_photo(str(photo)).content)
            content = {"x": photo, "y": 1} if as_vectors else {"path": f"{photo}.png"}
            rows.append({"claim no": case, **content, **cells})
    options = mil.SourceOptions(bag_id_column="claim no", **flags)
    mil.records(write_rows(folder / "cases.csv", rows), folder / "my records", options)
    return RunFolder(str(folder / "my run")), Records(str(folder / "my records"))


def answers_in(records):
    """Returns what the records hold on disk, by case id and the target's position."""
    return {
        (entry.id, position): recorded_answer(entry)
        for position, target in enumerate(Records(records.folder).by_target)
        for entry in target.entries
    }


def corrections_for(run, records, cases=IDS[:3]):
    """Writes the table of corrections, as if the audit had doubted these cases' labels."""
    findings = [Finding(SUSPECT_LABEL, records.positions[case], 1) for case in cases]
    return write_corrections(run, records, records.by_target, findings)


@pytest.mark.parametrize("as_vectors", [False, True])
@pytest.mark.parametrize(
    ("flags", "target", "typed", "stored"),
    [
        ({"label_column": "kind", "input_columns": ("age",)}, 0, "b", "b"),
        ({"label_column": "size, cm", "class_order": ("small", "large")}, 0, "large", "large"),
        ({"label_column": "marks"}, 0, "y", "y"),
        ({"label_columns": ("dent", "crack")}, 0, "dent|crack", "crack|dent"),
        ({"value_column": "cost"}, 0, "250.5", 250.5),
        ({"label_column": "kind", "value_column": "cost"}, 0, "b", "b"),
        ({"label_column": "kind", "value_column": "cost"}, 1, "250", 250),
        ({"label_column": ["kind", "size, cm"]}, 1, "large", "large"),
        ({"label_columns": ("dent", "crack"), "value_column": "cost"}, 0, "dent", "dent"),
    ],
)
def test_the_command_stores_what_was_typed_and_nothing_else(
    tmp_path, monkeypatch, flags, target, typed, stored, as_vectors
):
    run, records = written(tmp_path, flags, as_vectors=as_vectors)
    before = answers_in(records)
    monkeypatch.chdir(tmp_path)
    corrections = corrections_for(
        run, Records(str((tmp_path / records.folder).relative_to(tmp_path)))
    )
    monkeypatch.chdir(tmp_path.parent)
    run_as_printed(corrections.command)
    assert answers_in(records) == before

    rows = read_rows(corrections.path)
    rows[0][list(rows[0])[1 + target]] = typed
    write_rows(corrections.path, rows)
    run_as_printed(corrections.command)
    assert answers_in(records) == before | {("007", target): stored} != before
    for was, now in zip(records.entries, Records(records.folder).entries, strict=True):
        assert (now.columns, now.metadata, now.split) == (was.columns, was.metadata, was.split)


def test_a_table_that_was_typed_into_is_never_written_over(tmp_path):
    run, records = written(tmp_path, {"label_column": "kind"})
    first = corrections_for(run, records)
    assert corrections_for(run, records) == first
    write_rows(first.path, [{"bag_id": "007", "kind": "b"}])
    second = corrections_for(run, records)
    assert second.name == "corrections-2.csv" and second.name in second.command
    assert read_rows(first.path) == [{"bag_id": "007", "kind": "b"}]
    assert corrections_for(run, records, cases=[]) is None


def conflicts(records, findings=()):
    targets = {target.schema.target.name: target for target in records.by_target}
    found = conflicting_copies(targets, findings)
    return {(records.entries[one.bag].id, one.other_case, one.target) for one in found}


@pytest.mark.parametrize("as_vectors", [False, True])
def test_copies_are_held_against_each_other_in_every_target(tmp_path, as_vectors):
    """The first copy has no kind, and the second and third differ in it alone."""
    _, records = written(
        tmp_path,
        {"label_column": "kind", "value_column": "cost"},
        {"c0": [50, 51], "c1": [51, 50], "c2": [50, 51], "c4": [60], "c6": [60]},
        as_vectors,
        kind={"c0": ""},
        cost={"c0": 5, "c1": 5, "c2": 5},
    )
    assert conflicts(records) == {("c2", "c1", "kind"), ("c6", "c4", "cost")}


def test_an_edited_copy_counts_but_not_one_photo_of_many_or_a_stock_picture(tmp_path):
    photos = {case: [99] for case in IDS[:7]} | {"c4": [40, 41, 42], "c5": [40, 51, 52]}
    _, records = written(tmp_path, {"label_column": "kind"}, photos)
    edited = Finding(REUSED_PHOTO, records.positions["c7"], 0.9, other_case="c6")
    of_stock = replace(edited, bag=records.positions["c0"], other_case="c1")
    assert conflicts(records) == set()
    assert conflicts(records, [edited, of_stock]) == {("c7", "c6", "")}
