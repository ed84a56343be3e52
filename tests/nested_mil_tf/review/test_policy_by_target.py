"""Which target each flag goes to, whatever the targets and classes are called."""

import pytest

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy, read_recalls
from nested_mil_tf.review.policy_by_target import joint_share, split_policy
from tf_records.errors import InputError
from tf_records.schema import TargetSpec

TARGETS = [
    TargetSpec("Q1", "one_label", ["0.0", "1.0", "Q1: damage:none"]),
    TargetSpec("Q1: damage", "one_label", ["light", "crack: deep", "16:9"]),
    TargetSpec("Q2: cost: net", "amount"),
]


def parts_of(**flags):
    return split_policy(ReviewPolicy(**flags), TARGETS)


@pytest.mark.parametrize(
    ("flag", "typed", "expected"),
    [
        ("target_accuracy", "Q1: damage:0.8", [None, 0.8, None]),
        ("target_accuracy", "q1: Damage: 0.8, Q1:0.7", [0.7, 0.8, None]),
        ("target_accuracy", "Q1: damage:0.8,0.9", [0.9, 0.8, None]),
        ("tolerance", "Q2: cost: net:25%", [None, None, "25%"]),
        ("tolerance", "1,500", [None, None, "1,500"]),
        ("interval_share", "Q2: cost: net:0.8", [None, None, 0.8]),
        ("review_share", "Q1: damage:0.1,Q2: cost: net:0.2", [None, 0.1, 0.2]),
    ],
)
def test_a_name_may_hold_colons(flag, typed, expected):
    assert [getattr(part, flag) for part in parts_of(**{flag: typed})] == expected


@pytest.mark.parametrize(
    ("typed", "taker", "name"),
    [
        ("Q1: damage:light:0.9", 1, "light"),
        ("Q1: damage:crack: deep:0.9", 1, "crack: deep"),
        ("crack: deep:0.9", 1, "crack: deep"),
        ("16:9:0.9", 1, "16:9"),
        ("Q1: damage:none:0.9", 0, "Q1: damage:none"),
        ("1:0.9", 0, "1.0"),
    ],
)
@pytest.mark.parametrize("form", [str, lambda typed: [typed]])
def test_a_recall_finds_its_class(typed, taker, name, form):
    parts = parts_of(target_recall=form(typed))
    assert [position for position, part in enumerate(parts) if not part.is_empty] == [taker]
    assert read_recalls(parts[taker].target_recall, TARGETS[taker].classes) == {name: 0.9}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target_accuracy": "Q1: damge:0.8"}, "names no target. They are 'Q1', 'Q1: damage'"),
        ({"target_accuracy": "Q1: damage:high"}, "not a number"),
        ({"review_share": "some,Q1:0.1"}, "not a number"),
        ({"review_share": "Q1: damage:20"}, "out of range"),
        ({"target_accuracy": "Q1:0.8,Q1:0.9"}, "two values"),
        ({"tolerance": "Q2: cost: net:1,500"}, "part of a number"),
        ({"target_accuracy": "Q1:0.8", "review_share": "Q1:0.1"}, "both say what to flag"),
    ],
)
def test_a_flag_that_leaves_a_doubt_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        parts_of(**flags)


def test_a_share_without_a_name_is_spent_by_the_targets_that_have_none_of_their_own():
    assert joint_share(ReviewPolicy(review_share="0.3,Q1: damage:0.1"), TARGETS) == (0.3, [0, 2])
    assert joint_share(ReviewPolicy(review_share="Q1:0.1"), TARGETS) is None
