"""How far long work has got: a bar on a terminal, and plain lines in a log."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
_log = logging.getLogger(__name__)
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5, 60


def progress(items: Iterable[Item], title: str, total: int, unit: str) -> Iterator[Item]:
    """Yields `items`, of which there are `total`. `unit` is plural. Quick work shows nothing."""
    if sys.stderr and sys.stderr.isatty():
        yield from tqdm(items, title, total, leave=False, unit=f" {unit}", delay=1)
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
            left = timedelta(seconds=round((spent - first) / (done - 1) * (total - done)))
            _log.info("%s", f"{title}: {done:,} of {total:,} {unit}, about {left} left")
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
