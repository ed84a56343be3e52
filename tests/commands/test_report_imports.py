"""The reports on a frozen backbone need no TensorFlow, and no backbone once features are cached."""

import shutil
import subprocess
import sys

import pytest

import nested_mil_tf as mil
from nested_mil_tf.encoders.embedders import PhotoEmbedder
from nested_mil_tf.reports.evaluate.sections import mistakes
from tests.commands.samples import ROOT, STORED

EVERY_REPORT = """
import sys
import nested_mil_tf as mil

run = sys.argv[1]
mil.audit(run)
mil.compare(run, run)
mil.evaluate(run, split="all")
assert not {"tensorflow", "keras"} & set(sys.modules)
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
