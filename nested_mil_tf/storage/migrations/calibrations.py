"""A model's calibration, and its held_out.safetensors, of versions 1 to 3."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf_records.errors import InputError
from tf_records.records import Records

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]

_LABEL_CALIBRATION_FIELDS = (
    "scales",
    "offsets",
    "thresholds",
    "prior",
    "commonest",
    "gives_median",
)
# Without the records, only the flags that ordinary cases get by chance can be foreseen.
_ORDINARY_CHANCE_OF_A_FLAG = 0.02
_FOLDS = 5


def current_calibration(stored: Json) -> Json:
    """Returns a calibration in today's form. These versions kept its review rule's fields in it."""
    return _of_amounts(stored) if "half_width" in stored else _of_labels(stored)


def _of_labels(stored: Json) -> Json:
    """Converts a calibration of labels, by moving the review rule's fields under "rule"."""
    rule = dict(stored)
    calibration = {name: rule.pop(name) for name in _LABEL_CALIBRATION_FIELDS if name in rule}
    rule["recall_thresholds"] = rule.pop("recall_bars", [])
    rule["outlook"] = rule.get("outlook") or None
    if costs := rule.get("costs"):
        rule["costs"] = costs | {"type": "one_class" if "mistakes" in costs else "several_labels"}
    # A ladder lists target accuracies, each with the share that passes. Version 2 kept one pair.
    reachable = [rule.pop("reachable_target", None), rule.pop("reachable_share", None)]
    if reachable[0]:
        rule["ladder"] = [reachable]
    return calibration | {"rule": rule}


def _of_amounts(stored: Json) -> Json:
    """Converts a calibration of amounts: slope and offset become "correction", beside a "rule".

    Version 2 could leave the tolerance implied, and today's rule states it.
    """
    rule = {
        "interval_share": stored["share"],
        "is_proven": stored["is_proven"],
        "tolerance_from": stored.get("tolerance_from", "tolerance"),
        "passing_share": stored.get("passing_share"),
    }
    if stored.get("tolerance") is None:
        # An interval had to be narrower, on the scale, than one that needs no model.
        usual_low, usual_high = stored["usual_scores"]
        rule["scale_tolerance"] = usual_high - usual_low
    else:
        rule["tolerance"] = str(stored["tolerance"])
    return {
        "scale": stored["scale"],
        "correction": [stored["slope"], stored["offset"]],
        "width_model": stored["stretch"],
        "half_width": stored["half_width"],
        "usual_scores": stored["usual_scores"],
        "mean_shift": stored.get("mean_shift"),
        "rule": rule,
    }


def current_held_out(
    stored: Arrays,
    open_records: Callable[[], Records],
    read_training: Callable[[], Json],
    other_reasons: Callable[[Records, np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> Arrays:
    """Returns the arrays of held_out.safetensors in today's form, whatever version wrote them.

    What they lack is found in the target's records, if `open_records` can still open them, and in
    its training.json. `other_reasons` is the function in review/other_reasons.py, which this
    package may not import.
    """
    # Only today's form has this array.
    if "is_forward" in stored:
        return stored
    arrays = {name.replace("doubts/", "error_cues/"): array for name, array in stored.items()}
    bags = arrays["bags"]
    try:
        records = open_records()
    except InputError:
        records = None
    if records is not None:
        arrays = _without_erased_cases(arrays, records)
        bags = records.positions_now(arrays["bags"])

    has_periods = "folds" in arrays and bool(read_training().get("by_period"))
    arrays["is_forward"] = np.array([has_periods])
    if records is None:
        arrays["other_reasons"] = np.full(len(bags), _ORDINARY_CHANCE_OF_A_FLAG)
    else:
        known = records.labelled("train", "validation")
        arrays["other_reasons"] = other_reasons(records, known, bags, records.counts[bags] > 0)
    if "untagged_scores" in arrays:
        arrays["untagged_other_reasons"] = arrays["other_reasons"]
    if "folds" not in arrays:
        arrays |= _lacking_in_version_2(arrays, records)
    return arrays


def _without_erased_cases(arrays: Arrays, records: Records) -> Arrays:
    """Returns the arrays without the rows of cases that the records no longer have."""
    is_kept = records.positions_now(arrays["bags"]) >= 0
    return {
        name: array if name.startswith(("trained_on/", "growth")) else array[is_kept]
        for name, array in arrays.items()
    }


def _lacking_in_version_2(arrays: Arrays, records: Records | None) -> Arrays:
    """Returns what version 3 added. Without the records, groups and exact amounts are unknown."""
    bags = arrays["bags"]
    lacking = {
        "folds": np.random.default_rng(0).permutation(len(bags)) % _FOLDS,
        "is_evidence": np.ones(len(bags), bool),
        "growth": np.ones(1),
        "groups": bags,
        "recorded": np.full(arrays["scores"].shape, np.nan),
    }
    if records is not None:
        lacking["groups"] = records.group_numbers[records.positions_now(bags)]
    if records is not None and records.schema.target.amount:
        lacking["recorded"] = records.amounts(records.positions_now(bags))[:, None]
    return lacking
