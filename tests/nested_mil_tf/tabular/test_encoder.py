import json

import numpy as np
import pytest
import tensorflow as tf

from nested_mil_tf.tabular.encoder import ColumnEncoder
from tf_records.schema import Column

COLUMNS = [Column(kind, kind) for kind in ("number", "category", "date", "text")]
WORDS = ["dent", "crack", "rear", "door", "Außen", "玻璃破裂", "трещина"]


def table(*rows):
    return np.array(rows, object)


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    rows = [
        [
            f"£{rng.lognormal(6, 1):,.2f}",
            rng.choice(["yes", "No", "7"]).item(),
            str(np.datetime64("2022-01-01") + rng.integers(900)),
            " ".join(rng.choice(WORDS, 3)),
        ]
        for _ in range(80)
    ]
    return table(*rows)


def coded(encoder, cells):
    return encoder.features(encoder.read(cells))


@pytest.fixture(scope="module")
def encoder(cells):
    return ColumnEncoder.fitted(COLUMNS, cells)


def test_features_are_centred_and_each_column_keeps_to_its_span(encoder, cells):
    features = coded(encoder, cells)
    ends = np.cumsum([0, *(coding.width for coding in encoder.codings)])
    assert features.shape == (80, ends[-1])
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-4)
    for column, span in enumerate(map(slice, ends, ends[1:])):
        without = cells.copy()
        without[:, column] = ""
        expected = features.copy()
        expected[:, span] = 0
        assert features[:, span].any()
        np.testing.assert_array_equal(coded(encoder, without), expected)
        blanked = encoder.blanked(encoder.read(cells), np.arange(4) == column)
        np.testing.assert_array_equal(encoder.features(blanked), expected)


def all_outputs(encoder, read):
    half_blank = encoder.blanked(read, np.array([True, False, False, True]))
    features = encoder.features(read), encoder.features(half_blank), encoder.tree_features(read)
    return *features, read.blank, encoder.strange(read)


def test_a_stored_encoder_in_a_saved_model_gives_the_same(encoder, cells, tmp_path):
    stored = ColumnEncoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    assert stored == encoder
    module = tf.Module()
    module.run = tf.function(
        lambda cells: all_outputs(stored, stored.reader.read_in_graph(cells)),
        input_signature=[tf.TensorSpec([None, 4], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    for some in (cells, cells[:0], table(["-999", "new", "1900-01-01", "?"])):
        expected = all_outputs(encoder, encoder.read(some))
        for got, wanted in zip(loaded.run(tf.constant(some, tf.string)), expected, strict=True):
            assert isinstance(wanted, np.ndarray) and got.dtype == wanted.dtype
            np.testing.assert_allclose(got, wanted, atol=1e-6)
    traced = module.run.get_concrete_function().structured_outputs[0]
    assert traced.shape[1] == coded(encoder, cells).shape[1]


def fitted_on(kind, texts):
    """The encoder of one column, as a function of texts."""
    encoder = ColumnEncoder.fitted([Column("only", kind)], np.array(texts, object)[:, None])
    return lambda some: coded(encoder, np.array(some, object)[:, None])


def unexplained(features, target):
    """The share of the target's variance that ridge regression leaves."""
    target = target - target.mean()
    penalty = 0.1 * np.eye(features.shape[1])
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ target)
    return np.var(target - features @ weights) / np.var(target)


def test_any_bytes_give_finite_features_that_ignore_their_neighbours(encoder, cells):
    rng = np.random.default_rng(0)
    odd = [
        b"\xff\xfe",
        b"\x80",
        b"\xe6\xbc",
        b"\0",
        b"9" * 400,
        b"-1e308",
        "漢é ".encode() * 50_000,
    ]
    odd += [b"\x80" * 5000, "\u0301".encode(), rng.bytes(40)]
    mixed = np.concatenate([table(*([cell] * 4 for cell in odd)), cells[:2]])

    def coded_in_graph(cells):
        return encoder.features(encoder.reader.read_in_graph(tf.constant(cells))).numpy()

    together = coded_in_graph(mixed)
    assert np.abs(together).max() < 3
    for row in (0, 6, 10):
        np.testing.assert_allclose(coded_in_graph(mixed[row, None])[0], together[row], atol=1e-6)
    as_text = table(*([cell.decode(errors="replace")] * 4 for cell in odd), *cells[:2])
    fitted_on_them = ColumnEncoder.fitted(COLUMNS, np.tile(as_text, (2, 1)))
    assert np.isfinite(coded(fitted_on_them, as_text)).all()


def test_blanks_have_a_flag_only_where_training_had_some(encoder, cells):
    holed = cells.copy()
    holed[:20, 0] = "n/a"
    flagged = ColumnEncoder.fitted(COLUMNS, holed)
    assert coded(flagged, cells).shape[1] == coded(encoder, cells).shape[1] + 1
    features = coded(flagged, holed)[:, : flagged.codings[0].width + 1]
    assert not features[:20, :-1].any()
    np.testing.assert_allclose(features[:, -1], ((np.arange(80) < 20) - 0.25) / 2)
    asked = table(["n/a", " ", "31/2/2024", "\n"], ["3", "unseen", "13/2/2024", "unseen"])
    assert encoder.read(asked).blank.tolist() == [[True] * 4, [False] * 4]


@pytest.mark.parametrize("rows", [[], [[""] * 4] * 3, [["1", "a", "2024-01-01", "?"]]])
def test_columns_that_teach_nothing_have_no_features(rows, cells):
    encoder = ColumnEncoder.fitted(COLUMNS, table(*rows).reshape(-1, 4))
    assert (
        coded(encoder, cells).shape == encoder.tree_features(encoder.read(cells)).shape == (80, 0)
    )


def test_no_columns_give_no_features(cells):
    encoder = ColumnEncoder.fitted([], cells[:, :0])
    assert coded(encoder, cells[:, :0]).shape == encoder.read(cells[:, :0]).blank.shape == (80, 0)


def test_a_number_fits_lines_logarithms_and_bends_despite_a_wild_outlier():
    normal = np.random.default_rng(0).normal(size=400)
    for values, target, most in [
        (normal, normal, 0.005),
        (np.exp(2 * normal), normal, 0.035),
        (normal, abs(normal), 0.1),
    ]:
        texts = [f"{value:.6f}" for value in values]
        assert unexplained(fitted_on("number", [*texts, "1e30"])(texts), target) < most


def test_dates_give_the_trend_the_season_and_the_weekday():
    days = np.datetime64("2021-01-01") + np.arange(0, 1200, 3)
    features = fitted_on("date", days.astype(str))(days.astype(str))
    in_year = (days - days.astype("datetime64[Y]")).astype(float)
    for target in (days.astype(float), np.cos(in_year / 58.1 + 1), np.is_busday(days) * 1.0):
        assert unexplained(features, target) < 0.01
    of_spring = fitted_on("date", days[:30].astype(str))
    np.testing.assert_array_equal(*of_spring(["2021-06-07", "2021-12-06"]))


def test_categories_compare_as_names_do_and_unseen_ones_say_nothing():
    features = fitted_on(
        "category", ["yes", "Yes", "Außen", "aussen", "7", "7.0", "é", "É"] * 3 + ["x"] * 4
    )
    seen = features([" YES", "AUSSEN", "007", "e\u0301"])
    np.testing.assert_allclose(seen @ seen.T, np.eye(4) - 0.25)
    assert not features(["no", "70", "x"]).any()


def test_text_is_the_centred_presence_of_words_and_their_pieces():
    texts = ["Dents, dents!", "rear dent", "réar 玻璃破", "玻璃", "unique"]
    # "rear" is the word and its three pieces; then " den" and "dent"; then two signs and a pair.
    rear, dent, glass = np.repeat(np.eye(3), [4, 2, 3], axis=1)
    present = np.array([dent, rear + dent, rear + glass, glass])
    scaled = present / np.linalg.norm(present, axis=1, keepdims=True)
    expected = np.vstack([scaled - scaled.mean(axis=0), np.zeros(9)])
    features = fitted_on("text", texts * 4)(texts)
    np.testing.assert_allclose(features @ features.T, expected @ expected.T, atol=1e-6)


def test_text_without_spaces_has_pieces_far_into_a_sentence():
    start = "เจ้าหน้าที่ตรวจสอบรถที่อู่ในตอนเช้าวันนี้แล้วพบว่า"
    features = fitted_on("text", [start + "กระจกแตก", start + "ยางแบน"] * 5)
    glass, tyre = features(["ตอนดึกกระจกแตก", "ตอนดึกยางแบน"])
    assert (glass - tyre) @ features([start + "กระจกแตก"])[0] > 0.1


def test_nothing_that_fewer_than_five_cases_had_is_kept():
    rng = np.random.default_rng(0)
    salaries = rng.integers(10**5, 10**6, 200)
    days = np.datetime64("1950-01-01") + 7 * rng.choice(2000, 200, replace=False)
    names = ["Smith"] * 4 + ["Jones"] * 5 + ["none"] * 191
    rows = [
        [str(n), name, str(day), name] for n, name, day in zip(salaries, names, days, strict=True)
    ]
    number, category, date, text = ColumnEncoder.fitted(COLUMNS, table(*rows)).codings
    assert not {*number.knots} & {*salaries}
    assert not {date.trend.knots[0], date.trend.knots[-1]} & {*days.astype(int)}
    assert category.names == ["none", "jones"]
    assert " jones " in text.terms and not [term for term in text.terms if "mit" in term]


def test_placeholders_are_blanks_if_training_had_them_and_otherwise_strange(cells):
    columns = [
        Column("n", "number", placeholders=("-999",)),
        Column("d", "date", placeholders=("9999-12-31",)),
    ]
    encoder = ColumnEncoder.fitted(columns, cells[:, ::2])
    known, new = (
        table(["-999.00", "31.12.9999"]),
        table(["-9", "1753-01-01"], ["-99", "2099-12-31"]),
    )
    assert np.all(encoder.read(known).blank) and not np.any(encoder.strange(encoder.read(known)))
    assert np.all(encoder.strange(encoder.read(new)))
    assert not np.any(encoder.strange(encoder.read(table(["0", "2030-01-01"]))))


def test_trees_get_ranks_common_categories_and_flags():
    rows = table(
        ["1", "a", "2024-01-04", "some text"],
        ["10", "a", "2024-01-03", "some text"],
        ["1000", "a", "2024-01-02", "more text"],
        ["", "b", "2024-01-01", "more text"],
    )
    ranks, flags = [-1 / 3, 0, 1 / 3, 0], [0, 0, 0, 1]
    expected = np.column_stack([ranks, flags, [1, 1, 1, 0], flags, np.arange(3, -4, -2) / 8])
    encoder = ColumnEncoder.fitted(COLUMNS, np.tile(rows, (5, 1)))
    features = encoder.tree_features(encoder.read(rows))
    np.testing.assert_allclose(features, expected, atol=1e-6)


def test_what_is_stored_does_not_grow_with_the_training_set():
    rows = [[str(n), f"c{n // 5}", "", f"w{n // 5} x{n // 5}"] for n in range(6000)]
    number, category, _, text = ColumnEncoder.fitted(COLUMNS, table(*rows)).to_json()["codings"]
    assert len(number["knots"]) <= 67
    assert (len(category["names"]), len(text["terms"])) == (512, 2048)


def test_cells_unlike_any_in_training_are_strange_unless_such_cells_were_common():
    columns = [Column("age", "number"), Column("make", "category"), Column("code", "category")]
    cells = np.array([[str(n % 10), "ab"[n % 2], f"c{n}"] for n in range(100)], object)
    encoder = ColumnEncoder.fitted(columns, cells)
    new = np.array(
        [["12", "A", "new"], ["400", "z", ""], ["old", "", "c1"], ["n/a", " ", ""]], object
    )
    assert encoder.strange(encoder.read(new)).tolist() == [
        [False, False, False],
        [True, True, False],
        [True, False, False],
        [False, False, False],
    ]
