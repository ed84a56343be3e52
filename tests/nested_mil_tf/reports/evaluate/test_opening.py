"""The opening of a report: whole cases, the promise and the advice."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nested_mil_tf.reports.evaluate.evaluation import Report
from nested_mil_tf.reports.evaluate.page import opening_text, write_report
from nested_mil_tf.reports.metrics import cross_validated_metrics
from nested_mil_tf.reports.outcomes import CaseReviewFlags
from nested_mil_tf.tasks.base import Results
from tests.nested_mil_tf.builders import with_rule, with_target
from tests.nested_mil_tf.reports.builders import (
    evaluated,
    two_classes,
)
from tests.nested_mil_tf.reports.read_page import text, words

ALARM = {"alarm": "2027-01-11", "bags": 200, "right": 0.75, "promised": 0.9, "weeks": {}}


@pytest.mark.parametrize(
    ("sure", "changes", "said", "advice"),
    [
        ((200, 1), {}, "The promise was kept. .*200 were right: 99.5%", "use the model"),
        ((12, 1), {}, "Too few cases .* 92.3%, against the promised 90%", "use the model"),
        ((11, 2), {}, "Too few cases .* 84.6%, under the promised 90%", "Do not rely"),
        ((2699, 300), {}, "Too few cases .* 90.0%, just under", "Do not rely"),
        ((6, 7), {}, "The promise was broken. .* 46.2%.* more than chance", "Review every case"),
        ((0, 0), {}, "Too few cases .* no unflagged answer", "a lower --target_accuracy"),
        ((200, 1), {"seen_in_training": True}, "Too few cases .* had learnt", "has not learnt"),
        ((200, 1), {"promise_in_use": ALARM}, "was broken. By the week of 2027-01-11", "Review"),
    ],
)
def test_says_what_became_of_the_promise_and_what_to_do(
    report, records, sure, changes, said, advice
):
    page = report(*two_classes(records, sure), **changes)
    found, to_do = text(page, "opening").split("What to do next.")
    assert re.search(said, found) and advice in to_do
    is_green = bool(re.search(r'class="(notice promise|tag) good"', page))
    assert is_green == said.startswith("The promise was kept")


def test_a_broken_promise_of_recall_is_in_the_opening(report, records):
    model, results = two_classes(records, (200, 8), (0, 2))
    opening = text(report(with_rule(model, target_recall={"crack": 0.9}), results), "opening")
    assert "of recall was broken. Of 10 cases of crack, 2 were named or flagged: 20.0%" in opening
    assert "Review every case" in opening


def test_a_review_share_stands_beside_the_share_that_was_flagged(report, records):
    model, results = two_classes(records, (12, 1), (3, 4))
    budget = {"review_share": 0.2, "flagged_anyway": 0.3, "flag_above": 0.2}
    page = report(with_rule(model, **budget), results)
    opening = text(page, "opening")
    assert re.search("about 20% for review, and here it sends 35.0%.* came to 30.0%", opening)
    assert "No accuracy was promised. Of 13 unflagged answers, 12 were right" in opening


def test_the_unflagged_figures_of_folds_are_those_of_their_counts(records):
    model, first = two_classes(records, (1, 1), (8, 0))
    metrics = cross_validated_metrics([first, two_classes(records, (18, 0), (2, 0))[1]], model)
    assert metrics["unflagged_share"] == pytest.approx(20 / 30)
    assert metrics["unflagged_accuracy"] == pytest.approx(19 / 20)


@pytest.mark.parametrize("seed", range(4))
def test_only_whole_cases_go_without_a_person(records, tmp_path, seed):
    """A target flags a case even where its own truth is blank."""
    random, names = np.random.default_rng(seed), ["part", "<b>damage"]
    flagged = random.random((96, 2)) < [0.2, 0.7]
    is_known = random.random((96, 2)) < [1, 0.6]
    flags = {
        bag: CaseReviewFlags(frozenset(np.array(names)[row].tolist()))
        for bag, row in enumerate(flagged)
    }
    model, results = two_classes(records, (80, 16), (0, 0))
    parts = []
    for index, name in enumerate(names):
        every = vars(replace(results, review=flagged[:, index])).values()
        known = Results(*(array[is_known[:, index]] for array in every))
        named = replace(model, schema=with_target(model.schema, name=name))
        parts.append(evaluated(records, named, known, flags))
    whole = Report(parts, flags)
    write_report(str(tmp_path / "report.html"), "run", whole)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")

    passed = ~flagged.any(axis=1)
    assert whole.metrics["unflagged_bags"] == passed.sum()
    assert whole.metrics["unflagged_right_in_all"] == pytest.approx(
        passed[:80].sum() / passed.sum()
    )
    assert whole.metrics["flagged_by"]["<b>damage"] == {
        "bags": flagged[:, 1].sum(),
        "alone": (flagged[:, 1] & ~flagged[:, 0]).sum(),
    }
    for said in (words(page), opening_text(whole)):
        claims = re.findall(r"(\d+) of 96 cases without a person", said)
        assert claims == [str(passed.sum())]
        assert len(re.findall("(without|no) (a )?(person|review)|through[.]", said)) == 1
        assert "<b>damage causes the most reviews" in said
        assert said.count("What to do next") == 1
    assert "<b>" not in page
