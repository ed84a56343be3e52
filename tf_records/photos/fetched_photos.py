"""Fetches the photos that a source names by their addresses, ahead of the case that is in use."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tf_records import limits
from tf_records.addresses import Address
from tf_records.bag import Bag, Photo

if TYPE_CHECKING:
    from tf_records.fetching.downloads import Downloads

_PHOTOS_AHEAD = 256


class FetchedPhoto(str):
    """The path of a photo's temporary copy. The file is removed when nothing refers to this."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Gives a worker process the path alone, so that the file has one owner."""
        return str, (str(self),)


class UnfetchedPhoto(str):
    """The blank path of a photo that could not be fetched."""

    reason: str


class _Download(NamedTuple):
    """A photo that is on its way, or has arrived."""

    path: FetchedPhoto
    outcome: Future[str | None]


def with_photos_fetched(bags: Iterable[Bag]) -> Iterator[Bag]:
    """Yields the bags in order, with a `FetchedPhoto` or `UnfetchedPhoto` for each address.

    It reads ahead only while an address is being fetched.

    Raises:
        ConnectionError: a host is down.
    """
    queue = _Queue()
    try:
        for bag in bags:
            queue.add(bag)
            while queue.is_ready_or_full():
                yield queue.take()
        while queue.waiting:
            yield queue.take()
    finally:
        queue.cancel()


class _Queue:
    """The bags that wait for their photos."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Bag, dict[int, _Download]]] = deque()
        """Each bag with its downloads, by the position of the photo."""
        self._size = 0

    @cached_property
    def _downloads(self) -> "Downloads":
        from tf_records.fetching.downloads import Downloads

        return Downloads(limits.MAX_PHOTO_BYTES)

    def add(self, bag: Bag) -> None:
        """Starts to fetch the bag's photos."""
        started = {
            position: self._start(photo.content)
            for position, photo in enumerate(bag.photos)
            if isinstance(photo.content, Address)
        }
        self.waiting.append((bag, started))
        self._size += len(started) or 1

    def is_ready_or_full(self) -> bool:
        """Whether the first bag should be taken before another is added."""
        return bool(self.waiting) and (not self.waiting[0][1] or self._size > _PHOTOS_AHEAD)

    def take(self) -> Bag:
        """Waits for the first bag's photos, and returns it with them."""
        bag, started = self.waiting[0]
        if started:
            photos = list(bag.photos)
            for position, download in started.items():
                photos[position] = self._finish(photos[position], download)
            bag = replace(bag, photos=tuple(photos))
        self.waiting.popleft()
        self._size -= len(started) or 1
        return bag

    def cancel(self) -> None:
        """Stops the downloads of the bags that were not taken."""
        for bag, started in self.waiting:
            for position, download in started.items():
                download.outcome.cancel()
                cast(Address, bag.photos[position].content).copy = None
        self.waiting.clear()

    def _start(self, address: Address) -> _Download:
        """Returns the photo's download, which all the rows that name the address share."""
        if address.copy:
            return address.copy
        descriptor, name = tempfile.mkstemp(prefix="nested-mil-photo-")
        os.close(descriptor)
        path = FetchedPhoto(name)
        weakref.finalize(path, _remove, name)
        download = _Download(path, self._downloads.start(address, path))
        if address.is_repeated:
            address.copy = download
        return download

    def _finish(self, photo: Photo, download: _Download) -> Photo:
        if reason := self._downloads.wait_for(download.outcome):
            unfetched = UnfetchedPhoto()
            unfetched.reason = reason
            return replace(photo, content=unfetched)
        return replace(photo, content=download.path)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
