"""The command line refuses a flag that would be lost, and overrides a flagfile."""

import importlib
from collections.abc import Sequence

import pytest

from launch.binary import Binary
from launch.main import COMMANDS


@pytest.fixture
def parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("launch.binary._start_logging", lambda _: None)
    (tmp_path / "base").write_text("--source=filed\n--size=3\n")
    (tmp_path / "twice").write_text("--size=3\n--size=4\n")
    binary = Binary("try", "")
    binary.define("source", str, None, "")
    binary.define("size", int, 1, "")
    binary.define("views", Sequence[str], (), "")

    def parsed(line):
        binary.run(lambda: None, line.split())
        return binary.flags.source, binary.flags.size

    return parsed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--source=a --source=b", "--source is given twice, as 'a' and as 'b'"),
        ("--source a -source=b", "--source is given twice"),
        ("--size=1 --size=2", "--size is given twice"),
        ("--verbose --noverbose", "--verbose is given twice"),
        ("--views=a --views=b", "with commas between"),
        ("--flagfile=twice", "--size is given twice"),
        ("--flagfile=base --size=5 --size=6", "--size is given twice"),
        ("--noverbose=1", "does not take an argument"),
    ],
)
def test_a_flag_that_would_be_lost_is_refused(parse, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        parse(line)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    ["--flagfile=base --size=5", "--size 5 --flagfile base", "--size=5 --size=05 -flagfile=base"],
)
def test_the_command_line_overrides_a_flagfile(parse, line):
    assert parse(line) == ("filed", 5)
    assert parse("--size=7") == (None, 7)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_a_repeat(command, capsys):
    binary = importlib.import_module(f"launch.{command}").binary
    name = next(
        name for name in ("out", "records", "run", "devices", "memory") if name in binary.flags
    )
    with pytest.raises(SystemExit):
        binary.run(pytest.fail, [f"--{name}=a", f"--{name}=b"])
    assert f"--{name} is given twice" in capsys.readouterr().err
