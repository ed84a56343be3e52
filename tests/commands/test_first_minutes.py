"""What a newcomer types first works, or its error gives flags that do."""

import io
import re
import shlex

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from PIL import Image

from tests.commands import samples
from tf_records.records import Records


def public_set(folder, columns, suffix):
    """Writes a Kaggle-like set. Training and test photos share names; the former are red."""
    (folder / "trainImages").mkdir()
    (folder / "testImages").mkdir()
    for number in range(12):
        Image.new("RGB", (20, 20), (20 * number, 0, 0)).save(
            folder / "trainImages" / f"{number}.jpg"
        )
        Image.new("RGB", (20, 20), (0, 20 * number, 0)).save(
            folder / "testImages" / f"{number}.jpg"
        )
    rows = [(f"{n}{suffix}", ("cat", "dog")[n % 2], n % 3) for n in range(12)]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "train.csv", index=False)


@pytest.mark.parametrize(
    ("columns", "suffix", "first"),
    [
        (["image", "label", "site"], ".jpg", "--source=train.csv"),
        (["filename", "species", "site"], ".jpg", "--source=train.csv"),
        (["filename", "species", "site"], ".jpg", "--source=train.csv --label_column=species"),
        (["id", "breed", "site"], "", "--source=train.csv"),
        (["image_id", "target", "site"], ".jpg", "--source=trainImages"),
        (["path", "label", "site"], ".jpg", "--source=train.csv"),
        (["image", "label", "site"], ".jpg", "--source=."),
    ],
)
def test_a_table_of_bare_names_beside_its_photos(
    tmp_path, monkeypatch, capsys, columns, suffix, first
):
    monkeypatch.chdir(tmp_path)
    public_set(tmp_path, columns, suffix)
    flags = dict(word.split("=") for word in first.split())

    def run():
        words = [f"{name}={value}" for name, value in flags.items()]
        samples.run_in_this_process(["records", "--out=records", *words])

    try:
        run()
    except SystemExit:
        advice = re.findall(
            r"(?:Give:|try) (--.*?)(?:\.?$| \(or|\. )", capsys.readouterr().err.strip()
        )
        assert len(advice) == 1
        flags |= dict(word.split("=") for word in shlex.split(advice[0]))
        run()
    records = Records("records")
    assert (list(records.schema.target.classes), len(records.entries)) == (["cat", "dog"], 12)
    first_photo = records.read(max(records.positions.values())).photos[0].content
    assert Image.open(io.BytesIO(first_photo)).getpixel((9, 9))[0] > 100


def notebook_outputs(name, folder):
    """Runs an example notebook, and returns what each cell of code gave."""
    notebook = nbformat.read(samples.ROOT / "examples" / f"{name}.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return [str(cell.outputs) for cell in notebook.cells if "outputs" in cell]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nested_network", "miml_network"])
def test_a_papers_notebook_learns(tmp_path, name):
    evaluated = notebook_outputs(name, tmp_path)[-1]
    assert float(re.search(r"accuracy': ([\d.]+)", evaluated)[1]) > 0.7


@pytest.mark.slow
def test_the_example_notebook(tmp_path):
    _, fitted, answered = notebook_outputs("first_model", tmp_path)
    assert "Target 2 of 2: built." in fitted
    assert "A nested-mil model" in fitted
    assert "review_targets" in answered
