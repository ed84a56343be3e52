"""Faults planted in real data, and how many the checks find. See docs/review.md.

Each check is a module whose `run` takes a scratch folder and its flags, and yields `Figures`.
"""

from collections.abc import Iterator, Sequence

Figures = Iterator[tuple[str, str]]
"""Lines to print, each a name and a figure."""


def describe_share(flags: Sequence[bool]) -> str:
    """Returns how many of the flags are true, as in "3 of 4 (75.0%)"."""
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.1%})"
