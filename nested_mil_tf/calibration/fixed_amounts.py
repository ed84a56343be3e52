"""Amounts that a class of another target settles, as "undamaged" settles a cost of 0.

The amount's model learns from the other classes alone, so it says what a case would cost if it were
of one of those. Here that "varying" estimate is joined with the answer for the class.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nested_mil_tf.calibration.calibration_set import ClassAnswers
from nested_mil_tf.layers.arrays import Array, namespace_of
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, TargetValue
from tf_records.records import Records
from tf_records.tables.parse_values import canonical_number

_BEYOND_ANY_AMOUNT = np.finfo(np.float32).max


@dataclass(frozen=True)
class FixedAmounts:
    """Lists the classes of another target throughout which an amount is one number, or blank.

    A blank counts as 0 wherever a number is needed, as it does in a total.
    """

    target: str
    """The name of the target that has those classes."""
    by_class: dict[str, float | None]
    """Each class's amount, or None for a blank."""
    median: float
    """That of the training amounts of all classes."""

    @property
    def _amounts(self) -> np.ndarray:
        return np.array([amount or 0.0 for amount in self.by_class.values()], np.float32)

    def described(self) -> str:
        """Returns a phrase such as "0 where damage is 'none'"."""
        phrases = []
        for name, amount in self.by_class.items():
            shown = "blank" if amount is None else canonical_number(amount)
            phrases.append(f"{shown} where {self.target} is {name!r}")
        return ", and ".join(phrases)

    # The records, each time those of the amount's target alone.

    def completed(self, records: Records) -> Records:
        """Returns the records with 0 for each blank that a class settles, so it can be checked."""
        blank_classes = {name for name, amount in self.by_class.items() if amount is None}
        entries = []
        for entry, name in zip(records.entries, self._classes(records), strict=True):
            is_settled = entry.target is None and name in blank_classes
            entries.append(replace(entry, targets=(0.0,)) if is_settled else entry)
        return records.view(entries=entries)

    def to_learn_from(self, records: Records) -> Records:
        """Returns the records without the amounts that a class settles.

        A case whose class is unknown is taken to be of such a class if it has its amount.
        """
        entries = []
        for entry, name in zip(records.entries, self._classes(records), strict=True):
            looks_settled = name is None and entry.target in self.by_class.values()
            is_settled = name in self.by_class or looks_settled
            entries.append(replace(entry, targets=(None,)) if is_settled else entry)
        return records.view(entries=entries)

    def _classes(self, records: Records) -> list[str | None]:
        of_classes = records.with_all_targets.of_target(self.target)
        return [class_name(entry.target) for entry in of_classes.entries]

    # Estimates.

    def joined(
        self, varying: Array, varying_means: Array, answers: ClassAnswers, share: float
    ) -> Array:
        """Returns [cases, 5]: the value, the interval's ends, the mean, and 1 for a blank value.

        The value is that of the class that was answered. The interval also spans each other
        outcome that is too likely to leave out, if `share` of the intervals are to hold. `varying`
        [cases, 3] and `varying_means` [cases] are what the amount's own model says.
        """
        xp = namespace_of(varying, answers.chances)
        varying_value, varying_low, varying_high = xp.unstack(varying, axis=1)
        is_given = xp.astype(answers.is_given, np.float32)
        is_fixed = xp.any(answers.is_given, axis=1)
        value = xp.where(is_fixed, xp.sum(is_given * self._amounts, axis=1), varying_value)

        low, high = self._span_of_likely_classes(answers, share)
        may_vary = _may_vary(answers, share)
        low = xp.where(may_vary, xp.minimum(low, varying_low), low)
        high = xp.where(may_vary, xp.maximum(high, varying_high), high)

        mean = xp.sum(answers.chances * self._amounts, axis=1)
        mean += _chance_of_varying(answers) * varying_means
        is_blank_class = np.array([amount is None for amount in self.by_class.values()], np.float32)
        is_blank = xp.sum(is_given * is_blank_class, axis=1)
        return xp.stack([value, low, high, mean, is_blank], axis=1)

    def nonconformity(
        self,
        of_varying: np.ndarray,
        varying_values: np.ndarray,
        true_amounts: np.ndarray,
        answers: ClassAnswers,
        share: float,
    ) -> np.ndarray:
        """Returns [cases]: the half-width from which each joined interval holds the true amount.

        It is 0 if the interval does so at any width, and infinite if at none. `of_varying` is the
        same for the varying interval alone.
        """
        low, high = self._span_of_likely_classes(answers, share)
        may_vary = _may_vary(answers, share)
        low = np.where(may_vary, np.minimum(low, varying_values), low)
        high = np.where(may_vary, np.maximum(high, varying_values), high)
        true_amounts = true_amounts.astype(np.float32)
        is_held = (low <= true_amounts) & (true_amounts <= high)
        return np.where(is_held, 0.0, np.where(may_vary, of_varying, np.inf))

    def _span_of_likely_classes(self, answers: ClassAnswers, share: float) -> tuple[Array, Array]:
        """Returns the lowest and the highest of their amounts. With none, the span is inverted."""
        xp = namespace_of(answers.chances)
        is_likely = answers.is_given | (answers.chances > 1 - share)
        low = xp.min(xp.where(is_likely, self._amounts, _BEYOND_ANY_AMOUNT), axis=1)
        high = xp.max(xp.where(is_likely, self._amounts, -_BEYOND_ANY_AMOUNT), axis=1)
        return low, high


def class_name(labels: TargetValue) -> str | None:
    """Returns a case's labels as the name of one class, or None if they are unknown."""
    if not isinstance(labels, tuple):
        return None
    return LABEL_SEPARATOR.join(labels) or NO_LABELS


def _chance_of_varying(answers: ClassAnswers) -> Array:
    xp = namespace_of(answers.chances)
    return xp.maximum(1 - xp.sum(answers.chances, axis=1), 0.0)


def _may_vary(answers: ClassAnswers, share: float) -> Array:
    """Marks the cases that were given a class with varying amounts, or may well be of one."""
    is_fixed = namespace_of(answers.chances).any(answers.is_given, axis=1)
    return ~is_fixed | (_chance_of_varying(answers) > 1 - share)
