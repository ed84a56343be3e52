from pathlib import Path

import pytest

from nested_mil_tf import TrainOptions
from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from tf_records import storage
from tf_records.errors import InputError


def test_flags_from_a_shell_or_from_python_make_one_policy_that_can_be_stored():
    typed = {"review_share": "0.2", "costs": Path("c.csv"), "target_recall": "a:0.9,b:0.8"}
    policy = ReviewPolicy(review_share=0.2, costs="c.csv", target_recall=["a:0.9", "b:0.8"])
    assert ReviewPolicy.from_flags(typed | {"seed": 1}) == policy
    assert TrainOptions(**typed).review_policy == policy
    for stored in (policy, ReviewPolicy(tolerance=500), ReviewPolicy()):
        loaded = storage.from_json(storage.to_json(stored), ReviewPolicy, "run.json")
        assert loaded.given() == stored.given()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target_accuracy": 0.9, "costs": "C:/costs.csv"}, "both say what to flag"),
        ({"tolerance": "5", "review_share": 0.1}, "both say what to flag"),
        ({"interval_share": "most"}, "not a number"),
        ({"target_accuracy": "95"}, "out of range"),
    ],
)
def test_a_policy_that_cannot_be_obeyed_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        ReviewPolicy(**flags)


def test_a_later_flag_replaces_its_rivals_and_leaves_the_rest():
    earlier = ReviewPolicy(costs="c.csv", review_share=0.2, target_recall=["a:0.9"])
    assert earlier.overridden_by(ReviewPolicy()) == earlier
    assert earlier.overridden_by(ReviewPolicy(target_accuracy=0.9)) == ReviewPolicy(
        target_accuracy=0.9, target_recall=["a:0.9"]
    )
    assert earlier.overridden_by(ReviewPolicy(review_share=0.5)) == ReviewPolicy(
        costs="c.csv", review_share=0.5, target_recall=["a:0.9"]
    )
