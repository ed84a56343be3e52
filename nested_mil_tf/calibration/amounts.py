"""From a score to a value and its interval, and whether that interval is too wide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nested_mil_tf.calibration.conformal import (
    MOST_STRETCH,
    LeftOut,
    error_bound,
    fit_line,
    least_bags,
    left_out_intervals,
    widened_for_unflagged,
)
from nested_mil_tf.calibration.review_budget import (
    ReviewBudget,
    budget_fields,
    priority_threshold,
    share_to_flag,
)
from nested_mil_tf.calibration.shares import mean_or_none
from nested_mil_tf.calibration.tolerance import Tolerance
from nested_mil_tf.lazy_imports import tf
from nested_mil_tf.storage import FEWEST_CASES
from nested_mil_tf.tasks.amount_scale import Scale, coarse
from nested_mil_tf.tasks.base import Decision, ErrorCues, HeldOut
from tf_records.tables.conventions import LARGEST, canonical_number

DEFAULT_SHARE = 0.9
_ROUNDING = 1e-5
# Of the scale's spread: rounding must not put an exact answer outside its interval.
_LEAST_HALF_WIDTH = 1e-4
# In place of a tolerance that can't be had, those that about so many of the cases meet are tried.
_SHARES_TO_OFFER = (0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True)
class AmountCalibration(ReviewBudget):
    """Its estimates are [bags, 3]: the value, and the low and high ends, in the amount's units."""

    scale: Mapping[str, Any]
    slope: float
    """The value's score is the network's times this, plus `offset`."""
    offset: float
    share: float
    """The share of the unflagged cases, and of all, that should lie inside their interval."""
    is_proven: bool
    """The held-out bags could show that share. Otherwise every case is flagged."""
    half_width: float
    """Of a usual case's interval, on the scale."""
    stretch: Mapping[str, Any]
    """The fields of a `Stretch`, whose first cue is the score."""
    usual_scores: Sequence[float]
    """The ends of the range that holds `share` of the training amounts."""
    tolerance: str | None = None
    """Before version 3 there might be none."""
    tolerance_from: str = "tolerance"
    """The flag that set it, or "" if it is half the width of a guess."""
    mean_shift: float | None = None
    """The expected amount is the value plus this many widths of its interval."""
    passing_share: float | None = None
    """Of the held-out cases."""
    is_too_strict: bool = False
    """There were enough held-out cases for a promise, but too few of them would be unflagged."""
    wider_tolerance: str | None = None
    """One under which the promise could then be made."""

    @classmethod
    def fitted(
        cls,
        scale: Mapping[str, Any],
        held_out: HeldOut,
        flags: Mapping[str, Any],
        line: tuple[float, float] | None = None,
    ) -> Self:
        """Fits the values and the intervals, and says what to flag. A given `line` is kept."""
        share, limits = flags.get("interval_share", DEFAULT_SHARE), Scale(**scale)
        scores = np.nan_to_num(held_out.scores[:, 0].astype(np.float64))
        scores = scores.clip(limits.lowest, limits.highest)
        line = line or fit_line(scores, held_out.truth.targets[:, 0].astype(np.float64), limits)
        stretch, cases = left_out_intervals(held_out, scores, line, limits)
        trained_on, evidence = held_out.trained_on.targets[:, 0], held_out.evidence()
        half_width = error_bound(cases.errors, cases.groups, share)
        has_enough_cases = half_width is not None
        if half_width is None:
            half_width = _unproven_half_width(cases.errors, trained_on, share)
        calibration = cls(
            scale=scale,
            slope=line[0],
            offset=line[1],
            share=share,
            is_proven=has_enough_cases,
            half_width=max(half_width, _LEAST_HALF_WIDTH),
            stretch={name: np.asarray(part).tolist() for name, part in stretch._asdict().items()},
            usual_scores=_usual_range(trained_on, share),
            **budget_fields(flags, evidence.flagged_anyway),
        )
        calibration, to_flag = calibration._with_tolerance(flags), share_to_flag(flags)
        if has_enough_cases:
            calibration = calibration._promising_the_unflagged(cases, evidence, to_flag)
        return calibration._measured_on(evidence, to_flag)

    def _with_tolerance(self, flags: Mapping[str, Any]) -> Self:
        if flags.get("tolerance") is not None:
            return replace(self, tolerance=str(flags["tolerance"]), tolerance_from="tolerance")
        _, low, high = self.prior
        return replace(self, tolerance=_plain((high - low) / 2, 2), tolerance_from="")

    def _promising_the_unflagged(
        self, cases: LeftOut, evidence: HeldOut, to_flag: float | None
    ) -> Self:
        """Widens the intervals for the unflagged cases' sake, or else flags every case."""
        half_width = self._half_width_for_unflagged(cases, evidence, to_flag)
        if half_width is not None:
            return replace(self, half_width=half_width)
        unproven = replace(self, is_proven=False, is_too_strict=True)
        if to_flag is not None:
            return unproven
        _, low, high = self._left_out_estimates(cases, self.half_width).T
        for width in np.quantile(high - low, _SHARES_TO_OFFER):
            wider = replace(self, tolerance=_plain(width, 2))
            if wider._half_width_for_unflagged(cases, evidence, None) is not None:
                return replace(unproven, wider_tolerance=wider.tolerance)
        return unproven

    def _half_width_for_unflagged(
        self, cases: LeftOut, evidence: HeldOut, to_flag: float | None
    ) -> float | None:
        flagged_anyway = evidence.flagged_anyway

        def unflagged_at(half_width: float) -> np.ndarray:
            estimates = self._left_out_estimates(cases, half_width)
            if to_flag is None:
                is_narrow = ~self.decide(estimates).unsure.numpy()
            else:
                widths = estimates[:, 2] - estimates[:, 1]
                is_narrow = widths <= _widest_to_pass(widths, flagged_anyway, to_flag)
            return is_narrow & (flagged_anyway < 1)

        return widened_for_unflagged(cases, self.half_width, self.share, unflagged_at)

    def _left_out_estimates(self, cases: LeftOut, half_width: float) -> np.ndarray:
        scale = Scale(**self.scale)
        half_widths = np.minimum(half_width * cases.stretches, scale.highest - scale.lowest)
        centres = cases.centres.clip(scale.lowest, scale.highest)
        return scale.amounts(centres[:, None] + np.outer(half_widths, [0, -1, 1]))

    def _measured_on(self, evidence: HeldOut, to_flag: float | None) -> Self:
        """Adds what follows from the final widths: a share's tolerance, the means, what passes."""
        estimates = self.estimates(evidence.scores, evidence.error_cues).numpy().astype(np.float64)
        widths, measured, to_count = estimates[:, 2] - estimates[:, 1], self, estimates
        if to_flag is not None and len(widths):
            cases = evidence.as_served()
            to_count = self.estimates(cases.scores, cases.error_cues).numpy().astype(np.float64)
            widest = _widest_to_pass(to_count[:, 2] - to_count[:, 1], cases.flagged_anyway, to_flag)
            measured = replace(self, tolerance=_plain(widest, 7), tolerance_from="review_share")
        shortfall = (evidence.recorded[:, 0] - estimates[:, 0]).sum()
        shift = float(shortfall / widths.sum()) if widths.sum() else 0.0
        return replace(
            measured,
            mean_shift=shift if np.isfinite(shift) else None,
            passing_share=mean_or_none(~measured.decide(to_count).unsure.numpy()),
        )

    def means(self, estimates: tf.Tensor) -> tf.Tensor:
        value, low, high = tf.unstack(estimates, 3, axis=1)
        return value + self.mean_shift * (high - low)

    @property
    def promised(self) -> float:
        return self.share

    def summary(self) -> Iterator[str]:
        if not self.is_proven or self.passing_share is None:
            return
        why = "" if self.tolerance_from else ", which is half the width that a guess needs"
        yield (
            f"An answer is flagged if its interval is wider than {self.tolerance}{why}. "
            f"{self.passing_share:.0%} of the held-out intervals are narrow enough, and at least "
            f"{100 * self.share:g}% of such intervals should hold the truth. --tolerance or "
            "--review_share sets another width."
        )

    @property
    def prior(self) -> Sequence[float]:
        scale = Scale(**self.scale)
        return [scale.median, *scale.amounts(np.array(self.usual_scores)).tolist()]

    def estimates(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        scale, scores = Scale(**self.scale), _floats(scores)
        score = scores[:, 0]
        half_width = (
            self.half_width * _floats(error_cues.factor) * self._stretch(scores, error_cues)
        )
        # A network that overflowed knows nothing: the centre, and the widest interval.
        widest = float(scale.highest - scale.lowest)
        is_known = tf.math.is_finite(score) & tf.math.is_finite(half_width)
        half_width = tf.where(is_known, tf.minimum(half_width, widest), widest)
        score = tf.where(is_known, score, tf.zeros_like(score))
        score = tf.clip_by_value(score, scale.lowest, scale.highest) * self.slope + self.offset
        score = tf.clip_by_value(score, scale.lowest, scale.highest)
        ends = tf.stack([score, score - half_width, score + half_width], axis=1)
        return tf.clip_by_value(scale.amounts(ends, tf.math), -LARGEST, LARGEST)

    def _stretch(self, scores: tf.Tensor, error_cues: ErrorCues) -> tf.Tensor:
        lows, highs, weights = (np.array(self.stretch[n]) for n in ("lows", "highs", "weights"))
        cues = tf.clip_by_value(tf.concat([scores, _floats(error_cues.cues)], axis=1), lows, highs)
        linear = tf.reduce_sum(cues * weights, axis=1) + self.stretch["offset"]
        return tf.exp(tf.clip_by_value(linear, -MOST_STRETCH, MOST_STRETCH))

    def decide(self, estimates: tf.Tensor) -> Decision:
        """The confidence is a half where an interval is just as wide as is allowed."""
        width, allowed = self._width_and_allowed(*tf.unstack(_floats(estimates), 3, axis=1))
        confidence = 1 - tf.math.divide_no_nan(width, width + allowed)
        unsure = (width > allowed) | (not self.is_proven)
        confidence = tf.cast(confidence, tf.float32)
        return Decision(tf.cast(estimates, tf.float32), confidence, unsure, 1 - confidence)

    def _width_and_allowed(
        self, value: tf.Tensor, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        """Without a tolerance, an interval must be narrower than one that needs no model."""
        if self.tolerance is None:
            scale, (usual_low, usual_high) = Scale(**self.scale), self.usual_scores
            return scale.scores(high, tf.math) - scale.scores(low, tf.math), usual_high - usual_low
        size, is_share = Tolerance.read(self.tolerance)
        return high - low, size * tf.abs(value) if is_share else size

    def caveat(self, held_out_bags: int) -> str | None:
        cases = f"The {held_out_bags} held-out cases"
        if not self.is_proven:
            return (
                f"{cases} can't show that {100 * self.share:g}% of the unflagged intervals hold "
                f"the truth, so all will be flagged for review. {self.way_out}"
            )
        if self.review_share and not Scale(**self.scale).knee and not any(self.stretch["weights"]):
            return (
                f"{cases} can't tell which answers are the less sure, so most intervals are "
                "equally wide, and fewer cases may be flagged than --review_share asks. Add cases."
            )
        return None

    @property
    def way_out(self) -> str:
        """Says why the promise could not be made, and what to do."""
        needs = f"The promise takes at least {least_bags(self.share)} held-out cases"
        if not self.is_too_strict:
            return (
                f"{needs} that share no group. Until then, intervals are at least as wide as the "
                "training amounts' own spread. Add cases, or lower --interval_share."
            )
        if self.tolerance_from == "review_share":
            return f"{needs} that are not flagged. Lower --review_share, or add cases."
        needs += f" whose interval is no wider than {self.tolerance}."
        if self.wider_tolerance is None:
            return f"{needs} Add cases, raise --tolerance, or lower --interval_share."
        return (
            f"{needs} --tolerance={self.wider_tolerance} can be had; predict, evaluate and export "
            "take it without training again."
        )


def _widest_to_pass(widths: np.ndarray, flagged_anyway: np.ndarray, share: float) -> float:
    return priority_threshold(widths, flagged_anyway, share) * (1 + _ROUNDING)


def _unproven_half_width(errors: np.ndarray, trained_on: np.ndarray, share: float) -> float:
    """Returns one that holds these few errors, and as many training amounts as a guess must."""
    off_median = np.abs(trained_on - np.median(trained_on))
    of_guessing = np.quantile(off_median, min(share * (1 + 1 / len(off_median)), 1))
    return coarse(max(errors.max(initial=0), of_guessing))


def _usual_range(trained_on: np.ndarray, share: float) -> list[float]:
    low, high = np.quantile(trained_on, [(1 - share) / 2, (1 + share) / 2]).tolist()
    if len(trained_on) * (1 - share) / 2 < FEWEST_CASES:
        return [-coarse(-low), coarse(high)]
    return [low, high]


def _plain(width: float, digits: int) -> str:
    """So many significant digits, and above zero."""
    return canonical_number(float(f"{max(width, 1e-12):.{digits}g}"))


def _floats(values: Any) -> tf.Tensor:
    return tf.cast(values, tf.float32)
