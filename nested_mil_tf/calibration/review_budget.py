"""`--review_share`: what is left of it for doubts, once other reasons have taken their part."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class ReviewBudget:
    """What a calibration keeps of `--review_share`. All is None if no share was asked for."""

    review_share: float | None = None
    """A share of all cases, whatever they are flagged for."""
    target_share: float | None = None
    """If several targets spend that share together: what this one flags, other reasons included."""
    flagged_anyway: float | None = None
    """The share of held-out cases that are flagged before any of the share is spent on doubts."""


def share_to_flag(flags: Mapping[str, Any]) -> float | None:
    """Returns the share of cases that one target is to flag, if the flags ask for one."""
    return flags.get("target_share", flags.get("review_share"))


def budget_fields(flags: Mapping[str, Any], flagged_anyway: np.ndarray) -> dict[str, Any]:
    """Returns the fields of a `ReviewBudget`, from each case's chance of a flag in any event."""
    is_known = "review_share" in flags and len(flagged_anyway) > 0
    return {
        "review_share": flags.get("review_share"),
        "target_share": flags.get("target_share"),
        "flagged_anyway": float(flagged_anyway.mean()) if is_known else None,
    }


def priority_threshold(priorities: np.ndarray, flagged_anyway: np.ndarray, share: float) -> float:
    """Returns the priority above which to flag, so that at most `share` of the cases are flagged.

    `flagged_anyway` is each case's chance of a flag in any event. If those flags alone pass the
    share, none of these cases lies above the threshold.
    """
    order = np.argsort(-priorities, kind="stable")
    totals = flagged_anyway.sum() + np.cumsum(1 - flagged_anyway[order])
    affordable = int((totals <= share * len(order) + _ROUNDING).sum())
    return float(priorities[order[min(affordable, len(order) - 1)]])
