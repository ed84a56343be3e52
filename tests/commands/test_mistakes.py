"""Each mistake ends with its cause and remedy on stderr, a non-zero status and no traceback."""

import json
import shutil
import subprocess
import sys

import filelock
import pytest

import nested_mil_tf as mil
from launch.main import COMMANDS
from tests.commands import samples
from tests.commands.samples import write_rows


@pytest.fixture
def refused(capsys):
    """Returns a function that runs a command, which must fail, and returns its message."""

    def run(command, *words, **flags):
        flag_words = [f"--{name}={value}" for name, value in flags.items()]
        with pytest.raises(SystemExit) as stopped:
            samples.run_in_this_process([command, *words, *flag_words])
        assert stopped.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.fixture
def rows(nested):
    return samples.rows_with_full_paths(nested.source)


@pytest.mark.parametrize(
    ("change", "cause", "remedy"),
    [
        (lambda _, row: {k: v for k, v in row.items() if k != "label"}, "label", "--label_column"),
        (lambda n, row: row | {"path": f"gone{n}.png"}, "row 2: 'gone0.png'", "Mend the paths"),
        (lambda n, row: row | {"label": "red"} if n == 2 else row, "case '001'", "one label"),
        (lambda _, row: row | {"label": "red"}, "one class only", "Add cases"),
    ],
)
def test_a_bad_manifest(refused, rows, tmp_path, change, cause, remedy):
    source = write_rows(tmp_path / "bad.csv", [change(*numbered) for numbered in enumerate(rows)])
    message = refused("records", source=source, out=tmp_path / "records")
    assert cause in message
    assert remedy in message
    assert not (tmp_path / "records").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"fill": "zeros"}, "--fill=zeros is not known. Use one of: masked, reproduction"),
        ({"bakbone": "x"}, "Did you mean: backbone"),
        ({"epochs": "many"}, "--epochs=many"),
        ({"dropout": 1.5}, "--dropout=1.5 is out of range"),
        ({"slots": "2,2,2"}, "does not suit the views front, side"),
        ({"slots": "two"}, "--slots=two is not whole numbers"),
        ({"backbone": "resnet19"}, "--backbone=resnet19 is not known. Use one of resnet18"),
        ({"neighbours": 5}, "--neighbours does not apply to the nested model"),
        ({"privileged": "captions"}, "no training case has captions"),
        ({"fill": "optimization", "pooling": "attention"}, "Use --pooling=mean"),
        ({"recipe": "quick", "time_budget": 3}, "--time_budget is for --recipe=auto"),
        ({"placement": "towers", "devices": "GPU:7"}, "there is no 'GPU:7' here"),
        ({"folds": 100}, "more than the 48 labelled groups"),
    ],
)
def test_a_bad_flag(refused, nested, tmp_path, flags, message):
    assert message in refused("train", records=nested.records, run=tmp_path / "run", **flags)


def test_a_run_that_never_began_takes_the_corrected_flag(refused, vectors, tmp_path):
    flags = {"records": vectors.records, "run": tmp_path / "run"}
    assert "missing or damaged" in refused("train", plan=tmp_path / "no.json", **flags)
    mil.train(vectors.records, tmp_path / "run", mil.TrainOptions(recipe="quick", epochs=1))
    assert samples.only_target(tmp_path / "run").stored.options["epochs"] == 1


def test_an_unknown_sub_bag(refused, nested, rows, tmp_path):
    rows[5]["sub_bag"] = "Roof"
    source = write_rows(tmp_path / "new.csv", rows)
    message = refused("predict", run=nested.run, source=source, out=tmp_path / "p.csv")
    assert "row 7: view 'roof' is unknown, and this model was trained on front, side" in message
    assert not (tmp_path / "p.csv").exists()


def test_the_wrong_kind_of_data(refused, nested, vectors, tmp_path):
    message = refused("predict", run=nested.run, source=vectors.source, out=tmp_path / "p.csv")
    assert "has vectors of width 5, and this model takes photos" in message
    assert "which this model was not trained on" in refused(
        "evaluate", run=nested.run, records=vectors.records
    )


def test_changed_settings_and_records_are_refused_by_name(refused, nested, miml):
    same = nested.options.given()
    message = refused("train", records=nested.records, run=nested.run, **same | {"epochs": 16})
    assert "--epochs was 15 and is now 16" in message
    assert "holds other cases" in refused("train", records=miml.records, run=nested.run, **same)


def test_a_second_process_on_a_run_folder(refused, nested):
    with filelock.FileLock(nested.run / ".lock"):
        message = refused("train", records=nested.records, run=nested.run, **nested.options.given())
    assert "Another process is training" in message


def test_no_command_overwrites_what_it_did_not_make(refused, nested, tmp_path):
    mine = tmp_path / "thesis.csv"
    mine.write_text("years of work")
    for message in (
        refused("records", source=nested.source, out=tmp_path),
        refused("train", records=nested.records, run=tmp_path, **nested.options.given()),
        refused("predict", run=nested.run, source=nested.source, out=mine),
    ):
        assert "left alone" in message
    assert "not the demo's" in refused("demo", out=tmp_path)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(mine, "years of work")]


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("records", "records.json"),
        ("run", "run.json"),
        ("export", "1/assets.extra/nested_mil.json"),
    ],
)
def test_a_newer_format_is_refused(refused, nested, tmp_path, kind, file):
    copy = shutil.copytree(getattr(nested, kind), tmp_path / kind)
    (copy / file).write_text(
        json.dumps(json.loads((copy / file).read_text()) | {"format_version": 99})
    )
    if kind == "records":
        message = refused("inspect", records=copy)
    else:
        flag = {"run" if kind == "run" else "saved_model": copy}
        message = refused("predict", source=nested.source, out=tmp_path / "p.csv", **flag)
    assert "format version 99" in message
    assert "Upgrade nested-mil" in message


def test_a_run_folder_can_not_bring_code(refused, nested, tmp_path):
    run = shutil.copytree(nested.run, tmp_path / "run")
    (path,) = (run / "model").glob("backbone-*.json")
    backbone = json.loads(path.read_text())
    marker = tmp_path / "ran"
    backbone["block_configs"][0] = {
        "module": "os",
        "class_name": "mkdir",
        "config": {"path": str(marker)},
    }
    path.write_text(json.dumps(backbone))
    assert "could not be built" in refused("export", run=run, out=tmp_path / "export")
    assert not marker.exists()


def test_missing_and_stray_flags(refused):
    assert "--run is needed" in refused("train", records="somewhere")
    assert "'data.csv' is not a flag" in refused("records", "data.csv")
    assert "one of --run and --saved_model" in refused("predict", source="a", out="b")


@pytest.mark.slow
def test_a_real_process_prints_the_message_and_nothing_else(tmp_path):
    process = samples.start("evaluate", run=tmp_path)
    _, errors = process.communicate()
    assert process.returncode == 2
    assert errors.startswith(f"nested-mil evaluate: --run={tmp_path} is not a run folder")
    assert errors.count("\n") == 1


def test_help_answers_without_tensorflow():
    script = f"""
import sys
import nested_mil_tf as mil
from launch.main import main
main(["--help"])
for command in {COMMANDS}:
    main([command, "--help"])
sys.exit("tensorflow" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=samples.ROOT, text=True)
    assert "--fill=masked|reproduction|random|optimization" in printed
