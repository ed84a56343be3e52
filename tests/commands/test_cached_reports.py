"""The reports on a frozen backbone need no TensorFlow, and no backbone once features are cached."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.embedders import PhotoEmbedder
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.reports.evaluate.sections import mistakes
from nested_mil_tf.reports.stored_cases import check_records
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import ROOT, STORED
from tests.tf_records.builders import alternating_bags, records_of, vector_bag
from tf_records.errors import InputError

EVERY_REPORT = """
import sys
import nested_mil_tf as mil

run = sys.argv[1]
mil.audit(run)
mil.compare(run, run)
mil.evaluate(run, split="all")
assert not {"tensorflow", "keras", "sklearn", "scipy.stats", "pandas"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for part in ("two_targets/run", "sources/two_targets/records"):
        shutil.copytree(STORED / "v3" / part, folder / part)
    mil.evaluate(folder / "two_targets" / "run", split="all")
    return folder / "two_targets" / "run"


def test_evaluate_audit_and_compare_import_no_tensorflow(run):
    report = (run / "report.html").read_text()
    (run / "report.html").unlink()
    subprocess.check_call([sys.executable, "-c", EVERY_REPORT, run], cwd=ROOT)
    assert (run / "report.html").read_text().count("base64") == report.count("base64") > 0
    assert (run / "audit.html").exists() and (run / "comparison.html").exists()


def test_a_second_report_embeds_no_photo_and_still_draws_regions(run, monkeypatch):
    drawn = []
    draw = mistakes.drawn_regions

    def noted(bag, regions, *others):
        drawn.extend(regions)
        return draw(bag, regions, *others)

    monkeypatch.setattr(mistakes, "drawn_regions", noted)
    monkeypatch.setattr(PhotoEmbedder, "embed", None)
    mil.evaluate(run, split="all")
    mil.compare(run, run)
    assert drawn and all(any(region.corners) for region in drawn)


def test_a_cache_that_cannot_be_written_changes_no_figure(run, tmp_path, monkeypatch):
    expected = mil.evaluate(run)["targets"]["colour"]
    (tmp_path / "cache").touch()
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    found = mil.evaluate(run)["targets"]["colour"]
    assert found["confusion_matrix"] == expected["confusion_matrix"]


def test_records_of_vectors_are_refused_by_a_model_of_photos(run, tmp_path):
    schema = RunFolder(str(run)).records().schema
    vectors = records_of(tmp_path / "records", alternating_bags(vector_bag, [{"front": 1}] * 4))
    card = replace(load_model(RunFolder(str(run))).card, columns=())
    assert set(vectors.schema.sub_bags) < set(schema.sub_bags)
    with pytest.raises(InputError, match="this model takes photos"):
        check_records(card, vectors)
