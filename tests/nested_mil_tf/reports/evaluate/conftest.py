import pytest

from nested_mil_tf.reports.evaluate.evaluation import Report
from nested_mil_tf.reports.evaluate.page import write_report
from nested_mil_tf.reports.outcomes import CaseReviewFlags
from tests.nested_mil_tf.reports.builders import (
    evaluated,
    photo,
)
from tests.tf_records.builders import source_of
from tf_records.bag import Bag
from tf_records.writing.writer import write_records


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    bags = [
        Bag(f"bag{index}", ((label,),), (photo("front", grey),), split=split)
        for index, (label, grey, split) in enumerate(
            [("dent", 0, "train"), ("crack", 90, "train"), ("dent", 0, "test")]
        )
    ]
    folder = tmp_path_factory.mktemp("report") / "records"
    return write_records(source_of(bags, name="claims.csv"), str(folder), 64, 0)


@pytest.fixture
def report(records, tmp_path):
    def write(model, results, training=None, mistakes=(), **changes):
        flags = {
            bag: CaseReviewFlags(frozenset([""] if is_flagged else []))
            for bag, is_flagged in zip(results.bags, results.review, strict=True)
        }
        part = evaluated(records, model, results, flags, training, mistakes, **changes)
        write_report(str(tmp_path / "report.html"), "run", Report([part], flags))
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write
