"""Which target each aim goes to, whatever the targets and classes are called."""

import pytest

from nested_mil_tf.calibration.review_rule import recall_targets
from nested_mil_tf.inference.policy_flags import joint_share, shared_out
from nested_mil_tf.options import AIMS, aims_among
from tf_records.bag import TargetSpec
from tf_records.errors import InputError

TARGETS = [
    TargetSpec("Q1", "one_label", ["0.0", "1.0", "Q1: damage:none"]),
    TargetSpec("Q1: damage", "one_label", ["light", "crack: deep", "16:9"]),
    TargetSpec("Q2: cost: net", "amount"),
]


def aims_of(**flags):
    return shared_out(aims_among(dict.fromkeys(AIMS) | flags), TARGETS)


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
    assert [aims.get(flag) for aims in aims_of(**{flag: typed})] == expected


@pytest.mark.parametrize(
    ("typed", "at", "name"),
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
def test_a_recall_finds_its_class(typed, at, name, form):
    aims = aims_of(target_recall=form(typed))
    assert [bool(its_aims) for its_aims in aims] == [position == at for position in range(3)]
    assert recall_targets(aims[at]["target_recall"], TARGETS[at].classes) == {name: 0.9}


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
def test_an_aim_that_leaves_a_doubt_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        aims_of(**flags)


def test_a_share_without_a_name_is_spent_by_the_targets_that_have_none_of_their_own():
    assert joint_share({"review_share": "0.3,Q1: damage:0.1"}, TARGETS) == (0.3, [0, 2])
    assert joint_share({"review_share": "Q1:0.1"}, TARGETS) == (None, [])
