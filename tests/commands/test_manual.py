"""The manual's examples, run as they are written."""

import re
import shlex
import shutil

import pytest

from launch.main import main
from nested_mil_tf.methods.nested.method import Nested
from tests.commands import samples
from tests.commands.samples import read_rows
from tf_records.sources import read_source


def example(page, language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (samples.ROOT / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


@pytest.mark.slow
def test_the_readmes_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("launch.binary._start_logging", lambda verbose: None)
    # With no flags but a shorter menu, so that this takes a minute.
    monkeypatch.setattr(Nested, "encoders_to_try", lambda *_: [{"image_size": 32}])
    monkeypatch.setattr("nested_mil_tf.search.plan._DEFAULT_MINUTES", 1)
    samples.claims(tmp_path).rename("claims.csv")
    for line in example("README.md", "sh", "nested-mil records").splitlines():
        main(shlex.split(line, comments=True)[1:])
    truth = {row["bag_id"]: row["label"] for row in read_rows("claims.csv")}
    assert {row["bag_id"]: row["label"] for row in read_rows("predictions.csv")} == truth
    assert (tmp_path / "model" / "1" / "saved_model.pb").exists()


def test_the_readmes_manifest(tmp_path):
    (tmp_path / "claims.csv").write_text(example("README.md", "csv", "bag_id"))
    bags = read_source(str(tmp_path / "claims.csv")).bags
    assert [(bag.id, bag.labels, len(bag.photos)) for bag in bags] == [
        ("007", ("dent",), 2),
        ("008", ("crack",), 1),
    ]


@pytest.mark.slow
def test_the_api_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples.claims(tmp_path / "nested-mil-demo" / "data")
    exec(example("docs/api.md", "python", "mil.train"))
    assert float(capsys.readouterr().out.splitlines()[-1]) > 0.9
    assert len(read_rows("houses/predictions.csv")) == 60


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
