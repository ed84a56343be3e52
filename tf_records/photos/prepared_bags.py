"""Bags made ready to store or to answer: photos read, checked and reduced, in local processes."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

import joblib
from PIL import Image

from tf_records import limits
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError
from tf_records.photos.preparation import PreparedPhoto, RejectedPhoto, prepare_photo
from tf_records.workers import in_workers

# Work is counted in pixels. Less than this would not win back the start of worker processes.
_WORTH_WORKERS = 40_000_000
_WORK_TO_OPEN_A_PHOTO = 100_000
# Workers get one stretch of bags at a time, which bounds memory and the wait for progress.
_STRETCH_PHOTOS = 512


@dataclass(frozen=True, slots=True)
class Rejection:
    bag_id: str
    origin: str
    path: str
    reason: str


@dataclass(frozen=True)
class PreparedBag:
    bag: Bag
    """Holds the usable photos as stored bytes, and instances in the order of their sub-bags."""
    rejections: Sequence[Rejection]
    photo_side: int


def check_size(bag: Bag) -> None:
    vectors = sum(len(part.values) for part in bag.vectors)
    for kind, count, limit in (
        ("photos", len(bag.photos), limits.MAX_PHOTOS_PER_BAG),
        ("vectors", vectors, limits.MAX_VECTORS_PER_BAG),
    ):
        if count > limit:
            raise InputError(
                f"Case {bag.id!r} has {count:,} {kind}, and the limit is {limit:,}. Check that "
                "the bag_id column names cases, or split the case."
            )


def prepare_bag(bag: Bag, stored_size: int) -> PreparedBag:
    return _assemble(bag, (_prepare_or_reject(photo, stored_size) for photo in bag.photos))


def prepare_bags(bags: Iterable[Bag], stored_size: int) -> Iterator[PreparedBag]:
    """In order, at most one stretch ahead of the reader."""
    in_workers = False
    for stretch in _stretches(bags):
        in_workers = in_workers or _is_worth_workers(stretch)
        if in_workers:
            yield from _prepare_in_workers(stretch, stored_size)
        else:
            yield from (prepare_bag(bag, stored_size) for bag in stretch)


def _stretches(bags: Iterable[Bag]) -> Iterator[list[Bag]]:
    stretch, photo_count = [], 0
    for bag in bags:
        stretch.append(bag)
        photo_count += len(bag.photos)
        # Vectors need no workers, and many bags of them may not fit in memory.
        if photo_count >= _STRETCH_PHOTOS or bag.vectors:
            yield stretch
            stretch, photo_count = [], 0
    if stretch:
        yield stretch


def _is_worth_workers(bags: Sequence[Bag]) -> bool:
    work = (_WORK_TO_OPEN_A_PHOTO + _pixels(photo) for bag in bags for photo in bag.photos)
    return any(total >= _WORTH_WORKERS for total in accumulate(work))


def _pixels(photo: Photo) -> int:
    """From the header alone; 0 for a photo that will be rejected unread."""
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
    task = joblib.delayed(_prepare_or_reject)
    # A list, not joblib's generator: closing that early kills busy workers, which can crash the
    # thread that manages them.
    parallel = in_workers(max_nbytes=None)
    outcomes = iter(parallel(task(photo, stored_size) for bag in bags for photo in bag.photos))
    return [_assemble(bag, islice(outcomes, len(bag.photos))) for bag in bags]


def _prepare_or_reject(photo: Photo, stored_size: int) -> PreparedPhoto | str:
    try:
        return prepare_photo(photo, stored_size)
    except RejectedPhoto as reason:
        return str(reason)


def _assemble(bag: Bag, outcomes: Iterable[PreparedPhoto | str]) -> PreparedBag:
    photos, rejections, side = [], [], 0
    for photo, ready in zip(bag.photos, outcomes, strict=True):
        if isinstance(ready, str):
            rejections.append(Rejection(bag.id, photo.origin, photo.name, ready))
            continue
        side = max(side, ready.width, ready.height)
        photos.append(
            replace(
                photo,
                content=ready.encoded,
                boxes=ready.boxes,
                proposals=ready.proposals,
                annotated_size=None,
            )
        )
    ordered = replace(
        bag,
        photos=tuple(sorted(photos, key=lambda photo: photo.sub_bag)),
        vectors=tuple(sorted(bag.vectors, key=lambda part: part.sub_bag)),
    )
    return PreparedBag(ordered, rejections, side)
