"""Declaring a setting once: its default, its flag's help and the values that it allows."""

from dataclasses import MISSING, field, fields
from typing import Any

from tf_records.errors import InputError


def flag(help_text: str, default: Any = MISSING, **rules: Any) -> Any:
    """A dataclass field that users can set.

    Rules: `least` and `below` bound a number; `needs` is "backbone" or "privileged" for a flag
    that does nothing without one; `unset` is the value of a flag left out, if that is not None.
    """
    return field(default=default, metadata={"help": help_text, **rules})


def choices(annotation: Any) -> tuple[str, ...]:
    """The strings that a Literal, or an optional one, allows."""
    parts = getattr(annotation, "__args__", ())
    return tuple(c for part in parts for c in ([part] if isinstance(part, str) else choices(part)))


def check_choice(name: str, value: Any, annotation: Any) -> None:
    allowed = choices(annotation)
    if allowed and value is not None and value not in allowed:
        raise InputError(f"--{name}={value} is not known. Use one of: {', '.join(allowed)}.")


def check_flags(options: Any) -> None:
    """Holds each field of a dataclass of flags to its choices and its bounds."""
    for option in fields(options):
        value, rules = getattr(options, option.name), option.metadata
        check_choice(option.name, value, option.type)
        if value is None or isinstance(value, str) or "least" not in rules:
            continue
        if not rules["least"] <= value < rules.get("below", float("inf")):
            upper = f" and below {rules['below']}" if "below" in rules else ""
            raise InputError(
                f"--{option.name}={value} is out of range. Give a number from "
                f"{rules['least']}{upper}."
            )
