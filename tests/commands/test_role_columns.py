"""New cases may come in a table that has every column that the records' table had."""

import numpy as np
import pandas as pd
import pytest

import nested_mil_tf as mil
from tests.commands.samples import LINEAR_PROBE
from tf_records.inspection.target_leakage import with_only_columns
from tf_records.records import Records
from tf_records.sources import read_source
from tf_records.tables.memory_table import as_table_source

ROLES = {
    "date_column": "day",
    "group_column": "customer",
    "split_column": "part",
    "caption_column": "remark",
    "input_columns": ("age", "payout"),
}
TARGETS = [
    {"label_column": "kind"},
    {"label_columns": ("dent", "rust")},
    {"value_column": "cost"},
]


def cases(targets):
    number = np.arange(40)
    table = pd.DataFrame({"bag_id": [f"c{n}" for n in number], "x": number % 7})
    # These features are named like roles that other columns have.
    table = table.assign(split=number % 3, caption=number % 4, age=20 + number, payout=number % 5)
    table = table.assign(day=pd.date_range("2024-01-01", periods=40).astype(str))
    table = table.assign(customer=number // 2, part=np.where(number < 30, "train", "test"))
    answers = {"kind": number % 2, "dent": number % 2, "rust": number % 3 // 2, "cost": number + 1}
    names = np.hstack(list(targets.values()))
    return table.assign(remark="a scratch", **{str(name): answers[name] for name in names})


def schema_without_payout(folder):
    """Returns the schema of a model that ignores the payout."""
    records = Records(str(folder))
    return with_only_columns(records, records.schema.columns[:1]).schema


@pytest.mark.parametrize("targets", TARGETS)
def test_a_column_that_had_a_role_is_no_feature(targets, tmp_path):
    table = cases(targets)
    mil.records(table, tmp_path / "records", mil.SourceOptions(**ROLES, **targets))
    schema = schema_without_payout(tmp_path / "records")
    source = read_source(as_table_source(table, "new cases"), schema=schema)
    assert source.schema.feature_names == ("caption", "split", "x")
    metadata = next(iter(source.bags)).metadata
    assert (metadata["day"], metadata["payout"]) == ("2024-01-01", "0")


@pytest.mark.slow
def test_predict_takes_the_training_table_and_a_renamed_date(tmp_path):
    targets = {"label_column": "kind", "value_column": "cost"}
    table, run = cases(targets), tmp_path / "run"
    mil.records(table, tmp_path / "records", mil.SourceOptions(**ROLES, **targets))
    options = mil.TrainOptions(
        **LINEAR_PROBE,
        ignore_columns=("payout",),
        keep_columns=("age",),
    )
    mil.train(tmp_path / "records", run, options)
    model = mil.load(run)
    expected = model.predict(table[["bag_id", "x", "split", "caption", "age"]])["cost.value"]
    renamed = table.rename(columns={"day": "seen"}), mil.SourceOptions(date_column="seen")
    for arguments in ((table,), renamed):
        assert list(model.predict(*arguments)["cost.value"]) == list(expected)
    with pytest.raises(mil.InputError, match="stranger"):
        model.predict(table.assign(stranger=1))
