from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.calibration_set import ErrorCues, Truth
from nested_mil_tf.calibration.conformal import error_bound
from nested_mil_tf.calibration.policy.review_policy import Tolerance
from nested_mil_tf.calibration.statistics import fewest_cases_to_prove
from nested_mil_tf.tasks.amount import Amount
from tests.nested_mil_tf.calibration.builders import calibrate, calibration_set
from tf_records.errors import InputError

NORMAL = np.random.default_rng(0).normal(size=400)
AMOUNTS = {
    "prices": (np.exp(5 + NORMAL), True),
    "tiny": (np.exp(NORMAL) * 1e-9, True),
    "mostly zero": (np.exp(5 + 1.5 * NORMAL) * (np.arange(400) % 3 == 0), True),
    "debts": (-np.exp(5 + NORMAL), True),
    "profits": (100 * np.sinh(2 * NORMAL), True),
    "temperatures": (5 + 10 * NORMAL, False),
    "years": (np.round(1990 + 10 * NORMAL), False),
    "even": (np.linspace(0, 1, 400), False),
}
PLAIN = Amount((), AmountScale(lowest=-50, highest=50))


def truth_of(targets):
    return Truth(targets[:, None], np.ones((len(targets), 1)))


def simulated(random, count, unevenness=0.0, cues=1):
    """Returns scores, cues and the truth. The noise grows with the first cue and the factor."""
    scores = random.normal(size=count)
    error_cues = ErrorCues(random.choice([1.0, 2.0], count), random.uniform(-1, 1, (count, cues)))
    noise = (
        random.normal(size=count) * error_cues.factor * np.exp(unevenness * error_cues.cues[:, 0])
    )
    return scores[:, None], error_cues, truth_of(scores + 0.3 * noise)


def calibrated(held_out, task=PLAIN, **flags):
    return calibrate(task, calibration_set(*held_out, truth_of(NORMAL)), **flags)


@pytest.mark.parametrize("name", AMOUNTS)
def test_the_scale_suits_the_amounts_and_ignores_a_wild_one(name):
    amounts, skewed = AMOUNTS[name]
    wild = np.append(amounts, 1e9 * amounts[np.abs(amounts).argmax()])
    for scale in (AmountScale.of(amounts), AmountScale.of(wild)):
        scores = scale.scores(amounts)
        assert bool(scale.knee) == skewed
        assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.1)
        np.testing.assert_allclose(scale.amounts(scores), amounts, atol=1e-9 * amounts.std())
        assert -7 < scale.lowest < scores.min() and scores.max() < scale.highest < 7


@pytest.mark.parametrize("amounts", [[], [5], [0, 0], [0, 1], [0] * 200 + [7]])
def test_degenerate_amounts_get_a_usable_scale(amounts):
    scale = AmountScale.of(np.array(amounts, float))
    assert scale.spread > 0 and np.isfinite(scale.scores(np.array([*amounts, 1.0]))).all()


@pytest.mark.parametrize("name", ["prices", "mostly zero", "debts", "temperatures"])
def test_no_score_gives_an_absurd_value(name):
    amounts = AMOUNTS[name][0]
    task = Amount((), AmountScale.of(amounts))
    calibration = calibrated(simulated(np.random.default_rng(0), 60), task)
    scores = np.array([[np.nan], [np.inf], [-np.inf], [1e30], [-1e30], [0]], np.float32)
    estimates = calibration.estimates(scores, ErrorCues(np.ones(6), np.zeros((6, 1))))
    value, low, high = estimates.T
    assert np.isfinite(estimates).all() and (low <= value).all() and (value <= high).all()
    assert np.abs(value).max() < 10 * np.abs(amounts).max()
    assert (estimates * task.scale.sign >= 0).all()
    assert calibration.decide(estimates).unsure[0]


def test_nothing_stored_tells_the_largest_or_the_smallest_amount():
    amounts = 100 + 10 * NORMAL[:21]
    task = Amount((), AmountScale.of(amounts))
    trained_on = truth_of(task.scale.scores(amounts))
    calibration = calibrate(
        task, calibration_set(*simulated(np.random.default_rng(0), 4), trained_on)
    )
    limits = task.scale.lowest, task.scale.highest, calibration.half_width
    assert not (np.array([*limits, *calibration.usual_scores]) % 0.25).any()


def test_the_loss_is_half_a_square_nearby_and_convex_and_linear_far_off():
    errors = np.linspace(-100, 100, 2001)[:, None]
    losses = PLAIN.losses(errors, 0 * errors, 1)[:, 0]
    np.testing.assert_allclose(losses, 1.5**2 * (np.hypot(1, errors[:, 0] / 1.5) - 1), atol=1e-9)


@pytest.mark.parametrize(
    ("count", "unevenness", "cues", "share"),
    [(22, 0, 1, 0.9), (59, 0, 30, 0.9), (199, 1, 2, 0.9), (99, 1, 2, 0.5)],
)
def test_intervals_seldom_hold_less_than_their_share(count, unevenness, cues, share):
    random, held = np.random.default_rng(0), []
    for _ in range(40):
        calibration = calibrated(simulated(random, count, unevenness, cues), interval_share=share)
        scores, error_cues, truth = simulated(random, 2000, unevenness, cues)
        held.append(PLAIN.is_right(calibration.estimates(scores, error_cues), truth).mean())
    assert np.sum(np.array(held) < share) <= stats.binom.ppf(0.95, 40, 0.1)
    assert np.mean(held) < share + 0.1


@pytest.mark.parametrize("flags", [{"tolerance": "25%"}, {"tolerance": "5"}, {"review_share": 0.5}])
def test_the_promise_is_of_the_unflagged_cases_even_if_they_are_the_worse_ones(flags):
    """Half the cases get needlessly wide intervals, which would hide the misses of the rest."""

    def drawn(count):
        factors, scores = random.choice([1.0, 8.0], count), random.uniform(20, 22, count)
        cues = ErrorCues(factors, np.zeros((count, 0)))
        return scores[:, None], cues, truth_of(scores + random.normal(size=count))

    random, held = np.random.default_rng(0), []
    for _ in range(10):
        calibration, (scores, cues, truth) = calibrated(drawn(400), **flags), drawn(4000)
        estimates = calibration.estimates(scores, cues)
        passes = ~calibration.decide(estimates).unsure
        assert 0.35 < passes.mean() < 0.6
        held.append(PLAIN.is_right(estimates, truth)[passes].mean())
    assert np.sort(held)[2] >= 0.9


def test_cases_that_are_flagged_anyway_are_no_evidence_for_the_rest():
    errors = np.where(np.arange(200) < 100, 0.0, 1.0) * np.linspace(1, 2, 200) * NORMAL[:200]
    cases = calibration_set(np.zeros((200, 1)), None, truth_of(errors), truth_of(NORMAL))
    cases = replace(cases, other_reasons=1.0 * (errors == 0))
    half_width = calibrate(PLAIN, cases, tolerance="100").half_width
    assert half_width == pytest.approx(np.sort(np.abs(errors[100:]))[94])


def test_an_amount_beyond_the_scale_counts_as_a_miss():
    recorded = np.where(np.arange(100) < 20, 9.0, NORMAL[:100] / 10)[:, None]
    task, learnt = Amount((), AmountScale()), truth_of(recorded[:, 0].clip(max=3))
    cases = calibration_set(np.zeros((100, 1)), None, learnt, learnt, recorded=recorded)
    assert calibrate(task, cases).half_width == pytest.approx(9)


@pytest.mark.parametrize(("boldness", "slope"), [(0.25, 4), (1, 1), (2, 0.5)])
def test_timid_or_bold_scores_are_corrected(boldness, slope):
    scores, error_cues, truth = simulated(np.random.default_rng(0), 200)
    assert calibrated((boldness * scores, error_cues, truth)).correction.slope == pytest.approx(
        slope, rel=0.1
    )


@pytest.mark.parametrize(("count", "share"), [(22, 0.9), (100, 0.9), (45, 0.95), (300, 0.5)])
def test_the_bound_is_the_binomial_one_and_copies_are_no_further_evidence(count, share):
    errors, groups = np.arange(1.0, count + 1), np.arange(count)
    rank = next(k for k in range(1, count + 1) if stats.binom.sf(k - 1, count, share) <= 0.1)
    assert error_bound(errors, groups, share) == rank
    assert error_bound(errors.repeat(4), groups.repeat(4), share) == rank
    fewest = fewest_cases_to_prove(share)
    assert error_bound(errors[:fewest], groups[:fewest], share) == fewest
    assert error_bound(errors[1:fewest], groups[1:fewest], share) is None


@pytest.mark.parametrize(("unevenness", "least", "most"), [(0, 0.8, 1.25), (1, 3, 7)])
def test_intervals_are_wider_only_where_errors_are_larger(unevenness, least, most):
    calibration = calibrated(simulated(np.random.default_rng(0), 600, unevenness))
    error_cues = ErrorCues(np.array([1, 1, 3]), np.array([[-0.9], [0.9], [0.9]]))
    _, low, high = calibration.estimates(np.zeros((3, 1)), error_cues).T
    sure, unsure, lacking = high - low
    assert least < unsure / sure < most and lacking == pytest.approx(3 * unsure)


@pytest.mark.parametrize("count", [0, 1, 21])
def test_too_few_held_out_cases_give_wide_flagged_intervals(count):
    calibration = calibrated(simulated(np.random.default_rng(0), count), tolerance="1000")
    estimates = calibration.estimates(np.zeros((1, 1)), ErrorCues(np.ones(1), np.zeros((1, 1))))
    assert estimates[0, 2] > 1.5 and calibration.decide(estimates).unsure[0]
    assert "at least 22 held-out cases that share no group" in calibration.rule.caveat(count)


def test_a_tolerance_that_too_few_cases_meet_flags_all_and_offers_one_that_works():
    cases = simulated(np.random.default_rng(0), 300, unevenness=1)
    strict = calibrated(cases, tolerance="0.45")
    estimates = strict.estimates(*cases[:2])
    assert 0 < np.sum(estimates[:, 2] - estimates[:, 1] < 0.45) < 22
    assert strict.decide(estimates).unsure.all()
    assert f"--tolerance={strict.rule.wider_tolerance} can be had" in strict.rule.caveat(300)
    assert calibrated(cases, tolerance=strict.rule.wider_tolerance).rule.passing_share > 0.1
    assert "Lower --review_share" in calibrated(cases, review_share=0.95).rule.caveat(300)


def test_a_share_that_equal_intervals_cannot_obey_is_said():
    cases = calibration_set(
        NORMAL[:30, None], None, truth_of(NORMAL[:30] + NORMAL[30:60]), truth_of(NORMAL)
    )
    assert "equally wide" in calibrate(PLAIN, cases, review_share=0.2).rule.caveat(30)


@pytest.mark.parametrize(
    ("flags", "flagged"),
    [
        ({}, [False, True, True]),
        ({"tolerance": "1.5"}, [False, True, True]),
        ({"tolerance": "25%"}, [True, False, False]),
    ],
)
def test_the_tolerance_decides_what_is_flagged(flags, flagged):
    scores = 20 + NORMAL[:30]
    cases = scores[:, None], None, truth_of(scores + NORMAL[30:60] / 10)
    calibration = calibrated(cases, **flags)
    decision = calibration.decide(np.array([[1, 0.5, 1.5], [-10, -11, -9], [30, 28, 32]]))
    assert decision.unsure.tolist() == flagged
    assert (decision.confidence < 0.5).tolist() == flagged


def test_tolerances_as_typed():
    assert [Tolerance.read(typed) for typed in (500, "£1,500", "2,5", " 25 %")] == [
        *((500, False), (1500, False), (2.5, False), (0.25, True))
    ]
    for typed in ("wide", "0", "-5%", "", "nan"):
        with pytest.raises(InputError, match="not a width above zero"):
            Tolerance.read(typed)
