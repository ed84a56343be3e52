"""The rules for boxes and splits that every source of annotated photos shares."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from tf_records.bag import Corners, LeftOut, Split
from tf_records.errors import InputError


def detection_split(name: Split, labelled_splits: Collection[Split | None]) -> Split:
    """Validation photos are tested on where no test photo has labels, and else trained on."""
    if name != "validation":
        return name
    return "train" if "test" in labelled_splits else "test"


def clip_to_photo(top: float, left: float, bottom: float, right: float) -> Corners | None:
    """The part of a box, given in fractions, that lies on the photo; None if it has no area."""
    top, left, bottom, right = max(top, 0.0), max(left, 0.0), min(bottom, 1.0), min(right, 1.0)
    return (top, left, bottom, right) if bottom > top and right > left else None


def pixel_numbers(values: Sequence[Any], names: Sequence[str], where: str) -> list[float]:
    numbers = []
    for name, value in zip(names, values, strict=True):
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            found = "missing" if value in (None, "") else repr(value)
            raise InputError(f"{where}: {name} is {found}. Give a number of pixels, such as 12.5.")
        numbers.append(number)
    return numbers


def photo_size(width: Any, height: Any, where: str) -> tuple[int, int]:
    across, down = pixel_numbers((width, height), ("the photo's width", "its height"), where)
    if min(across, down) < 1:
        raise InputError(
            f"{where}: the photo's size is given as {across:g} x {down:g}. Boxes are measured "
            "against it, so give the real width and height in pixels."
        )
    return round(across), round(down)


class BoxScaler:
    """Turns boxes in pixels into fractions, and counts those that had to be cut or left out."""

    def __init__(self) -> None:
        self.left_out: list[LeftOut] = []
        self._places: dict[str, tuple[int, str]] = {}

    def corners(
        self,
        box: Sequence[float],
        size: tuple[int, int],
        where: str,
        first_pixel: int = 0,
        name: str = "box",
    ) -> Corners | None:
        """`box` is xmin, ymin, xmax, ymax. VOC counts from 1, and includes both ends."""
        xmin, ymin, xmax, ymax = box
        if xmax < xmin or ymax < ymin:
            raise InputError(
                f"{where}: the box from ({xmin:g}, {ymin:g}) to ({xmax:g}, {ymax:g}) is inverted. "
                "Its first corner must be the top left one: mend the box or delete it."
            )
        left, top = xmin - first_pixel, ymin - first_pixel
        width, height = size
        corners = clip_to_photo(top / height, left / width, ymax / height, xmax / width)
        if corners is None:
            self._count("Boxes left out for having no area on their photo", where)
            reason = "its box has no area on the photo"
            self.left_out.append(LeftOut("annotation", name, where, reason))
        elif max(-left, -top, xmax - width, ymax - height) > 1:  # one pixel is only rounding
            self._count("Boxes cut at their photo's edge", where)
        return corners

    def _count(self, event: str, where: str) -> None:
        count, first = self._places.get(event, (0, where))
        self._places[event] = (count + 1, first)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"{event}: {count:,}. The first is in {first}."
            for event, (count, first) in self._places.items()
        )
