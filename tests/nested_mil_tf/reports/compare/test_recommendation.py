import numpy as np
import pytest

from nested_mil_tf.reports.compare.paired import paired_interval
from nested_mil_tf.reports.compare.recommendation import KEEP_OLD, REVIEW_ALL, USE_NEW, recommend


def figures(verdict="too close to tell", passing=(50, 50), promises=("kept", "kept"), **changes):
    """Returns the figures of 100 cases. `passing` counts each model's unflagged ones."""
    old, new = (np.arange(100) >= count for count in passing)
    promised = changes.get("promised", (0.9, 0.9))
    return {
        "verdict": verdict,
        "measure": "accuracy",
        "old_review_share": old.mean(),
        "new_review_share": new.mean(),
        "review_change_interval": paired_interval(new.astype(float) - old, range(100)),
        **{
            f"{side}_promise": {"verdict": outcome, "promised": share, "alarm": None, "recall": {}}
            for side, outcome, share in zip(("old", "new"), promises, promised, strict=True)
        },
    }


@pytest.mark.parametrize(
    ("target", "newly_learnt", "action", "reason"),
    [
        (figures("better"), 0, USE_NEW, "is better in accuracy"),
        (figures("worse", (50, 90)), 9, KEEP_OLD, "is worse in accuracy"),
        (figures("better", (52, 0)), 9, KEEP_OLD, "sends more cases for review"),
        (figures(passing=(2, 0)), 9, KEEP_OLD, "sends more cases for review"),
        (figures(passing=(50, 80)), 0, USE_NEW, "sends fewer cases for review"),
        (figures(passing=(50, 80), promised=(0.9, 0.7)), 0, KEEP_OLD, "Neither model"),
        (figures("better", (50, 90), ("kept", "broken")), 9, KEEP_OLD, "new model broke"),
        (figures(passing=(90, 40), promises=("broken", "kept")), 0, USE_NEW, "old model broke"),
        (figures(promises=("broken", "broken")), 9, REVIEW_ALL, "old model broke"),
        (figures(passing=(50, 49)), 9, USE_NEW, "Neither model"),
        (figures(), 0, KEEP_OLD, "Neither model"),
    ],
)
def test_one_target(target, newly_learnt, action, reason):
    advice = recommend(target, {"": target}, newly_learnt)
    assert advice.action == action
    assert reason in advice.reasons[0]


def test_a_fall_in_one_target_counts_while_another_flags_every_case():
    targets = {"category": figures(passing=(52, 0)), "price": figures(passing=(0, 0))}
    advice = recommend(figures(passing=(0, 0)), targets, newly_learnt=9)
    assert advice.action == KEEP_OLD
    assert advice.reasons == [
        "The new model flags 100% of its answers for category, and the old 48.0%."
    ]


def test_fewer_reviews_of_whole_cases_outweigh_more_flags_in_one_target():
    targets = {"category": figures(passing=(90, 70)), "price": figures(passing=(10, 80))}
    assert recommend(figures(passing=(10, 60)), targets, newly_learnt=0).action == USE_NEW


def test_fewer_reviews_are_said_even_where_they_do_not_count():
    target = figures(passing=(50, 80), promised=(0.9, 0.7))
    assert (
        "fewer cases for review, but promises less" in recommend(target, {"": target}, 0).reasons[2]
    )


@pytest.mark.parametrize(("side", "action"), [("old", KEEP_OLD), ("new", USE_NEW)])
def test_a_target_that_only_one_model_answers_speaks_for_it(side, action):
    cases = figures(passing=(50, 90 if side == "old" else 50)) | {f"{side}_only_targets": ["price"]}
    advice = recommend(cases, {"category": figures()}, newly_learnt=0)
    assert (advice.action, advice.reasons[0]) == (action, f"Only the {side} model answers price.")
