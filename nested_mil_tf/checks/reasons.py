"""Why a case needs a person."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

LOW_CONFIDENCE = "low_confidence"
UNFAMILIAR_VIEWS = "unfamiliar_views"
UNFAMILIAR_CASE = "unfamiliar_case"
REUSED_PHOTO = "reused_photo"
PHOTOS_REJECTED = "photos_rejected"
NO_ANSWER = "no_answer"
REASONS = (
    LOW_CONFIDENCE,
    UNFAMILIAR_VIEWS,
    UNFAMILIAR_CASE,
    REUSED_PHOTO,
    PHOTOS_REJECTED,
    NO_ANSWER,
)
"""In the order in which a case lists them."""
SEPARATOR = "|"


def much_was_rejected(used: Any, rejected: Any) -> Any:
    """More than a third. Takes numbers, arrays or tensors."""
    return 3 * rejected > used + rejected


def review_outputs(applies: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """`review` and `review_reason`, from a mark [bags] for each reason."""
    names = sorted(applies, key=REASONS.index)
    marks = tf.stack([applies[name] for name in names], axis=1)
    listed = tf.strings.reduce_join(tf.where(marks, [SEPARATOR + n for n in names], ""), axis=1)
    return {
        "review": tf.reduce_any(marks, axis=1),
        "review_reason": tf.strings.regex_replace(listed, r"^\|", ""),
    }
