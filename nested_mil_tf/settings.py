"""Declaring a setting once: its default, its flag's help and the values that it allows."""

import math
from collections.abc import Container
from dataclasses import MISSING, field, fields
from typing import Any, get_args

from tf_records.errors import InputError


def flag(help_text: str, default: Any = MISSING, **rules: Any) -> Any:
    """Returns a dataclass field that users can set with a flag.

    The `rules` may be:
        least, below: the bounds of a number.
        needs: "backbone" or "privileged", for a flag that does nothing without one.
        unset: the value of a flag that is left out, if that is not None.
    """
    return field(default=default, metadata={"help": help_text, **rules})


def choices(annotation: Any) -> tuple[str, ...]:
    """Returns the strings that a Literal, or an optional one, allows; none for another type."""
    allowed: list[str] = []
    for argument in get_args(annotation):
        if isinstance(argument, str):
            allowed.append(argument)
        else:
            allowed += choices(argument)
    return tuple(allowed)


def check_choice(name: str, value: Any, annotation: Any) -> None:
    """Refuses a value of the flag `name` that is not among the annotation's `choices`."""
    allowed = choices(annotation)
    if allowed and value is not None and value not in allowed:
        raise InputError(f"--{name}={value} is not known. Use one of: {', '.join(allowed)}.")


def check_flags(options: Any, names: Container[str] | None = None) -> None:
    """Holds the fields of a dataclass of flags, or those named, to their choices and bounds."""
    for option in fields(options):
        if names is not None and option.name not in names:
            continue
        value = getattr(options, option.name)
        check_choice(option.name, value, option.type)
        is_number = value is not None and not isinstance(value, str)
        if is_number and "least" in option.metadata:
            below = option.metadata.get("below", math.inf)
            _check_bounds(option.name, value, option.metadata["least"], below)


def _check_bounds(name: str, value: float, least: float, below: float) -> None:
    """Refuses a number outside `least <= value < below`, which NaN always is."""
    if least <= value < below:
        return
    allowed = f"from {least}"
    if below != math.inf:
        allowed += f" and below {below}"
    raise InputError(f"--{name}={value} is out of range. Give a number {allowed}.")
