"""A run on a frozen backbone answers without the libraries that take seconds to import."""

import subprocess
import sys

import nested_mil_tf as mil
from tests.commands.samples import ROOT, STORED

RUN = STORED / "v3" / "two_targets" / "run"
SOURCE = STORED / "v3" / "sources" / "two_targets" / "cases.csv"

EVERY_WAY_TO_ANSWER = """
import sys
import nested_mil_tf as mil
from launch.main import main

def assert_not_imported(*libraries):
    assert not set(libraries) & set(sys.modules), set(libraries) & set(sys.modules)

run, source, folder = sys.argv[1:]
flags = [f"--run={run}", f"--source={source}", f"--out={folder}/out.csv"]
main(["predict", *flags, f"--page={folder}/page.html", f"--memory={folder}/memory"])
assert_not_imported("pandas")
assert len(mil.load(run).predict(source))

from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from nested_mil_tf.serving.server import Batcher

with EarlierPhotos() as no_photos:
    Batcher(ModelChoice(run).open(), no_photos, spot_share=0)._warm_up()

from tests.commands.team import reviewers

with reviewers(f"{folder}/memory", "Ann") as (ann,):
    assert ann.decide(ann.next(), "", "").is_success
    assert ann.client.get("/api/weeks").json()["weeks"]
assert_not_imported("tensorflow", "keras", "scipy", "sklearn", "matplotlib", "jinja2")
"""


def test_predict_load_and_serve_import_no_tensorflow_once_the_backbone_is_cached(tmp_path):
    mil.load(RUN)
    arguments = [sys.executable, "-c", EVERY_WAY_TO_ANSWER, RUN, SOURCE, tmp_path]
    subprocess.check_call(arguments, cwd=ROOT)
    assert 'id="case-0"' in (tmp_path / "page.html").read_text()
