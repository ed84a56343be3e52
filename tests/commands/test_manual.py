"""The manual's examples, run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from launch.reference import reference
from nested_mil_tf.methods.nested.method import Nested
from tests.commands import samples
from tests.commands.samples import manual_example, needs_chromium, read_rows, save_review
from tf_records.records import Records
from tf_records.sources import SourceOptions, read_source


def readme_cases(folder):
    """Writes photos and a table in the README's layout, and returns each case's label."""
    truth = {}
    for row in read_rows(samples.claims(folder / "flat", bags=30)):
        (folder / "photos" / row["bag_id"]).mkdir(parents=True, exist_ok=True)
        (folder / "flat" / row["path"]).rename(folder / "photos" / row["bag_id"] / row["path"])
        truth[row["bag_id"]] = row["label"]
    cells = {"make": "Ford", "notes": "hit a post"}
    rows = [{"claim": n, "age": int(n) % 7, "damage": truth[n], **cells} for n in truth]
    samples.write_rows(folder / "claims.csv", rows)
    return truth


def commands_of(page):
    """Returns the lines of a page's shell blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", (samples.ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


def shorten_auto(monkeypatch):
    """Keeps the real backbone, but on small pictures and with a short search."""
    monkeypatch.setattr(Nested, "image_size", lambda *_: 64)
    monkeypatch.setattr(Nested, "encoder_changes_to_try", lambda *_: [{"image_size": 64}])
    monkeypatch.setattr("nested_mil_tf.search.plan._DEFAULT_MINUTES", 0.5)


def decide_on(browser, page_file, truth):
    """Types each case's true label into a review page, and saves the decisions beside it."""
    page = browser.new_page()
    page.goto(page_file.as_uri())
    for _ in range(page_file.read_text().count('id="case-')):
        page.keyboard.type(f"t{truth[page.locator('#name').text_content()]}\n")
    save_review(page, page_file.parent)
    page.close()


def decide_in_queue(browser, command, folder, environment, truth):
    """Starts the server on a free port, and types the true label of each of its three cases."""
    with subprocess.Popen(
        [*command, "--port=0"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            page = browser.new_page()
            page.goto(re.search(r"http://[\d.:]+", server.stdout.readline())[0])
            page.fill("#reviewer-name", "Ann")
            page.keyboard.press("Enter")
            for open_count in (3, 2, 1):
                expect(page.locator("#progress")).to_have_text(f"{open_count} open")
                page.wait_for_timeout(500)
                page.keyboard.type(f"t{truth[page.locator('#name').text_content()]}\n")
            expect(page.locator("#nothing")).to_be_visible()
        finally:
            server.terminate()


@pytest.mark.slow
@needs_chromium
def test_the_tutorial_runs_as_printed_from_a_wheel(browser, tmp_path):
    """The wheel's folder comes before the checkout. The libraries are this environment's."""
    source, installed, folder = (tmp_path / name for name in ("source", "installed", "work"))
    shutil.copytree(
        samples.ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "build", "*.egg-info")
    )
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", f"--target={installed}", source]
    )
    environment = os.environ | {
        "PYTHONPATH": str(installed),
        "PATH": f"{installed / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    truth = readme_cases(folder)
    # Case 103 has no photos, and the others reuse some, so all three are flagged.
    for new, old in (("101", "002"), ("102", "003")):
        shutil.copytree(folder / "photos" / old, folder / "week" / new)
        truth[new] = truth[old]
    cells = {"make": "Ford", "age": 3, "notes": "hail"}
    samples.write_rows(folder / "week.csv", [{"claim": n, **cells} for n in ("101", "102", "103")])
    where = [sys.executable, "-c", "import nested_mil_tf; print(nested_mil_tf.__file__)"]
    assert str(installed) in subprocess.check_output(where, cwd=folder, env=environment, text=True)
    for line in commands_of("docs/tutorial.md"):
        if line.startswith("nested-mil review"):
            decide_in_queue(browser, shlex.split(line), folder, environment, truth | {"103": "red"})
        else:
            subprocess.check_call(shlex.split(line), cwd=folder, env=environment)
    assert {entry.id for entry in Records(str(folder / "records")).entries} == {*truth, "103"}
    assert json.loads((folder / "run" / "metrics.json").read_text())["accuracy"] == 1
    comparison = json.loads((folder / "run2" / "comparison.json").read_text())
    assert comparison["verdict"] == "too close to tell"
    assert (folder / "model" / "1" / "saved_model.pb").exists()


@pytest.mark.slow
def test_the_readmes_two_commands_answer_new_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_auto(monkeypatch)
    truth = readme_cases(tmp_path)
    shutil.copytree("photos/002", "week/101")
    samples.write_rows(tmp_path / "week.csv", [{"claim": 101, "make": "", "age": 3, "notes": ""}])
    train, predict = [line for line in commands_of("README.md") if line.startswith("nested-mil")]
    samples.run_as_printed(train)
    samples.run_as_printed(predict)
    assert (tmp_path / "run" / "report.html").exists()
    (answer,) = read_rows("answers.csv")
    assert (answer["label"], answer["reused_from"]) == (truth["002"], "002")


def test_the_reference_is_that_of_todays_flags():
    assert (samples.ROOT / "docs" / "flags.md").read_text() == reference()


def test_the_tutorials_table(tmp_path):
    (tmp_path / "claims.csv").write_text(manual_example("docs/tutorial.md", "csv", "claim"))
    for case in ("007", "008"):
        (tmp_path / "photos" / case).mkdir(parents=True)
        (tmp_path / "photos" / case / "a.jpg").touch()
    flags = {"label_column": "damage", "input_columns": ("make", "age", "notes")}
    options = SourceOptions(cases=str(tmp_path / "claims.csv"), **flags)
    bags = read_source(str(tmp_path / "photos"), options).bags
    assert [(bag.id, bag.targets[0], len(bag.photos), len(bag.columns)) for bag in bags] == [
        ("007", ("dent",), 1, 3),
        ("008", ("crack",), 1, 2),
    ]


@pytest.mark.slow
def test_the_api_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples.claims(tmp_path / "nested-mil-demo" / "data")
    exec(manual_example("docs/api.md", "python", "mil.fit"))
    assert "1  green" in capsys.readouterr().out


def test_the_serving_example(nested, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(nested.export, "model")
    shutil.copy(nested.source.parent / "2_0.png", "front.jpg")
    shutil.copy(nested.source.parent / "2_1.png", "side.jpg")
    exec(manual_example("docs/serving.md", "python", "tf.saved_model.load"))
    assert capsys.readouterr().out.startswith("[b'blue']")


def test_links_between_pages_lead_somewhere():
    pages = [*samples.ROOT.glob("*.md"), *samples.ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    ]
    assert len(links) > 20
    assert [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.slow
@needs_chromium
def test_unlabelled_photos_become_a_promise_by_the_day_one_page(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_auto(monkeypatch)
    random, truth = np.random.default_rng(0), {}
    for number in range(200):
        pixels = random.integers(0, 70, (32, 32, 3), np.uint8)
        pixels[..., number % 3] += 180
        (folder := tmp_path / "photos" / f"c{number}").mkdir(parents=True)
        Image.fromarray(pixels).save(folder / "1.png")
        truth[folder.name] = ("red", "green", "blue")[number % 3]
    for line in commands_of("docs/day-one.md"):
        samples.run_as_printed(line.replace("dent,crack,scratch", "red,green,blue"))
        if "--page" in line:
            answers = read_rows("answers.csv")
            assert np.mean([row["label"] == truth[row["bag_id"]] for row in answers]) > 0.9
            decide_on(browser, tmp_path / "label.html", truth)
    metrics = json.loads((tmp_path / "run3" / "metrics.json").read_text())
    assert metrics["unflagged_share"] > 0.5
    assert metrics["unflagged_accuracy"] > 0.9
