"""What every check gives."""

from collections.abc import Iterator, Sequence

Figures = Iterator[tuple[str, str]]


def share(marks: Sequence[bool]) -> str:
    return f"{sum(marks)} of {len(marks)} ({sum(marks) / max(len(marks), 1):.1%})"
