"""The review policy as the user gives it, and as one target reads it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple, Self

from nested_mil_tf.calibration.policy.costs import Costs
from nested_mil_tf.settings import check_flags, flag
from tf_records.errors import InputError, listing
from tf_records.sources.class_spellings import matching_classes
from tf_records.tables.number_grammar import number_readings

Share = float | str
"""A number, or text that names targets, as in `part:0.9,damage:0.99`."""

DEFAULT_INTERVAL_SHARE = 0.9
RIVALS = (
    ("target_accuracy", "costs"),
    ("target_accuracy", "review_share"),
    ("tolerance", "review_share"),
)
"""Pairs of options that both say what to flag, so that one target can't have both."""

AMOUNT_FLAGS = ("tolerance", "review_above")
"""The options that take an amount, as a user would type it."""

_SHARE_FLAGS = ("target_accuracy", "review_share", "interval_share")
_MOST_CLASSES_LISTED = 20


@dataclass(frozen=True, kw_only=True)
class ReviewPolicy:
    """Holds the options that say which answers need a person. None means that one was not given.

    `train` takes them, and later commands may change them without training again. Making a policy
    checks it. A value may name targets, and is then checked once it is split among them.
    """

    target_accuracy: Share | None = flag(
        "Answers are flagged for review so that the others should be this accurate. By default "
        "0.95, or what halves the mistakes of always giving the same answer, if that is more.",
        None,
        least=0.01,
        below=1,
    )
    costs: str | None = flag(
        "A table with the columns truth, answer and cost. An answer is a class or `review`, and * "
        "is any other. The answer and the flag then have the least expected cost.",
        None,
    )
    target_recall: Sequence[str] | None = flag(
        "CLASS:SHARE, such as crack:0.95: at least that share of the class's cases are named or "
        "flagged.",
        None,
    )
    review_share: Share | None = flag(
        "Flag about this share of all cases, whatever the reason. What other reasons leave of it "
        "goes to the most worthwhile doubts.",
        None,
        least=0.001,
        below=1,
    )
    interval_share: Share | None = flag(
        "With amounts, at least this share of the unflagged cases should lie inside their "
        "interval (default 0.9).",
        None,
        least=0.01,
        below=1,
    )
    tolerance: str | None = flag(
        "With amounts, cases whose interval is wider than this are flagged for review: an amount, "
        "such as 500, or a share of the value, such as 25%. By default half the width "
        "that a guess needs.",
        None,
    )
    review_above: str | None = flag(
        "With amounts, cases whose interval reaches above this are flagged for review, however "
        "narrow it is.",
        None,
    )

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            object.__setattr__(self, name, _in_declared_type(name, value))
        check_flags(self)
        for first, second in RIVALS:
            if self._is_for_all_targets(first) and self._is_for_all_targets(second):
                raise InputError(f"--{first} and --{second} both say what to flag. Give one.")

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """Returns the policy among these values by name, and ignores the others."""
        return cls(**{name: flags.get(name) for name in POLICY_FLAGS})

    def given(self) -> dict[str, Any]:
        """Returns the options that are set, by name."""
        values = {name: getattr(self, name) for name in POLICY_FLAGS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def is_empty(self) -> bool:
        """Whether no option is set."""
        return not self.given()

    def overridden_by(self, later: "ReviewPolicy") -> Self:
        """Returns this policy with the options of `later` put in.

        An option that is set in `later` also removes its `RIVALS`: a later --costs drops an earlier
        --target_accuracy.
        """
        changes = later.given()
        kept = self.given()
        for pair in RIVALS:
            if changes.keys() & pair:
                kept = {name: value for name, value in kept.items() if name not in pair}
        return self.from_flags(kept | changes)

    def _is_for_all_targets(self, name: str) -> bool:
        """Whether this option is set, and names no target as `part:0.9` does.

        --costs is a path, so a colon in it names no target.
        """
        value = getattr(self, name)
        return value is not None and (name == "costs" or ":" not in str(value))


POLICY_FLAGS = tuple(declared.name for declared in fields(ReviewPolicy))


@dataclass(frozen=True, kw_only=True)
class TargetPolicy:
    """Holds one target's part of a `ReviewPolicy`, ready to fit. `Task.read_policy` makes it."""

    target_accuracy: float | None = None
    costs: Costs | None = None
    target_recall: Mapping[str, float] = field(default_factory=dict)
    """The share of a class's cases to name or flag, by the class's name."""
    interval_share: float = DEFAULT_INTERVAL_SHARE
    tolerance: str | None = None
    review_above: float | None = None
    review_share: float | None = None
    target_share: float | None = None
    """What this target is to flag, if several targets spend the `review_share` together."""

    @property
    def share_to_flag(self) -> float | None:
        """Returns the share of cases that this target is to flag, if one was asked for."""
        return self.review_share if self.target_share is None else self.target_share


class Tolerance(NamedTuple):
    """Says how wide an interval may be before its case needs a person."""

    size: float
    is_share: bool
    """Whether `size` is a share of the value. Otherwise it is an amount."""

    @classmethod
    def read(cls, typed: str | float) -> Self:
        """Reads `--tolerance`: an amount such as 500, or a share of the value such as 25%."""
        text = str(typed).strip()
        size = _read_number(text) or 0.0
        if not 0 < size < float("inf"):
            raise InputError(
                f"--tolerance={typed} is not a width above zero. Give an amount, such as 500, or "
                "a share of the value, such as 25%."
            )
        return cls(size, text.endswith("%"))


def read_review_above(typed: str | None) -> float | None:
    """Returns the amount of one target's `--review_above`, if it was given."""
    if typed is None:
        return None
    amount = _read_number(typed.strip())
    if amount is None or not math.isfinite(amount) or "%" in typed:
        raise InputError(f"--review_above={typed} is not an amount. Give one such as 5000.")
    return amount


def _read_number(text: str) -> float | None:
    """Returns the number in a flag. A comma is its decimal mark only if it must be, as in 0,5."""
    by_decimal_mark = number_readings(text)
    return by_decimal_mark.get(".", by_decimal_mark.get(","))


def read_share(share: Share | None) -> float | None:
    """Returns a share of one target's policy, which names no target, as a number."""
    return None if share is None else float(share)


def read_recalls(items: Sequence[str], classes: Sequence[str]) -> dict[str, float]:
    """Reads the CLASS:SHARE items of `--target_recall`, and returns the shares by class."""
    shares: dict[str, float] = {}
    for item in items:
        typed_class, _, typed_share = item.rpartition(":")
        name = matching_classes([typed_class], classes).get(typed_class)
        if name is None:
            raise InputError(
                f"--target_recall={item} names no class. Write CLASS:SHARE, with one of "
                f"{listing(classes, _MOST_CLASSES_LISTED)}."
            )
        share = number_readings(typed_share).get(".", 0)
        if not 0 < share < 1 or shares.get(name, share) != share:
            raise InputError(f"--target_recall={item}: give each class one share, such as 0.9.")
        shares[name] = share
    return shares


def _in_declared_type(name: str, value: Any) -> Any:
    """Converts an option's value, as a shell or Python may give it, to the type of its field."""
    if name == "costs":
        return os.fspath(value)
    if name == "target_recall":
        return tuple(value.split(",") if isinstance(value, str) else value)
    if name in AMOUNT_FLAGS and isinstance(value, Real):
        return str(value)
    if name in _SHARE_FLAGS and isinstance(value, str) and ":" not in value:
        try:
            return float(value)
        except ValueError:
            raise InputError(f"--{name}={value} is not a number. Give one such as 0.9.") from None
    return value
