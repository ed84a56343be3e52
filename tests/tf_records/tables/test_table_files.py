import unicodedata

import pandas as pd
import pytest

HEADER = "bag_id,path,label\n"


def contents(source):
    return [(bag.id, bag.targets[0], [photo.name for photo in bag.photos]) for bag in source.bags]


def left_out(source):
    return [(item.kind, item.origin, item.reason) for item in source.left_out]


@pytest.mark.parametrize(
    ("encoding", "label", "told"),
    [
        ("utf-8-sig", "Außen", "utf-8-sig"),
        ("utf-16", "Außen", "utf-16"),
        ("cp1252", "rayé à côté", "cp1252"),
        ("cp1252", "daño", "cp1252"),
        ("cp1252", "€€€€", "cp1252"),
        *(
            ("cp1252", text, "cp1252")
            for text in ("£1", "20°", "20 °C", "8 m²", "5 µm", "€ 3", "1½")
        ),
    ],
)
def test_the_encodings_that_excel_saves(encoding, label, told, write, read):
    rows = [f"{n},{n}.jpg,{label if n > 300 else 'x'}\r\n" for n in range(306)]
    source = read(write("m.csv", (HEADER + "".join(rows)).encode(encoding)))
    assert source.bags[-1].targets[0] == (label,)
    assert f"read as {told}" in source.notes[0]
    assert any(label in warning for warning in source.warnings) == told.startswith("cp")


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1251", "трещина"), ("cp932", "ひび割れ"), ("gbk", "裂纹")]
)
def test_another_script_is_shown_as_it_was_read(encoding, label, write, read):
    path = write("m.csv", f"{HEADER}a,1.jpg,{label}\n".encode(encoding))
    (warning,) = read(path).warnings
    assert repr(path.read_text("cp1252").splitlines()[1]) in warning
    assert "--encoding" in warning
    assert read(path, encoding=encoding).bags[0].targets[0] == (label,)


def test_a_stated_encoding_is_obeyed_or_refused(write, read, refusal):
    text = HEADER + "a,1.jpg,pęknięcie\n"
    path = write("m.csv", text.encode("cp1250"))
    assert read(path, encoding="cp1250").bags[0].targets[0] == ("pęknięcie",)
    assert "can't be read as utf-8" in refusal(path, encoding="utf-8")
    assert "not an encoding" in refusal(path, encoding="polish")
    assert "is UTF-8" in refusal(write("m.csv", text), encoding="cp1250")
    assert read(write("m.csv", text.encode("utf-8-sig")), encoding="utf8").bags[0].id == "a"
    assert "not look like text" in refusal(write("m.csv", bytes(range(256))))


@pytest.mark.parametrize(
    "second",
    [
        "\ufeffbag_id,path,label\nb,2.jpg,y\n",
        '\ufeff"Bag ID","Path","Label"\nb,2.jpg,y\n',
        "label,bag_id,path\ny,b,2.jpg\n",
    ],
)
def test_joined_files(second, write, read):
    source = read(write("m.csv", HEADER + "a,1.jpg,x\n" + second))
    assert contents(source) == [("a", ("x",), ["1.jpg"]), ("b", ("y",), ["2.jpg"])]
    assert left_out(source) == [("row", "m.csv, row 3", "it repeats the header")]


def test_every_row_is_in_a_bag_or_left_out(write, read):
    rows = ",a,1.jpg,total\n7,a,1.jpg,total\n,Total,2.jpg,x\n,Grand Total:,3 photos,\nSumme,,3,\n"
    source = read(write("m.csv", "Claims\n," + HEADER + rows))
    assert contents(source) == [("a", ("total",), ["1.jpg"]), ("Total", ("x",), ["2.jpg"])]
    assert left_out(source) == [
        ("column", "m.csv", "it has no name"),
        ("row", "m.csv, row 1", "it is above the table"),
        ("row", "m.csv, row 4", "it repeats an earlier row"),
        ("row", "m.csv, row 6", "it is a total, not a case"),
        ("row", "m.csv, row 7", "it is a total, not a case"),
    ]


@pytest.mark.parametrize("name", ["m.parquet", "m.jsonl", "m.csv"])
def test_what_pandas_saves(name, read, tmp_path):
    columns = {
        "bag_id": ["007", "7", "NA"],
        "path": [["a.jpg", "it's.jpg"], ["c.jpg"], ["d.jpg"]],
        "label": [["dent", "crack"], [], None],
    }
    frame, path = pd.DataFrame(columns, index=[5, 2, 9]), tmp_path / name
    if name.endswith("jsonl"):
        frame.to_json(path, orient="records", lines=True)
    else:
        (frame.to_csv if name.endswith("csv") else frame.to_parquet)(path)
    source = read(path)
    assert contents(source) == [
        ("007", ("crack", "dent"), ["a.jpg", "it's.jpg"]),
        ("7", (), ["c.jpg"]),
        ("NA", None, ["d.jpg"]),
    ]
    assert source.bags[0].metadata == {}


def test_damaged_parquet_and_json_lines(write, refusal):
    assert "can't be read as Parquet" in refusal(write("m.parquet", HEADER))
    assert "row 2 can't be read as JSON" in refusal(write("m.jsonl", '{"bag_id": 1}\n{"case'))
    assert "row 1 is not an object" in refusal(write("m.jsonl", "[1]"))


@pytest.mark.parametrize("mark", ["|", "; ", ", ", "\n", " "])
def test_several_paths_in_a_cell(mark, write, read):
    path = write("m.csv", HEADER + f'a,"my, 1.JPG{mark}b 2.png",x\n')
    assert contents(read(path)) == [("a", ("x",), ["my, 1.JPG", "b 2.png"])]
    write(f"my, 1.JPG{mark}b 2.png")
    assert len(read(path).bags[0].photos) == 1


def test_windows_paths_are_looked_for_beside_the_table(write, read, refusal):
    photo = write("photos/a/1.jpg")
    for typed in (
        r"D:\Claims\photos\a\1.jpg",
        r"\\server\share\photos\a\1.jpg",
        r'"""D:\Claims\photos\a\1.jpg"""',
        "file:///D:/My%20Claims/photos/a/1.jpg",
    ):
        source = read(write("m.csv", HEADER + f"a,{typed},x\n"))
        assert source.bags[0].photos[0].content == str(photo)
        assert "taken to be photos/a/1.jpg" in source.warnings[0]
    rows = "a,C:\\2023\\photos\\a\\1.jpg,x\nb,C:\\2024\\photos\\a\\1.jpg,y\n"
    assert "row 3" in refusal(write("m.csv", HEADER + rows))


def test_ids_that_look_the_same_are_one_case(write, read):
    apart = unicodedata.normalize("NFD", "é")
    source = read(write("m.csv", HEADER + f'é,1,x\n{apart},2,x\n\u200bé,3,x\n="007",4,y\n'))
    assert [(bag.id, len(bag.photos)) for bag in source.bags] == [("é", 3), ("007", 1)]
