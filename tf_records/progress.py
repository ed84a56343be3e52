"""How far long work has got: a bar on a terminal, and plain lines in a log."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_log = logging.getLogger(__name__)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 60


class _Whole(NamedTuple):
    """What is known of the command that some work is part of."""

    step: str = ""
    deadline: float | None = None
    expected_end: float | None = None
    turns_after: int = 0
    """How often work like this is still to come."""


_whole = ContextVar("whole", default=_Whole())  # noqa: B039 (a tuple)


@contextmanager
def part_of(**known: Any) -> Iterator[None]:
    """Lets progress inside it speak of the whole command, by the fields of `_Whole`."""
    token = _whole.set(_whole.get()._replace(**known))
    try:
        yield
    finally:
        _whole.reset(token)


def _of_the_whole(left: float, size: float) -> str:
    """For work of `size` seconds, of which some are `left`."""
    step, deadline, expected_end, turns_after = _whole.get()
    said = [step] * bool(step)
    if deadline is not None:
        said.append(f"at most about {_clock(max(deadline - monotonic(), left))} left in all")
    elif expected_end is not None or turns_after:
        expected = expected_end - monotonic() if expected_end else 0
        said.append(f"about {_clock(max(expected, left + turns_after * size))} left in all")
    return f" ({'; '.join(said)})" * bool(said)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


def progress(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    """Yields `items`, of which there are `total`. `unit` is plural. Quick work shows nothing."""
    if sys.stderr and sys.stderr.isatty():
        with tqdm(items, title, total, leave=False, unit=f" {unit}", delay=1) as bar:
            for item in bar:
                yield item
                pace = bar.format_dict["elapsed"] / max(bar.n, 1)
                bar.set_postfix_str(_of_the_whole(pace * (total - bar.n), pace * total), False)
        return
    began = monotonic()
    due = wait = _FIRST_WAIT_SECONDS
    for done, item in enumerate(items, 1):
        yield item
        spent = monotonic() - began
        # The first item also waits for the work to start, so it says nothing of the pace.
        if done == 1:
            first, due = spent, round(spent) + wait
        elif spent >= due and done < total:
            pace = (spent - first) / (done - 1)
            left, whole = (
                _clock(pace * (total - done)),
                _of_the_whole(pace * (total - done), pace * total),
            )
            _log.info("%s", f"{title}: {done:,} of {total:,} {unit}, about {left} left{whole}")
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
            due = round(spent) + wait


@contextmanager
def shown_progress() -> Iterator[None]:
    """Prints the product's messages, as in a notebook, unless the program listens to them."""
    loggers = [logging.getLogger(name) for name in ("nested_mil_tf", "tf_records")]
    silent = {
        own: (own.level, own.propagate) for own in loggers if not own.isEnabledFor(logging.INFO)
    }
    handler = logging.StreamHandler(sys.stdout)
    for own in silent:
        own.addHandler(handler)
        own.setLevel(logging.INFO)
        own.propagate = False
    try:
        yield
    finally:
        for own, (level, propagates) in silent.items():
            own.propagate = propagates
            own.removeHandler(handler)
            own.setLevel(level)
