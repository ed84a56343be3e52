import socket

import pytest

from tf_records import limits
from tf_records.fetching import downloads


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(downloads, "_SECONDS_BEFORE_RETRIES", (0, 0))
    monkeypatch.setattr(limits, "MAX_PHOTO_BYTES", limits.MEGABYTE)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(downloads, "_PROGRESS_SECONDS", 0.15)


@pytest.fixture
def closed_port():
    """Gives the address of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
