"""From a score to a value and its interval, and whether that interval is too wide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from nested_mil_tf.stored import FEWEST_CASES
from nested_mil_tf.tasks.amount_scale import Scale, coarse
from nested_mil_tf.tasks.base import Decision, ErrorCues, HeldOut
from nested_mil_tf.tasks.conformal import (
    MOST_STRETCH,
    conformal_bound,
    fit_line,
    fit_stretch,
    least_bags,
    left_out_errors,
)
from nested_mil_tf.tasks.shares import mean_or_none, pieces_of_evidence
from nested_mil_tf.tasks.tolerance import Tolerance
from tf_records.sources.tables.conventions import LARGEST, canonical_number

DEFAULT_SHARE = 0.9
_ROUNDING = 1e-5
# Of the scale's spread: rounding must not put an exact answer outside its interval.
_LEAST_HALF_WIDTH = 1e-4


@dataclass(frozen=True)
class AmountCalibration:
    """Its estimates are [bags, 3]: the value, and the low and high ends, in the amount's units."""

    scale: Mapping[str, Any]
    slope: float
    """The value's score is the network's times this, plus `offset`."""
    offset: float
    share: float
    """Of cases that should lie inside their interval."""
    is_proven: bool
    """There were enough held-out bags to promise that share."""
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

    @classmethod
    def fitted(
        cls,
        scale: Mapping[str, Any],
        held_out: HeldOut,
        flags: Mapping[str, Any],
        line: tuple[float, float] | None = None,
    ) -> Self:
        """A given `line` is kept."""
        scores, error_cues = held_out.scores[:, 0], held_out.error_cues
        targets, trained_on = held_out.truth.targets[:, 0], held_out.trained_on.targets[:, 0]
        share, limits = flags.get("interval_share", DEFAULT_SHARE), Scale(**scale)
        scores = np.nan_to_num(scores.astype(np.float64)).clip(limits.lowest, limits.highest)
        cues = np.column_stack([scores, np.asarray(error_cues.cues)])
        slope, offset = line or fit_line(scores, targets.astype(np.float64), limits)
        errors = left_out_errors(scores, targets, (slope, offset))
        stretch, errors = fit_stretch(cues, errors / np.asarray(error_cues.factor), held_out.folds)
        errors, fair = errors[held_out.is_evidence], held_out.evidence()
        evidence = pieces_of_evidence(fair.groups)
        is_proven = evidence >= least_bags(share)
        half_width = conformal_bound(errors, share, evidence) if len(errors) else 0.0
        half_width *= held_out.growth**0.5  # A loss is about an error's square.
        if not is_proven:
            off_median = np.abs(trained_on - np.median(trained_on))
            of_guessing = conformal_bound(off_median, share, len(off_median))
            half_width = coarse(max(half_width, of_guessing))
        low, high = np.quantile(trained_on, [(1 - share) / 2, (1 + share) / 2]).tolist()
        if len(trained_on) * (1 - share) / 2 < FEWEST_CASES:
            low, high = -coarse(-low), coarse(high)
        sized = cls(
            scale=scale,
            slope=slope,
            offset=offset,
            share=share,
            is_proven=is_proven,
            half_width=max(half_width, _LEAST_HALF_WIDTH),
            stretch={name: np.asarray(part).tolist() for name, part in stretch._asdict().items()},
            usual_scores=[low, high],
        )
        return sized._with_review(fair, flags)

    def _with_review(self, fair: HeldOut, flags: Mapping[str, Any]) -> Self:
        estimates = self.estimates(fair.scores, fair.error_cues).numpy().astype(np.float64)
        widths, (_, low, high) = estimates[:, 2] - estimates[:, 1], self.prior
        tolerance, source = _plain((high - low) / 2, 2), ""
        if flags.get("tolerance") is not None:
            tolerance, source = str(flags["tolerance"]), "tolerance"
        elif "review_share" in flags and len(widths):
            widest = np.quantile(widths, 1 - flags["review_share"], method="lower")
            tolerance, source = _plain(widest * (1 + _ROUNDING), 7), "review_share"
        shortfall = (fair.recorded[:, 0] - estimates[:, 0]).sum()
        shift = float(shortfall / widths.sum()) if widths.sum() else 0.0
        own = replace(self, tolerance=tolerance, tolerance_from=source)
        own = replace(own, mean_shift=shift) if np.isfinite(shift) else own
        return replace(own, passing_share=mean_or_none(~own.decide(estimates).unsure.numpy()))

    def means(self, estimates: tf.Tensor) -> tf.Tensor:
        value, low, high = tf.unstack(estimates, 3, axis=1)
        return value + self.mean_shift * (high - low)

    @property
    def promised(self) -> float:
        return self.share

    def summary(self) -> Iterator[str]:
        if self.is_proven and self.passing_share is not None:
            why = "" if self.tolerance_from else ", which is half the width that a guess needs"
            yield (
                f"A case is flagged if its {100 * self.share:g}% interval is wider than "
                f"{self.tolerance}{why}. {self.passing_share:.0%} of the held-out cases would pass "
                "without review. --tolerance or --review_share sets another width."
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
        if self.is_proven:
            return None
        return (
            f"An interval that holds {100 * self.share:g}% of cases needs at least "
            f"{least_bags(self.share)} held-out cases that share no group, and there were "
            f"{held_out_bags} in all. Intervals "
            "are at least as wide as the training amounts' own spread, and every case will be "
            "flagged for review. Add cases, or lower --interval_share."
        )


def _plain(width: float, digits: int) -> str:
    """So many significant digits, and above zero."""
    return canonical_number(float(f"{max(width, 1e-12):.{digits}g}"))


def _floats(values: Any) -> tf.Tensor:
    return tf.cast(values, tf.float32)
