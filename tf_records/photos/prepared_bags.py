"""Makes bags ready to store or to answer: reads, checks and reduces their photos, on every core."""

import io
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from PIL import Image

from tf_records import limits
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError
from tf_records.photos.fetched_photos import with_photos_fetched
from tf_records.photos.preparation import PreparedPhoto, RejectedPhoto, prepare_photo
from tf_records.photos.workers import worker_pool

# Work is counted in pixels. Less than this would not win back the start of worker processes.
_WORTH_WORKERS = 40_000_000
# Sending a photo to a worker and back costs about as much as decoding so many pixels.
_WORK_TO_SEND_A_PHOTO = 30_000
_HEADERS_READ_A_STRETCH = 8
# Workers get one "stretch" at a time: consecutive bags with about so many photos. That bounds
# memory and the wait for progress.
_STRETCH_PHOTOS = 512
_BYTES_READ_AHEAD_A_PHOTO = limits.MEGABYTE


@dataclass(frozen=True, slots=True)
class Rejection:
    """Names a photo that could not be used, and says why."""

    bag_id: str
    origin: str
    """Where the source lists it, such as "claims.csv, row 14"."""
    path: str
    reason: str


@dataclass(frozen=True)
class PreparedBag:
    """Holds a bag whose photos have been prepared, and those that were rejected."""

    bag: Bag
    """It has the usable photos as stored bytes, and instances in the order of their sub-bags."""
    rejections: Sequence[Rejection]
    photo_side: int
    """The longest side among its photos, or 0."""


def check_size(bag: Bag) -> None:
    """Raises an InputError if the bag has more photos or vectors than a case may."""
    vector_count = sum(len(vectors.values) for vectors in bag.vectors)
    for noun, count, limit in (
        ("photos", len(bag.photos), limits.MAX_PHOTOS_PER_BAG),
        ("vectors", vector_count, limits.MAX_VECTORS_PER_BAG),
    ):
        if count > limit:
            raise InputError(
                f"Case {bag.id!r} has {count:,} {noun}, and the limit is {limit:,}. Check that "
                "the bag_id column names cases, or split the case."
            )


def prepare_bag(bag: Bag, stored_size: int) -> PreparedBag:
    """Prepares one bag in this process. It fetches nothing, which the server relies on."""
    return _assemble(bag, (_prepare_or_reject(photo, stored_size) for photo in bag.photos))


def prepare_bags(bags: Iterable[Bag], stored_size: int) -> Iterator[PreparedBag]:
    """Yields the bags prepared, in order, and reads at most one stretch of them ahead.

    Worker processes start once they would have saved enough work, and then do all the rest.
    """
    saved_work = 0.0
    for stretch in _split_into_stretches(with_photos_fetched(bags)):
        if saved_work < _WORTH_WORKERS:
            saved_work += _work_that_workers_save(stretch)
        if saved_work >= _WORTH_WORKERS:
            yield from _prepare_in_workers(stretch, stored_size)
        else:
            _start_reading_files(stretch)
            yield from (prepare_bag(bag, stored_size) for bag in stretch)


def _split_into_stretches(bags: Iterable[Bag]) -> Iterator[list[Bag]]:
    """Yields the bags in lists that hold about `_STRETCH_PHOTOS` photos."""
    stretch = []
    photo_count = 0
    for bag in bags:
        stretch.append(bag)
        photo_count += len(bag.photos)
        # Vectors need no workers, and many bags of them may not fit in memory.
        if photo_count >= _STRETCH_PHOTOS or bag.vectors:
            yield stretch
            stretch = []
            photo_count = 0
    if stretch:
        yield stretch


def _start_reading_files(bags: Sequence[Bag]) -> None:
    """Asks Linux to read the photos' files side by side, without waiting for them.

    Waiting for the disk once a file takes as long as all the other work on a small photo.
    """
    if sys.platform != "linux":
        return
    for bag in bags:
        for photo in bag.photos:
            if isinstance(photo.content, str) and os.path.isfile(photo.content):
                # Preparing the photo will say what is wrong with it.
                with suppress(OSError), open(photo.content, "rb", buffering=0) as file:
                    os.posix_fadvise(
                        file.fileno(), 0, _BYTES_READ_AHEAD_A_PHOTO, os.POSIX_FADV_WILLNEED
                    )


def _work_that_workers_save(bags: Sequence[Bag]) -> float:
    """Estimates it from the headers of a few of the photos. Small photos save none."""
    photos = [photo for bag in bags for photo in bag.photos]
    if not photos:
        return 0
    sample = photos[:: math.ceil(len(photos) / _HEADERS_READ_A_STRETCH)]
    mean_pixels = sum(map(_pixel_count, sample)) / len(sample)
    return len(photos) * max(mean_pixels - _WORK_TO_SEND_A_PHOTO, 0)


def _pixel_count(photo: Photo) -> int:
    """Returns the pixels that a photo's header states, or 0 if it can't be read."""
    content = photo.content
    if isinstance(content, str) and not os.path.isfile(content):
        return 0
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            return image.width * image.height
    except Exception:  # Decoders report damage with almost any type of exception.
        return 0


def _prepare_in_workers(bags: Sequence[Bag], stored_size: int) -> list[PreparedBag]:
    """Shares out photos, not bags, so that even one large bag keeps every core busy."""
    import joblib  # It is slow to import, and small photos never need it.

    job = joblib.delayed(_prepare_or_reject)
    # It gives a list, not joblib's generator: closing that early kills busy workers, which can
    # crash the thread that manages them.
    run_jobs = worker_pool(max_nbytes=None)
    outcomes = iter(run_jobs(job(photo, stored_size) for bag in bags for photo in bag.photos))
    return [_assemble(bag, islice(outcomes, len(bag.photos))) for bag in bags]


def _prepare_or_reject(photo: Photo, stored_size: int) -> PreparedPhoto | str:
    """Returns the prepared photo, or the reason why it is rejected."""
    try:
        return prepare_photo(photo, stored_size)
    except RejectedPhoto as reason:
        return str(reason)


def _assemble(bag: Bag, outcomes: Iterable[PreparedPhoto | str]) -> PreparedBag:
    """Puts a bag together again from what `_prepare_or_reject` gave for each of its photos."""
    photos = []
    rejections = []
    longest_side = 0
    for photo, outcome in zip(bag.photos, outcomes, strict=True):
        if isinstance(outcome, str):
            rejections.append(Rejection(bag.id, photo.origin, photo.name, reason=outcome))
            continue
        longest_side = max(longest_side, outcome.width, outcome.height)
        prepared = replace(
            photo,
            content=outcome.encoded,
            boxes=outcome.boxes,
            proposals=outcome.proposals,
            annotated_size=None,
        )
        photos.append(prepared)
    ordered = replace(
        bag,
        photos=tuple(sorted(photos, key=lambda photo: photo.sub_bag)),
        vectors=tuple(sorted(bag.vectors, key=lambda vectors: vectors.sub_bag)),
    )
    return PreparedBag(ordered, rejections, longest_side)
