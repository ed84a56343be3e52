"""TEMPORARY(policy)."""

# ruff: noqa
from typing import Any

from nested_mil_tf.calibration.policy.review_policy import ReviewPolicy
from nested_mil_tf.review.policy_by_target import split_policy


def shared_out(flags: Any, targets: Any) -> list[dict[str, Any]]:
    return [part.given() for part in split_policy(ReviewPolicy.from_flags(flags), targets)]
