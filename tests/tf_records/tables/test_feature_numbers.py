import pytest

from tf_records.tables.feature_numbers import FeatureNumbers


def column(texts, delimiter=","):
    reader = FeatureNumbers(lambda: ([text] for text in texts), delimiter)
    return [reader.number(text, 0) for text in texts]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1,200.5", 1200.5),
        ("1.200,5", 1200.5),
        ("1\u202f200,5", 1200.5),
        ("1'200", 1200),
        ("1.200.000", 1200000),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        ("1,5E-03", 0.0015),
        ("-$3.50", -3.5),
        ("€ \u22123", -3),
        ("3,50 €", 3.5),
        ("(4.50)", -4.5),
        ("12%", 0.12),
    ],
)
def test_numbers_with_one_reading(text, value):
    assert column([text]) == column([text], delimiter=";") == [value]


@pytest.mark.parametrize("text", ["", "1,2,3", "1.2.3", "01.02.2024", "12 34", "5 kg", "--1", "$"])
def test_what_is_no_number(text):
    with pytest.raises(ValueError, match="Give a number"):
        column([text])


@pytest.mark.parametrize(
    ("mark", "rows", "first"),
    [
        (";", ["1.200;2,5", "950;3"], 1200),
        (";", ["1.200;2,5", "0.5;3"], 1.2),
        (";", ["1,200;2", "950;3"], 1.2),
        (";", ["1,200;2.5", "950;3"], 1200),
        (";", ["1.200;2", "950;3"], None),
        ("\t", ["1.200\t2", "950\t3,5"], 1200),
        (",", ["1.200,2", "950,3"], 1.2),
        (",", ['"1,200",2.5', "950,3"], 1200),
        (",", ['"1,200",2', "950,3"], None),
        (";", ["1.200;2,5", "950;3.5"], None),
    ],
)
@pytest.mark.parametrize("header", [["label", "bag_id", "a", "b"], []])
def test_a_column_or_else_the_table_settles_the_mark(
    header, mark, rows, first, write, read, refusal
):
    lines = [mark.join(header), *(mark.join(["1", f"b{n}", row]) for n, row in enumerate(rows))]
    path = write("f.csv", "\n".join(lines))
    if first is None:
        assert "may be 1.2 or 1200" in refusal(path)
    else:
        assert read(path).bags[0].vectors[0].values[0, 0] == pytest.approx(first)
