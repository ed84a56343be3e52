"""`predict` reads a new source as the model's records were read."""

import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.tf_records.builders import noise_photo
from tf_records.records import Records
from tf_records.sources import read_source


def table(path, id_column, path_column, numbers):
    rows = []
    for number in numbers:
        (path.parent / f"{number}.png").write_bytes(noise_photo(str(number)).content)
        rows.append(
            {id_column: f"c{number}", path_column: f"{number}.png", "label": "ab"[number % 2]}
        )
    return str(write_rows(path, rows))


@pytest.mark.parametrize("flag", ["path_column", "view_columns"])
def test_the_columns_of_ids_and_paths_outlast_an_append_that_has_the_usual_ones(tmp_path, flag):
    options = mil.SourceOptions(bag_id_column="Claim", **{flag: "front"})
    records = tmp_path / "records"
    mil.records(table(tmp_path / "first.csv", "Claim", "front", range(4)), records, options)
    mil.records(table(tmp_path / "reviewed.csv", "bag_id", "path", [4]), records, append=True)
    schema = Records(str(records)).schema

    for columns in (("claim", "front"), ("bag_id", "path")):
        source = read_source(table(tmp_path / "new.csv", *columns, [7]), schema=schema)
        assert [(bag.id, bag.photos[0].name) for bag in source.bags] == [("c7", "7.png")]
    (tmp_path / "week/c8").mkdir(parents=True)
    (tmp_path / "7.png").rename(tmp_path / "week/c8/7.png")
    assert [bag.id for bag in read_source(str(tmp_path / "week"), schema=schema).bags] == ["c8"]
