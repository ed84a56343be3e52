"""Promises about the project as a whole."""

import ast
import inspect
import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import nested_mil_tf
from launch.main import main

ROOT = Path(__file__).parents[1]


# A part imports only from its own row and the rows before it, as docs/architecture.md says.
IMPORT_ORDER = {
    "tf_records": [
        ["addresses", "errors", "limits", "progress", "storage", "user_files"],
        ["fetching"],
        ["schema", "bag"],
        ["tables"],
        ["reviews", "migrations"],
        ["photos"],
        ["records"],
        ["splitting"],
        ["sources"],
        ["pipeline"],
        ["inspection"],
        ["writing"],
        ["rendering", "__init__"],
    ],
    "nested_mil_tf": [
        ["settings", "config", "keras_settings", "lazy_imports"],
        ["storage"],
        ["litert", "layers"],
        ["calibration"],
        ["tasks"],
        ["backbones"],
        ["encoders"],
        ["tabular"],
        ["train_loop"],
        ["methods"],
        ["learners"],
        ["review"],
        ["options", "runs"],
        ["inference"],
        ["exports"],
        ["prediction"],
        ["reports"],
        ["serving", "erasure"],
        ["trials"],
        ["search"],
        ["training"],
        ["experiments"],
        ["api", "parts", "__init__"],
    ],
}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_packages(folder):
    paths = (ROOT / folder).rglob("*.py")
    return {name.partition(".")[0] for path in paths for name in imported_modules(path)}


@pytest.mark.parametrize("library", IMPORT_ORDER)
def test_every_part_of_a_library_imports_only_from_those_before_it(library):
    row_of = {part: row for row, parts in enumerate(IMPORT_ORDER[library]) for part in parts}
    backwards = []
    for path in (ROOT / library).rglob("*.py"):
        part = path.relative_to(ROOT / library).with_suffix("").parts[0]
        for name in imported_modules(path):
            package, _, rest = name.partition(".")
            if package == library and row_of[rest.partition(".")[0]] > row_of[part]:
                backwards.append(f"{path.name} imports {name}")
    assert backwards == []


def test_reading_a_source_records_and_a_run_imports_no_tensorflow():
    script = """
import sys
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.sources import read_source
run = RunFolder("tests/stored/v1/nested/run")
assert run.targets[0].training()["phases"] and run.records().read(0).photos
assert read_source("tests/stored/v1/nested/data").bags
assert read_source("tests/stored/v1/miml/data").bags
sys.exit("tensorflow" in sys.modules)
"""
    subprocess.check_call([sys.executable, "-c", script], cwd=ROOT)


def test_writing_and_inspecting_records_imports_no_tensorflow(tmp_path):
    script = """
import sys
import nested_mil_tf as mil
mil.records("tests/stored/v1/nested/data", sys.argv[1])
assert not sys.modules.keys() & {"pandas", "openpyxl"}
mil.inspect(sys.argv[1])
sys.exit("tensorflow" in sys.modules)
"""
    subprocess.check_call([sys.executable, "-c", script, tmp_path], cwd=ROOT)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("tf_records", {"nested_mil_tf", "launch", "nested_mil_launch", "absl", "keras"}),
        ("nested_mil_tf", {"launch", "nested_mil_launch", "absl"}),
        ("launch", {"launch", "nested_mil_launch", "tensorflow", "keras", "numpy"}),
    ],
)
def test_imports_go_one_way(folder, forbidden):
    assert not imported_packages(folder) & (forbidden | {"torch"})


def test_nothing_that_is_kept_is_pickled():
    """Beam workers get their bags that way, but only within one command."""
    sources = [
        path for name in ("tf_records", "nested_mil_tf") for path in (ROOT / name).rglob("*.py")
    ]
    users = [path.name for path in sources if "import pickle" in path.read_text(encoding="utf-8")]
    assert users == ["beam_shards.py"]


def test_the_version_heads_the_changelog(capsys):
    (version,) = re.findall(r'version="(.+)"', (ROOT / "setup.py").read_text())
    main(["--version"])
    assert capsys.readouterr().out == f"nested-mil {version}\n"
    headings = re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert headings[0] == version
    releases = [tuple(map(int, heading.split("."))) for heading in headings]
    assert releases == sorted(set(releases), reverse=True)


def public_surface():
    surface = {}
    for name in nested_mil_tf.__all__:
        thing = getattr(nested_mil_tf, name)
        if inspect.isfunction(thing):
            parameters = inspect.signature(thing).parameters.values()
            surface[name] = [p.name + "=" * (p.kind is p.KEYWORD_ONLY) for p in parameters]
        else:
            surface[name] = (
                sorted(f"{f.name}=" for f in fields(thing)) if name.endswith("Options") else []
            )
    return surface


def test_the_public_names_are_those_that_were_promised():
    """A name leaves public_api.json only with an upgrade step in CHANGELOG.md."""
    promised = json.loads((ROOT / "tests" / "public_api.json").read_text())
    by_keyword = {
        name: sorted(flags) for name, flags in promised.items() if name.endswith("Options")
    }
    assert public_surface() == promised | by_keyword
