import json
import re
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.calibration_set import ErrorCues
from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.prediction.evidence import Evidence
from nested_mil_tf.reports import metrics
from nested_mil_tf.reports.evaluate.evaluation import Mistake
from nested_mil_tf.tasks.amount import Amount
from nested_mil_tf.tasks.base import Results
from tests.nested_mil_tf.builders import describe
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set
from tests.nested_mil_tf.calibration.test_amounts import AMOUNTS, NORMAL, truth_of
from tests.nested_mil_tf.reports.builders import (
    assert_figures,
    photo,
)
from tests.nested_mil_tf.reports.read_page import drawn, table, text
from tf_records.bag import Bag
from tf_records.schema import Column

PRICES = AMOUNTS["prices"][0]


def valued(amounts, noise=0.4, later_noise=None, **flags):
    """A model and its results. Every fourth case lacks the second view."""
    task, count = Amount((), AmountScale.of(amounts)), len(amounts)
    targets, errors = truth_of(task.scale.scores(amounts)), NORMAL[::-1][:count, None]
    error_cues = ErrorCues(np.ones(count), np.zeros((count, 0)))
    calibration = calibrate(
        task,
        calibration_set(
            targets.targets + noise * errors, error_cues, targets, targets, None, amounts[:, None]
        ),
        **flags,
    )
    scores = targets.targets + (later_noise or noise) * errors
    estimates = calibration.estimates(scores, error_cues)
    decision, bags = calibration.decide(estimates)[:3], np.arange(count)
    present = np.c_[np.ones(count, bool), np.arange(count) % 4 > 0]
    schema = describe(2, 0, "amount", amount=Column("<b>price", "number"))
    results = Results(bags, *truth_of(amounts), present, estimates, *decision, bags)
    return TargetModel(schema, task, [], calibration, []), results


def test_figures_equal_scikit_learn():
    model, results = valued(PRICES, tolerance="200")
    found, (value, low, high) = metrics.all_metrics(results, model), results.given.T.astype(float)
    assert_figures(
        found,
        mean_absolute_error=sk.mean_absolute_error(PRICES, value),
        median_absolute_error=sk.median_absolute_error(PRICES, value),
        mean_relative_error=sk.mean_absolute_percentage_error(PRICES, value),
        r2=sk.r2_score(PRICES, value),
        r2_log=sk.r2_score(np.log1p(PRICES), np.log1p(value)),
        coverage=np.mean((low <= PRICES) & (high >= PRICES)),
        median_width=np.median(high - low),
        unflagged_share=np.mean(high - low <= 200),
    )
    of_median = np.abs(PRICES - np.median(PRICES)).mean()
    assert_figures(found["median_baseline"], mean_absolute_error=of_median, coverage=0.9)


def test_the_means_add_up_to_the_total_and_the_default_tolerance_is_half_a_guess():
    model, results = valued(PRICES, noise=0.8)
    found = metrics.all_metrics(results, model)
    assert found["totals"]["value_mean"] == pytest.approx(PRICES.sum(), rel=1e-4)
    assert found["totals"]["value"] != pytest.approx(PRICES.sum(), rel=0.02)
    low, high = np.quantile(PRICES, [0.05, 0.95])
    assert float(found["tolerance"]) == pytest.approx((high - low) / 2, rel=0.05)
    assert valued(PRICES, review_share=0.3)[1].review.mean() == pytest.approx(0.3, abs=0.01)


def test_a_view_and_a_column_are_worth_the_error_that_they_save(report):
    model, results = valued(AMOUNTS["temperatures"][0], noise=0)
    effects = np.stack([0 * results.estimates, 0 * results.estimates + 5], axis=1)
    hiding = metrics.view_ablation(results, model, effects)
    off = [results.estimates + by for by in (2, 3, 1)]
    inputs = metrics.input_worth(results, model, off[0], off[1], {"beds": off[2]})
    page = report(model, results, {}, hiding_each_sub_bag=hiding, inputs=inputs)
    assert table(page, "worth")[:2] == [["beds", "1.00", "+1.00"], ["view1", "5.00", "+5.00"]]
    assert [row[1] for row in table(page, "inputs")[:2]] == ["2.00", "3.00"]


@pytest.mark.parametrize("name", AMOUNTS)
@pytest.mark.parametrize("count", [1, 400])
def test_any_amounts_give_a_page_whose_dots_lie_on_the_chart(report, name, count):
    model, results = valued(np.append(AMOUNTS[name][0][1:], 1e12))
    results = Results(*(part[-count:] for part in vars(results).values()))
    json.dumps(metrics.all_metrics(results, model), allow_nan=False)
    page = report(model, results, {})
    _, dots = drawn(page, "Predicted against true", height=260)
    assert len(dots) == count and dots.min() >= 0 and dots.max() <= 1
    assert count == 1 or np.corrcoef(dots.T)[0, 1] > 0.8
    assert "<b>" not in page and not re.search(r"\b(nan|inf|None)\b(?! missing|\.)", page)


@pytest.mark.parametrize(
    ("count", "later_noise", "verdict", "better"),
    [
        (400, 0.1, "The promise was kept", True),
        (400, 2, "The promise was broken", False),
        (4, 2, "Too few cases to tell", False),
    ],
)
def test_says_what_became_of_the_promise(report, count, later_noise, verdict, better):
    page = report(*valued(PRICES[:count], later_noise=later_noise, tolerance="1000%"), {})
    assert verdict in text(page, "opening")
    assert ('id="no-better"' not in page) == better


def test_the_opening_and_the_card_give_the_measured_share_of_the_unflagged(report):
    model, results = valued(PRICES, tolerance="1000%")
    inside = (results.given[:, 1] <= PRICES) & (results.given[:, 2] >= PRICES)
    passed = np.isin(results.bags, [*np.flatnonzero(inside)[:41], *np.flatnonzero(~inside)[:7]])
    page = report(model, replace(results, review=~passed), {})
    assert "41 held the true amount: 85.4%, under the promised 90%" in text(page, "opening")
    assert re.search("85.4% held the true amount.* Too few to tell", text(page, "unflagged"))
    assert not re.search(r'class="[^"]* good"', page)


def test_a_tolerance_that_cannot_be_had_is_named_as_the_cause(report):
    model, results = valued(PRICES, tolerance="1")
    page = report(model, results, {})
    assert f"--tolerance={model.calibration.rule.wider_tolerance} can be had" in text(
        page, "target"
    )
    assert "a larger --tolerance" in text(page, "opening")


def test_a_miss_shows_effects_in_the_amounts_units(report):
    model, results = valued(np.append(PRICES[1:], 12345))
    bag = Bag("007", (12345,), (photo("view0", 0), photo("view1", 9)))
    evidence = [
        Evidence("value", "photo", f"view{index}", index, e) for index, e in enumerate((1500, -2))
    ]
    said = text(report(model, results, {}, [Mistake(399, bag, evidence)]), "mistakes")
    assert re.search("Truth ?12,345 .*view0 \\+1,500 view1 \N{MINUS SIGN}2.00", said)
