"""`train` and an input column that gives the target away (target leakage)."""

import json

import pytest

import nested_mil_tf as mil
from launch.main import main
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.training import target_setup, train
from tests.commands import samples
from tests.commands.samples import read_rows, write_rows
from tf_records.records import Records

QUICK = {"recipe": "quick", "epochs": 2, **samples.FROZEN}


def paid_claims(folder):
    """Writes claims of which just the red ones are paid nothing. Two cases have no photo."""
    rows = read_rows(samples.claims(folder))
    rows += [
        {
            **rows[0],
            "bag_id": str(number),
            "sub_bag": "",
            "path": "",
            "label": label,
            "split": split,
        }
        for number, (label, split) in enumerate([("red", "train"), ("blue", "test")], 100)
    ]
    for row in rows:
        number = int(row["bag_id"])
        paid = 0 if row["label"] == "red" else 50 + number * 37 % 101
        row |= {"Paid out": paid, "age": number % 7}
    return write_rows(folder / "manifest.csv", rows)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paid")
    reading = mil.SourceOptions(input_columns=("Paid out", "age"))
    mil.records(paid_claims(folder), folder / "records", reading)
    return folder / "records"


@pytest.fixture
def trained_on(monkeypatch):
    """Skips the training itself, and lists the columns of each call that got that far."""
    calls = []

    def note(workspace, *_):
        calls.append([column.name for column in workspace.records.schema.columns])

    monkeypatch.setattr(train, "train_target", note)
    return calls


def test_train_stops_as_inspect_says_and_either_flag_goes_on(records, tmp_path, trained_on, capsys):
    main(["inspect", f"--records={records}"])
    with pytest.raises(
        mil.InputError, match=r"'Paid out' gives.*--keep_columns='Paid out'"
    ) as stop:
        mil.train(records, tmp_path, TrainOptions(**QUICK))
    assert str(stop.value) in capsys.readouterr().out and not trained_on
    with pytest.raises(mil.InputError, match="'Paid out' gives"):
        mil.train(records, tmp_path, TrainOptions(keep_columns=("age",), **QUICK))
    with pytest.raises(mil.InputError, match=r"--ignore_columns names 'payd'.*'Paid out'"):
        mil.train(records, tmp_path, TrainOptions(ignore_columns=("payd",), **QUICK))
    for flag in ("keep_columns", "ignore_columns"):
        mil.train(records, tmp_path, TrainOptions(**{flag: ("paid_out",)}, **QUICK))
    assert trained_on == [["Paid out", "age"], ["age"]]


def test_a_run_that_began_before_the_check_goes_on(records, tmp_path, trained_on, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(target_setup, "_check_columns", lambda *_: None)
        mil.train(records, tmp_path, TrainOptions(**QUICK))
    (tmp_path / "checkpoint.safetensors").touch()
    mil.train(records, tmp_path, TrainOptions(**QUICK))
    assert trained_on == [["Paid out", "age"]] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("given", "used"), [("Paid out,age", ["age"]), ("Paid out", [])])
def test_from_a_source_the_ignored_column_is_not_in_the_model(tmp_path, capsys, given, used):
    source, run = paid_claims(tmp_path), tmp_path / "run"
    command = ["train", f"--source={source}", f"--run={run}", f"--input_columns={given}"]
    command += [f"--{name}={value}" for name, value in QUICK.items()]
    with pytest.raises(SystemExit):
        main(command)
    assert "--ignore_columns='Paid out'" in capsys.readouterr().err
    assert not RunFolder(str(run)).has_started
    main([*command, "--ignore_columns=Paid out"])
    model = json.loads((run / "model" / "model.json").read_text())
    assert [column["name"] for column in model["schema"]["columns"]] == used
    assert "target away" not in (run / "report.html").read_text()
    assert len(Records(str(run / "records")).entries) == 62
    mil.audit(run)
