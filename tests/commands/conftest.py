"""A browser, and trained runs that the tests share. A test that changes a run copies it first."""

import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

import nested_mil_tf as mil
from tests.commands import samples


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


def _trained(folder, source, **options):
    """Runs `records`, `train`, `predict` and `export`. Returns their paths, and the options."""
    made = SimpleNamespace(source=source, options=mil.TrainOptions(recipe="quick", **options))
    made.records, made.run, made.export = (folder / name for name in ("records", "run", "export"))
    made.predictions = folder / "predictions.csv"
    mil.records(source, made.records)
    mil.train(made.records, made.run, made.options)
    mil.predict(source, made.predictions, run=made.run, explain=True)
    mil.export(made.run, made.export)
    return made


@pytest.fixture(scope="session")
def nested(tmp_path_factory):
    """Returns a nested model of one label, on photos of two views."""
    folder = tmp_path_factory.mktemp("nested")
    source = samples.claims(folder / "data")
    return _trained(folder, source, epochs=15, target_accuracy=0.8, **samples.FROZEN)


@pytest.fixture(scope="session")
def miml(tmp_path_factory):
    """Returns a MIML model of several labels, on the regions of photos with boxes."""
    folder = tmp_path_factory.mktemp("miml")
    options = {**samples.FROZEN, "image_size": 64, "epochs": 20, "privileged_method": "direct"}
    return _trained(folder, samples.marked_photos(folder / "data"), **options)


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """Returns a cross-validated model of two classes, on bags of feature vectors."""
    folder = tmp_path_factory.mktemp("vectors")
    return _trained(folder, samples.feature_bags(folder / "bags.csv"), epochs=15, folds=3)
