"""A column that gives the target away is found among few groups and few cases too."""

from types import SimpleNamespace

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tf_records.inspection import target_leakage
from tf_records.inspection.target_leakage import find_leaking_columns, leaking_columns
from tf_records.records import Records
from tf_records.schema import Column, Schema, TargetSpec

NAMES = np.array(["dent", "rust", "hole"])
DAYS = [f"2024-03-{day}" for day in range(10, 30)]


def accused(columns, targets, groups):
    """`columns` gives each one's kind and cells. The records are a stand-in, for speed."""
    is_amount = targets.dtype.kind == "f"
    entries = [
        SimpleNamespace(
            target=target if is_amount else (str(target),),
            columns={name: str(cells[index]) for name, (_, cells) in columns.items()},
        )
        for index, target in enumerate(targets)
    ]
    schema = Schema(
        targets=(TargetSpec("", "", amount=Column("price", "number") if is_amount else None),),
        columns=tuple(Column(name, kind) for name, (kind, _) in columns.items()),
    )
    has_target = np.ones(len(entries), bool)
    records = SimpleNamespace(
        entries=entries, has_target=has_target, group_numbers=groups, schema=schema
    )
    return set(find_leaking_columns(records))


def copies_of(kinds):
    return {
        "same": ("category", NAMES[kinds]),
        "shouted": ("text", np.char.upper(NAMES[kinds])),
        "code": ("number", kinds + 1),
        "translated": ("category", np.array(["Delle", "Rost", "Loch"])[kinds]),
        "closed on": ("date", np.array(["2024-01-05", "2024-03-01", "2024-02-02"])[kinds]),
    }


def honest_columns(signal, groups, random):
    count = len(groups)
    return {
        "depth": ("number", signal + random.normal(0, 0.7, count)),
        "shop": ("category", groups),
        "shop size": ("number", random.normal(size=groups.max() + 1)[groups]),
        "latitude": ("number", groups + random.normal(0, 0.01, count)),
        "region": ("category", groups // 4),
        "note": ("text", [f"claim {index}" for index in range(count)]),
        "coin": ("number", random.integers(2, size=count)),
        "constant": ("number", np.zeros(count)),
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("group_count", [3, 12, 19, 40])
def test_leaks_are_found_where_labels_vary_within_groups(group_count, classes, seed):
    random = np.random.default_rng(seed)
    groups, kinds = np.arange(200) % group_count, random.integers(classes, size=200)
    leaks = copies_of(kinds) | {
        "with slips": ("category", NAMES[np.where(np.arange(200) < 3, 1 - kinds % 2, kinds)]),
        "paid": ("number", kinds * 100 + random.random(200)),
        "verdict": ("text", [f"Claim {index}: {name}" for index, name in enumerate(NAMES[kinds])]),
        "seldom": ("category", np.where(random.random(200) < 0.1, NAMES[kinds], "")),
    }
    columns = leaks | honest_columns(kinds, groups, random)
    assert accused(columns, NAMES[kinds], groups) == leaks.keys()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("cases", "group_count"), [(200, 12), (15, 15)])
def test_copies_are_found_where_each_group_has_one_label(cases, group_count, seed):
    random = np.random.default_rng(seed)
    groups = np.arange(cases) % group_count
    kinds = groups % 3
    columns = copies_of(kinds) | honest_columns(kinds, groups, random)
    assert accused(columns, NAMES[kinds], groups) == copies_of(kinds).keys()


def test_a_copy_of_a_rare_label_is_found_but_not_a_column_of_zeros():
    kinds = (np.arange(200) < 3).astype(int)
    leaks = {"same": ("number", kinds * 1.0), "flag": ("category", np.where(kinds, "x", ""))}
    columns = leaks | {"zeros": ("number", np.zeros(200))}
    assert accused(columns, kinds, np.arange(200)) == leaks.keys()


@pytest.mark.parametrize("within_groups", [0, 0.02, 1])
@pytest.mark.parametrize(("cases", "group_count"), [(200, 12), (12, 12)])
def test_copies_of_an_amount_are_found(cases, group_count, within_groups):
    random = np.random.default_rng(0)
    groups = np.arange(cases) % group_count
    size = random.normal(size=group_count)[groups] + random.normal(0, within_groups, cases)
    price = np.exp(5 + size).round(2)
    leaks = {
        "same": ("number", price),
        "with tax": ("number", (price * 1.2).round(1)),
        "left": ("number", 10_000 - price),
    }
    assert accused(leaks | honest_columns(size, groups, random), price, groups) == leaks.keys()


def test_a_few_subjects_seen_many_times_accuse_no_column():
    random = np.random.default_rng(0)
    subjects = np.arange(240) // 10
    kinds = np.where(subjects == 0, 2, subjects % 2)
    ages = {"age": ("number", random.permutation(24)[subjects]), "plate": ("category", subjects)}
    assert not accused(ages, NAMES[kinds], subjects // 2)
    assert not accused(ages, random.uniform(10, 99, 24)[subjects], subjects // 2)


def test_train_stops_for_a_copy_of_a_second_target_in_twelve_groups(tmp_path):
    random = np.random.default_rng(0)
    cases = [
        {
            "bag_id": index,
            "group": index % 12,
            "label": "ab"[index % 7 % 2],
            "part": part,
            "copy": part,
        }
        for index, part in enumerate(random.choice(NAMES, 200))
    ]
    vectors = [{"bag_id": index, "x": index % 5, "y": 1} for index in range(200)]
    reading = mil.SourceOptions(
        cases=write_rows(tmp_path / "cases.csv", cases),
        label_column="label,part",
        input_columns=("copy",),
    )
    mil.records(write_rows(tmp_path / "vectors.csv", vectors), tmp_path / "records", reading)
    with pytest.raises(mil.InputError, match="'copy' gives the target away"):
        mil.train(tmp_path / "records", tmp_path / "run", mil.TrainOptions(recipe="quick"))


def near_copies_of(kinds, random):
    codes, count = np.array(["A", "B", "C"]), len(kinds)
    mistyped = np.isin(np.arange(count), [3, 77])
    return {
        "wrong codes": ("category", codes[np.where(mistyped, (kinds + 1) % 3, kinds)]),
        "typos": ("category", np.where(mistyped, "Aa", codes[kinds])),
        "payout": ("number", np.where(kinds == 0, 0, random.integers(100, 900, count))),
        "paid on": ("date", np.where(kinds == 0, "", random.choice(DAYS, count))),
        "sub-codes": ("category", np.char.add(codes[kinds], random.choice(["1", "2"], count))),
    }


@pytest.mark.parametrize("mislabelled", [0, 2])
@pytest.mark.parametrize("group_count", [12, 15, 24])
def test_near_copies_are_found_where_each_group_has_one_label(group_count, mislabelled):
    random = np.random.default_rng(group_count)
    groups = np.arange(200) % group_count
    kinds = np.where(np.arange(200) < mislabelled, 2, groups % 3)
    leaks = near_copies_of(kinds, random)
    leaks["payout a group"] = "number", np.where(kinds == 0, 0, 100 + groups)
    columns = leaks | honest_columns(kinds, groups, random)
    assert accused(columns, NAMES[kinds], groups) == leaks.keys()


def test_a_mistyped_copy_of_an_amount_is_found_where_each_group_has_one():
    groups = np.arange(200) % 12
    price = np.random.default_rng(0).uniform(100, 900, 12).round()[groups]
    cents = np.where(np.isin(np.arange(200), [3, 77]), 5, 100 * price)
    assert accused({"cents": ("number", cents)}, price, groups) == {"cents"}


def test_honest_columns_of_twelve_groups_are_seldom_accused():
    groups, stops = np.arange(120) % 12, []
    for seed in range(30):
        random = np.random.default_rng(seed)
        kinds = random.permutation(np.arange(12) % 3)[groups]
        guesses = np.where(random.random(120) < 0.7, kinds, random.integers(3, size=120))
        columns = honest_columns(kinds, groups, random) | {
            "guess": ("category", guesses),
            "insured": ("number", random.integers(2, size=12)[groups]),
        }
        found = accused(columns, NAMES[kinds], groups)
        stops += [name in found for name in columns]
    assert np.mean(stops) <= 0.01


def test_each_revision_keeps_its_leaks_so_that_no_later_command_searches(tmp_path, monkeypatch):
    def table(name, cases, verdict_of):
        rows = [f"c{n},{NAMES[n % 2]},{verdict_of(n)},{n % 7}\n" for n in cases]
        (tmp_path / name).write_text("".join(["bag_id,label,verdict,x\n", *rows]))
        return tmp_path / name

    folder = str(tmp_path / "records")
    options = mil.SourceOptions(input_columns=("verdict",))
    mil.records(table("a.csv", range(40), lambda n: NAMES[n % 2]), folder, options)
    first = Records(folder).info.fingerprint
    mil.records(table("b.csv", range(40, 200), lambda n: NAMES[n % 3]), folder, append=True)
    monkeypatch.setattr(target_leakage, "find_leaking_columns", None)
    assert leaking_columns(Records(folder, first)) == ["verdict"]
    assert leaking_columns(Records(folder)) == []
