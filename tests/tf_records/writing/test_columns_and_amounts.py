import numpy as np
import pytest

from tests.tf_records.builders import photo_bag, vector_bag
from tf_records.bag import Source
from tf_records.errors import InputError
from tf_records.inspection.contact_sheet import contact_sheet
from tf_records.inspection.data_warnings import data_warnings
from tf_records.inspection.headline import source_summary
from tf_records.inspection.summary import summary
from tf_records.inspection.target_leakage import column_warnings
from tf_records.schema import Column, Schema, TargetSpec
from tf_records.splitting.folds import make_folds
from tf_records.writing.writer import write_records

COUNT = 200


def stored(folder, bags, kinds, amount_name=""):
    columns = tuple(Column(name, kind) for name, kind in kinds.items())
    task = "amount" if amount_name else "one_label"
    amount = Column(amount_name, "number") if amount_name else None
    source = Source(
        "cases.csv", bags, Schema((TargetSpec("", task, amount=amount),), columns=columns)
    )
    return write_records(source, str(folder), 32, 0.1)


def accused(folder, columns, amounts=None, labels=None):
    """Returns each column's warning, by name. `columns` gives each one's kind and cells."""
    bags = [
        vector_bag(
            f"{index:03d}",
            {"all": 1},
            amounts[index] if labels is None else (labels[index],),
            columns={
                name: str(cells[index])
                for name, (_, cells) in columns.items()
                if cells[index] != ""
            },
        )
        for index in range(COUNT)
    ]
    kinds = {name: kind for name, (kind, _) in columns.items()}
    records = stored(folder, bags, kinds, "price" if labels is None else "")
    return {warning.split("'")[1]: warning for warning in column_warnings(records)}


def test_columns_that_give_an_amount_away(tmp_path):
    random = np.random.default_rng(0)
    price = random.lognormal(5, 1, COUNT).round(2)
    leaks = {
        "with tax": ("number", (price * 1.2).round()),
        "band": ("category", np.where(price > 400, "dear", "cheap")),
        "in yen": ("number", (price * random.uniform(155, 165, COUNT)).round(-1)),
        "seldom": ("number", [p if index % 4 == 0 else "" for index, p in enumerate(price)]),
    }
    fair = {
        "size": ("number", np.log(price) + random.normal(0, 0.3, COUNT)),
        "note": ("text", [f"house number {index}" for index in range(COUNT)]),
        "town": ("category", random.integers(120, size=COUNT)),
        "rare": ("category", ["yes" if index == 7 else "" for index in range(COUNT)]),
    }
    ids = {"ref": ("category", range(COUNT)), "row": ("number", range(COUNT))}
    found = accused(tmp_path, leaks | fair | ids, amounts=price)
    assert found.keys() == leaks.keys() | ids.keys()
    assert all(("gives the target away" in found[name]) == (name in leaks) for name in found)


def test_columns_that_give_a_class_away(tmp_path):
    random = np.random.default_rng(0)
    kinds = random.integers(3, size=COUNT)
    labels = np.array(["dent", "rust", "hole"])[kinds].tolist()
    leaks = {
        "code": ("category", kinds),
        "paid": ("number", kinds * 100 + random.random(COUNT)),
        "is dent": ("category", kinds == 0),
        "verdict": ("text", [f"Claim {index}: {label}" for index, label in enumerate(labels)]),
        "repair": ("number", np.where(kinds == 0, 0, random.lognormal(5, 1, COUNT))),
        "garage": ("category", [f"g{index % 90}" if k else "" for index, k in enumerate(kinds)]),
        "repairs": ("text", [f"job {index}" if k else "" for index, k in enumerate(kinds)]),
        "stage": ("category", np.where(kinds == 0, "closed", random.choice(["a", "b"], COUNT))),
        "outcome": ("text", np.array(["Beat it out", "Sand it down", "Patch it up"])[kinds]),
        "remark": (
            "text",
            [f"{index}: {'rust' if k == 1 else 'seen'}" for index, k in enumerate(kinds)],
        ),
    }
    fair = {
        "built": ("number", np.where(kinds == 0, 1800, 1950) + random.integers(40, size=COUNT)),
        "depth": ("number", kinds + random.normal(0, 0.4, COUNT)),
        "story": (
            "text",
            [f"{index % 8}: {('bent', 'brown', 'torn')[k]}" for index, k in enumerate(kinds)],
        ),
        "hint": ("category", np.where(random.random(COUNT) < 0.8, kinds, 0)),
        "note": ("text", [f"claim {index}" for index in range(COUNT)]),
    }
    assert accused(tmp_path, leaks | fair, labels=labels).keys() == leaks.keys()


@pytest.mark.parametrize(
    ("classes", "text"),
    [
        (("damaged", "not damaged"), "Claim {} is {}."),
        (("glass_crack", "flat_tyre"), "{}: {}"),
        (("破損", "正常"), "車両{}は{}です"),
    ],
)
def test_a_text_that_names_a_rare_class_gives_it_away(tmp_path, classes, text):
    labels = [classes[index % 14 == 0] for index in range(COUNT)]
    notes = [text.format(index, label.replace("_", " ")) for index, label in enumerate(labels)]
    assert (
        "--keep_columns=note" in accused(tmp_path, {"note": ("text", notes)}, None, labels)["note"]
    )


@pytest.fixture(scope="module")
def amounts(tmp_path_factory):
    values = [None, 1e9, *range(-8, 30)]
    bags = [
        photo_bag(
            f"{index:02d}",
            {"front": index % 5 > 0},
            value,
            split=None,
            columns={"age": str(index % 7)},
        )
        for index, value in enumerate(values)
    ]
    return stored(tmp_path_factory.mktemp("amounts"), bags, {"age": "number"}, "price")


def test_cases_with_columns_alone_are_stored_and_shown(amounts):
    assert [entry.counts for entry in amounts.entries[:2]] == [{}, {"front": 1}]
    assert source_summary(amounts) == "Found 40 cases and 32 photos, and stored them all."
    assert "8 with columns alone" in summary(amounts) and "1,000,000,000" in summary(amounts)
    assert contact_sheet(amounts).startswith(b"\x89PNG")


def test_amounts_are_checked(amounts):
    warnings = "\n".join(data_warnings(amounts))
    assert "slip: '01' (1,000,000,000)." in warnings
    assert "without an amount, left out of training and metrics: '00'." in warnings
    assert "No labelled cases" not in warnings


def test_each_fold_has_its_share_of_each_quantile(amounts):
    bags = amounts.labelled("train", "validation", "test")
    median = np.median(amounts.amounts(bags))
    for _, held_out in make_folds(amounts, bags, 4, seed=0):
        assert 4 <= np.sum(amounts.amounts(held_out) > median) <= 6


def test_one_amount_is_refused(tmp_path):
    bags = [vector_bag(name, {"all": 1}, 5) for name in "ab"]
    with pytest.raises(InputError, match="fewer than two different amounts"):
        stored(tmp_path, bags, {}, "price")
