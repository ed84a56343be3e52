"""Shows how far long work has got: a bar on a terminal, and plain lines in a log."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

_log = logging.getLogger(__name__)

# The wait between two lines of a log doubles from the first to the longest.
_FIRST_WAIT_SECONDS = 5
_LONGEST_WAIT_SECONDS = 60


class _Command(NamedTuple):
    """What is known of the whole command that some work is part of. Times are `monotonic()`."""

    step: str = ""
    """Words such as "step 2 of 3, training"."""
    deadline: float | None = None
    """When the command's time budget ends."""
    expected_end: float | None = None
    """When a command without a time budget is estimated to end."""
    turns_after: int = 0
    """How many more times work like this is still to come, as for further folds."""


_command = ContextVar("command", default=_Command())  # noqa: B039 (a tuple)


@contextmanager
def part_of(**known: Any) -> Iterator[None]:
    """Makes progress inside the block also show the whole command's step and time left.

    The keyword arguments are fields of `_Command`. Those not given keep an outer block's values.
    """
    token = _command.set(_command.get()._replace(**known))
    try:
        yield
    finally:
        _command.reset(token)


def progress(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    """Yields `items`, of which there are `total`. `unit` is plural. Quick work shows nothing."""
    if sys.stderr and sys.stderr.isatty():
        yield from _with_progress_bar(items, title, total, unit)
    else:
        yield from _with_log_lines(items, title, total, unit)


def _with_progress_bar(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    """Yields `items` under a bar that appears after a second, and is cleared at the end."""
    with tqdm(items, title, total, leave=False, unit=f" {unit}", delay=1) as shown:
        for item in shown:
            yield item
            seconds_per_item = shown.format_dict["elapsed"] / max(shown.n, 1)
            seconds_left = seconds_per_item * (total - shown.n)
            note = _note_on_command(seconds_left, seconds_per_item * total)
            shown.set_postfix_str(note, refresh=False)


def _with_log_lines(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    """Yields `items`, and logs the time left ever more rarely."""
    start = monotonic()
    wait = _FIRST_WAIT_SECONDS
    for done, item in enumerate(items, 1):
        yield item
        elapsed = monotonic() - start
        # The first item also waits for the work to start, so it says nothing of the pace.
        if done == 1:
            first_item_seconds = elapsed
            next_line_due = round(elapsed) + wait
        elif elapsed >= next_line_due and done < total:
            seconds_per_item = (elapsed - first_item_seconds) / (done - 1)
            seconds_left = seconds_per_item * (total - done)
            note = _note_on_command(seconds_left, seconds_per_item * total)
            line = f"{title}: {done:,} of {total:,} {unit}, about {_clock(seconds_left)} left"
            _log.info("%s", line + note)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
            next_line_due = round(elapsed) + wait


def _note_on_command(seconds_left: float, total_seconds: float) -> str:
    """Returns a note such as " (step 2 of 3, training; about 0:03:14 left in all)", or "".

    The arguments are estimates for the current piece of work: what is left of it, and its whole.
    """
    command = _command.get()
    parts = [command.step] if command.step else []
    if command.deadline is not None:
        left_in_all = max(command.deadline - monotonic(), seconds_left)
        parts.append(f"at most about {_clock(left_in_all)} left in all")
    elif command.expected_end is not None or command.turns_after:
        expected = command.expected_end - monotonic() if command.expected_end else 0
        left_in_all = max(expected, seconds_left + command.turns_after * total_seconds)
        parts.append(f"about {_clock(left_in_all)} left in all")
    return f" ({'; '.join(parts)})" if parts else ""


def _clock(seconds: float) -> timedelta:
    """Returns a duration that prints as 0:03:14."""
    return timedelta(seconds=round(seconds))


@contextmanager
def print_messages() -> Iterator[None]:
    """Prints this package's log messages during the block, so that a notebook shows progress.

    A logger that the calling program has already enabled at INFO is left as it is.
    """
    handler = logging.StreamHandler(sys.stdout)
    with ExitStack() as restore:
        for name in ("nested_mil_tf", "tf_records"):
            logger = logging.getLogger(name)
            if logger.isEnabledFor(logging.INFO):
                continue
            restore.callback(logger.setLevel, logger.level)
            restore.callback(logger.removeHandler, handler)
            restore.callback(setattr, logger, "propagate", logger.propagate)
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
            logger.propagate = False
        yield
