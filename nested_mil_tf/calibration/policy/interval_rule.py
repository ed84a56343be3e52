"""The fitted review policy for amounts, as a model stores it. `interval_fitting.py` makes one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from nested_mil_tf.calibration.amount_scale import AmountScale
from nested_mil_tf.calibration.base import Decision, ReviewRule
from nested_mil_tf.calibration.policy.review_policy import Tolerance
from nested_mil_tf.calibration.statistics import fewest_cases_to_prove
from nested_mil_tf.layers.arrays import Array, namespace_of
from tf_records.tables.parse_values import canonical_number

_LEAST_TOLERANCE = 1e-12


@dataclass(frozen=True, kw_only=True)
class IntervalRule(ReviewRule):
    """Flags an amount whose interval is wider than a tolerance."""

    interval_share: float
    """The share of the unflagged cases, and of all, that should lie inside their interval."""
    is_proven: bool
    """Whether the held-out cases could prove that share. Otherwise every case is flagged."""
    tolerance: str | None = None
    """The widest interval that passes, as `--tolerance` would give it."""
    scale_tolerance: float = 0.0
    """The widest interval that passes, measured on the amount's scale, if `tolerance` is None.
    Only models that were converted from an earlier format have it."""
    tolerance_from: Literal["tolerance", "review_share", ""] = "tolerance"
    """The option that set the tolerance, or "" for the default."""
    review_above: float | None = None
    """A case whose interval reaches above this amount needs a person."""

    passing_share: float | None = None
    """The share of the held-out cases that pass without review."""
    is_too_strict: bool = False
    """Whether there were enough held-out cases for a promise, but too few of them would pass."""
    wider_tolerance: str | None = None
    """A tolerance under which the promise could then be made, if one was found."""
    has_equal_widths: bool = False
    """Whether all whole cases get equally wide intervals, so that no tolerance can part them."""

    def with_default_tolerance(self, baseline_width: float) -> Self:
        """Returns a copy that passes intervals up to half the `baseline_width`.

        That is the width of the interval that the training amounts give, without any model.
        """
        return replace(self, tolerance=tolerance_text(baseline_width / 2), tolerance_from="")

    @np.errstate(over="ignore", invalid="ignore")  # The widest intervals overflow float32.
    def decide(self, estimates: Array, scale: AmountScale) -> Decision:
        """Flags the estimates [cases, 3] that are too wide, and ranks them by how much.

        The confidence is a half where an interval is just as wide as is allowed.
        """
        xp = namespace_of(estimates)
        value, low, high = xp.unstack(estimates, axis=1)
        if self.tolerance is None:
            width = scale.scores(high) - scale.scores(low)
            allowed = self.scale_tolerance
        else:
            size, is_share = Tolerance.read(self.tolerance)
            width = high - low
            allowed = size * xp.abs(value) if is_share else size
        confidence = 1 - xp.divide_no_nan(width, width + allowed)
        unsure = (width > allowed) | (not self.is_proven)
        return Decision(estimates, confidence, unsure, priority=1 - confidence)

    @property
    def flags_everything(self) -> bool:
        return not self.is_proven

    def is_too_large(self, estimates: Array) -> Array:
        if self.review_above is None:
            return super().is_too_large(estimates)
        return estimates[:, 2] > self.review_above

    @property
    def promised(self) -> float:
        return self.interval_share

    def summary(self) -> Iterator[str]:
        """Yields the tolerance, and how many intervals meet it, if a promise was made."""
        if not self.is_proven or self.passing_share is None:
            return
        why = "" if self.tolerance_from else ", which is half the width that a guess needs"
        passing = "are narrow enough"
        if self.review_above is not None:
            why += f", or if it reaches above {canonical_number(self.review_above)}"
            passing = "pass"
        yield (
            f"An answer is flagged if its interval is wider than {self.tolerance}{why}. "
            f"{self.passing_share:.0%} of the held-out intervals {passing}, and at least "
            f"{100 * self.interval_share:g}% of such intervals should hold the truth. --tolerance "
            "or --review_share sets another width."
        )

    def caveat(self, held_out_cases: int) -> str | None:
        """Returns a warning if every case will be flagged, or fewer than a share asks for."""
        cases = f"The {held_out_cases} held-out cases"
        if not self.is_proven:
            return (
                f"{cases} can't show that {100 * self.interval_share:g}% of the unflagged "
                f"intervals hold the truth, so all will be flagged for review. {self.way_out}"
            )
        if self.review_share and self.has_equal_widths:
            return (
                f"{cases} can't tell which answers are the less sure, so most intervals are "
                "equally wide, and fewer cases may be flagged than --review_share asks. Add cases."
            )
        return None

    @property
    def way_out(self) -> str:
        """Says why the promise could not be made, and what to do."""
        fewest = fewest_cases_to_prove(self.interval_share)
        needs = f"The promise takes at least {fewest} held-out cases"
        if not self.is_too_strict:
            return (
                f"{needs} that share no group. Until then, intervals are at least as wide as the "
                "training amounts' own spread. Add cases, or lower --interval_share."
            )
        if self.tolerance_from == "review_share":
            return f"{needs} that are not flagged. Lower --review_share, or add cases."
        needs += f" whose interval is no wider than {self.tolerance}"
        needs += "." if self.review_above is None else ", and stays within --review_above."
        if self.wider_tolerance is None:
            return f"{needs} Add cases, raise --tolerance, or lower --interval_share."
        return (
            f"{needs} --tolerance={self.wider_tolerance} can be had; predict, evaluate and export "
            "take it without training again."
        )


def tolerance_text(width: float, digits: int = 2) -> str:
    """Writes a width as `--tolerance` takes it: above zero, to so many significant digits."""
    return canonical_number(float(f"{max(width, _LEAST_TOLERANCE):.{digits}g}"))
