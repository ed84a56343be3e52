"""`train --source` makes the records, trains and evaluates in one command."""

import json
import shutil

import pytest

import nested_mil_tf as mil
from launch.main import main
from tests.commands import samples
from tf_records.records import Records

QUICK = ["--recipe=quick", "--epochs=15"]


def test_one_command_goes_from_a_source_to_a_report_and_keeps_its_records(
    vectors, tmp_path, capsys
):
    source, run = shutil.copy(vectors.source, tmp_path), tmp_path / "run"
    command = ["train", f"--source={source}", f"--run={run}", *QUICK]
    main(command)
    metrics = (run / "metrics.json").read_text()
    main(command)
    assert "already trained" in capsys.readouterr().out

    with open(source, "a") as file:
        file.write("1,99,1,2,3,4,5\n")
    with pytest.raises(SystemExit):
        main(command)
    assert "was started on other cases" in capsys.readouterr().err
    mil.evaluate(run)
    assert (run / "metrics.json").read_text() == metrics


def test_records_that_would_lose_a_case_need_overwrite(vectors, tmp_path, capsys):
    records = shutil.copytree(vectors.records, tmp_path / "records")
    source = samples.feature_bags(tmp_path / "fewer.csv", bags=58)
    command = ["train", f"--source={source}", f"--records={records}", f"--run={tmp_path / 'run'}"]
    with pytest.raises(SystemExit):
        main(command)
    assert "cases that it lacks: '58', '59'" in capsys.readouterr().err
    main([*command, "--overwrite", "--recipe=quick", "--epochs=1"])
    assert Records(str(records)).info.bag_count == 58


def test_a_flag_of_records_needs_a_source(vectors, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", f"--records={vectors.records}", f"--run={tmp_path}", "--label_column=x"])
    assert "--label_column is for reading a --source" in capsys.readouterr().err


@pytest.mark.parametrize(("minutes", "precision"), [(0.1, "bfloat16"), (100, "float32")])
def test_the_evaluation_runs_in_the_precision_of_training_only_for_want_of_time(
    nested, tmp_path, monkeypatch, minutes, precision
):
    monkeypatch.setattr("nested_mil_tf.search.timings.Timings.evaluation", lambda *_: 60)
    monkeypatch.setattr("nested_mil_tf.search.plan._variations", lambda *_: [])
    flags = samples.FROZEN | {"precision": "bfloat16", "time_budget": minutes}
    monkeypatch.setattr("nested_mil_tf.methods.nested.method._LARGER_SIZE", 16)
    words = [f"--{name}={value}" for name, value in flags.items()]
    main(["train", f"--source={nested.source}", f"--run={tmp_path}", *words])
    assert json.loads((tmp_path / "metrics.json").read_text())["backbone_precision"] == precision
