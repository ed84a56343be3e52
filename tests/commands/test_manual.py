"""The manual's examples, run as they are written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest
from playwright.sync_api import sync_playwright

from launch.main import main
from nested_mil_tf.methods.nested.method import Nested
from tests.commands import samples
from tests.commands.samples import read_rows
from tests.commands.test_review_page import needs_chromium, saved
from tf_records.records import Records
from tf_records.sources import SourceOptions, read_source


def example(page, language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (samples.ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def readme_cases(folder):
    """In the README's layout. Returns each case's label."""
    truth = {}
    for row in read_rows(samples.claims(folder / "flat")):
        (folder / "photos" / row["bag_id"]).mkdir(parents=True, exist_ok=True)
        (folder / "flat" / row["path"]).rename(folder / "photos" / row["bag_id"] / row["path"])
        truth[row["bag_id"]] = row["label"]
    cells = {"make": "Ford", "notes": "hit a post"}
    rows = [{"claim": n, "age": int(n) % 7, "damage": truth[n], **cells} for n in truth]
    samples.write_rows(folder / "claims.csv", rows)
    return truth


def run_example(page, containing):
    for line in example(page, "sh", containing).splitlines():
        main(shlex.split(line, comments=True)[1:])


@pytest.fixture(scope="module")
def readme(tmp_path_factory):
    """Works in the folder where the README's commands ran. Gives each case's label."""
    folder = tmp_path_factory.mktemp("readme")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("launch.binary._start_logging", lambda verbose: None)
        # With no flags but fewer backbones to try, so that this takes a minute.
        patch.setattr(Nested, "encoders_to_try", lambda *_: [{"image_size": 32}])
        patch.setattr("nested_mil_tf.search.planner._DEFAULT_MINUTES", 1)
        truth = readme_cases(folder)
        run_example("README.md", "nested-mil records")
        yield truth


@pytest.mark.slow
def test_the_readmes_commands(readme):
    rows = list(openpyxl.load_workbook("predictions.xlsx").active.values)[1:]
    assert {row[0]: row[1] for row in rows} == readme
    assert Path("model/1/saved_model.pb").exists()


@pytest.mark.slow
@needs_chromium
def test_the_weekly_guides_commands(readme):
    # Case 103 has no photos, so it is sure to be flagged.
    for new, old in (("101", "002"), ("102", "003")):
        shutil.copytree(f"photos/{old}", f"week/{new}")
    cells = {"make": "Ford", "age": 3, "notes": "hail"}
    samples.write_rows(Path("week.csv"), [{"claim": new, **cells} for new in ("101", "102", "103")])
    run_example("docs/weekly.md", "nested-mil predict")
    flagged = [row["bag_id"] for row in read_rows("answers.csv") if row["review"] == "true"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(Path("review.html").resolve().as_uri())
        for _ in flagged:
            page.keyboard.press("Enter")
        saved(page, Path.cwd())
    for command in ("records", "train", "compare", "export"):
        run_example("docs/weekly.md", f"nested-mil {command}")
    assert "103" in flagged and {e.id for e in Records("records").entries} == {*readme, *flagged}
    assert json.loads(Path("run2/comparison.json").read_text())["verdict"] == "too close to tell"
    assert Path("model/2/saved_model.pb").exists()


def test_the_readmes_table(tmp_path):
    (tmp_path / "claims.csv").write_text(example("README.md", "csv", "claim"))
    for case in ("007", "008"):
        (tmp_path / "photos" / case).mkdir(parents=True)
        (tmp_path / "photos" / case / "a.jpg").touch()
    flags = {"label_column": "damage", "input_columns": ("make", "age", "notes")}
    options = SourceOptions(cases=str(tmp_path / "claims.csv"), **flags)
    bags = read_source(str(tmp_path / "photos"), options).bags
    assert [(bag.id, bag.labels, len(bag.photos), len(bag.columns)) for bag in bags] == [
        ("007", ("dent",), 1, 3),
        ("008", ("crack",), 1, 2),
    ]


@pytest.mark.slow
def test_the_api_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples.claims(tmp_path / "nested-mil-demo" / "data")
    exec(example("docs/api.md", "python", "mil.train"))
    assert float(capsys.readouterr().out.splitlines()[-1]) > 0.9
    assert len(read_rows("houses/predictions.csv")) == 60
    exec(example("docs/api.md", "python", "mil.load"))
    assert "001  green" in capsys.readouterr().out


def test_the_serving_example(nested, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(nested.export, "model")
    shutil.copy(nested.source.parent / "2_0.png", "front.jpg")
    shutil.copy(nested.source.parent / "2_1.png", "side.jpg")
    exec(example("docs/serving.md", "python", "tf.saved_model.load"))
    assert capsys.readouterr().out.startswith("[b'blue']")


def test_links_between_pages_lead_somewhere():
    pages = [*samples.ROOT.glob("*.md"), *samples.ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w./]+)[)#]", page.read_text())
    ]
    assert len(links) > 20
    assert [link for page, link in links if not (page.parent / link).exists()] == []
