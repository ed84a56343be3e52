"""Checks boxes that are given in pixels, and turns them into fractions of their photo's size."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tf_records.bag import Box, Corners, LeftOut
from tf_records.errors import InputError
from tf_records.photos.opening import drawable_sizes

Size = tuple[int, int]
"""A photo's width and height in pixels."""

CORNER_NAMES = ("xmin", "ymin", "xmax", "ymax")

_ROUNDING_PIXELS = 1  # A box may overshoot its photo by this much, as a result of rounding.
_MOST_EXAMPLES_SHOWN = 5


class PixelBox(NamedTuple):
    """A box as its source states it, in pixels from the photo's top left corner."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float
    label: str
    where: str
    """Its place in the source, for messages."""


def parse_pixels(values: Sequence[Any], names: Sequence[str], where: str) -> list[float]:
    """Returns the values as finite numbers, or refuses one. `names` label them in the error."""
    numbers = []
    for name, value in zip(names, values, strict=True):
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            shown = "missing" if value in (None, "") else repr(value)
            raise InputError(f"{where}: {name} is {shown}. Give a number of pixels, such as 12.5.")
        numbers.append(number)
    return numbers


def parse_box(corners: Sequence[Any], label: str, where: str) -> PixelBox:
    """Returns the box whose `corners` were typed in the order of CORNER_NAMES."""
    xmin, ymin, xmax, ymax = parse_pixels(corners, CORNER_NAMES, where)
    return PixelBox(xmin, ymin, xmax, ymax, label, where)


def parse_size(typed_width: Any, typed_height: Any, where: str) -> Size:
    """Returns a photo's stated size in whole pixels, or refuses one that no photo could have."""
    names = ("the photo's width", "its height")
    width, height = parse_pixels((typed_width, typed_height), names, where)
    if min(width, height) < 1:
        raise InputError(
            f"{where}: the photo's size is given as {width:g} x {height:g}. Boxes are measured "
            "against it, so give the real width and height in pixels."
        )
    return round(width), round(height)


def clip_to_photo(top: float, left: float, bottom: float, right: float) -> Corners | None:
    """Returns the part of a box, in fractions, that is on the photo; None if that has no area."""
    top = max(top, 0.0)
    left = max(left, 0.0)
    bottom = min(bottom, 1.0)
    right = min(right, 1.0)
    if bottom > top and right > left:
        return top, left, bottom, right
    return None


class BoxScaler:
    """Turns boxes in pixels into fractions, and counts those that had to be cut or left out."""

    def __init__(self, first_pixel: int = 0) -> None:
        """Takes the number of the first pixel. VOC counts from 1, and includes both ends."""
        self.left_out: list[LeftOut] = []
        self._first_pixel = first_pixel
        self._problem_counts = Counter[str]()
        self._first_places: dict[str, str] = {}

    @property
    def warnings(self) -> tuple[str, ...]:
        """Returns a warning for each kind of problem that the boxes so far had."""
        return tuple(
            f"{problem}: {count:,}. The first is in {self._first_places[problem]}."
            for problem, count in self._problem_counts.items()
        )

    def scale(self, box: PixelBox, size: Size) -> Corners | None:
        """Returns the box's corners on a photo of `size`, or None if it has no area there."""
        if box.xmax < box.xmin or box.ymax < box.ymin:
            raise InputError(
                f"{box.where}: the box from ({box.xmin:g}, {box.ymin:g}) to ({box.xmax:g}, "
                f"{box.ymax:g}) is inverted. Its first corner must be the top left one: mend the "
                "box or delete it."
            )
        left = box.xmin - self._first_pixel
        top = box.ymin - self._first_pixel
        width, height = size
        corners = clip_to_photo(top / height, left / width, box.ymax / height, box.xmax / width)
        overshoot = max(-left, -top, box.xmax - width, box.ymax - height)
        if corners is None:
            self._count_problem("Boxes left out for having no area on their photo", box)
            reason = "its box has no area on the photo"
            self.left_out.append(LeftOut("annotation", box.label, box.where, reason))
        elif overshoot > _ROUNDING_PIXELS:
            self._count_problem("Boxes cut at their photo's edge", box)
        return corners

    def _count_problem(self, problem: str, box: PixelBox) -> None:
        """Counts one more box with this problem, and remembers where the first was."""
        self._problem_counts[problem] += 1
        self._first_places.setdefault(problem, box.where)


class MeasuredBoxes(NamedTuple):
    """The boxes that lie on one photo, and the size that they are fractions of."""

    boxes: tuple[Box, ...] = ()
    size: Size | None = None


class BoxMeasurer:
    """Scales each photo's boxes by the size that they were drawn on.

    Annotation files often state a wrong size or none, so it checks that against the photo.
    """

    def __init__(self, *, first_pixel: int, checks_stated_sizes: bool = True) -> None:
        """Prepares to measure the boxes of one source.

        Args:
            first_pixel: The number of a photo's first pixel: 1 in VOC, and 0 in COCO.
            checks_stated_sizes: Whether to open every photo that has boxes, to check its size.
                If not, only a photo whose annotation states no usable size is opened.
        """
        self._checks_stated_sizes = checks_stated_sizes
        self._scaler = BoxScaler(first_pixel)
        self._examples_by_problem: dict[str, list[str]] = defaultdict(list)
        self._left_out: list[LeftOut] = []

    @property
    def warnings(self) -> tuple[str, ...]:
        """Returns the warnings about the sizes so far, and then those about the boxes."""
        about_sizes = [
            f"{problem}: {len(examples):,}. {'; '.join(examples[:_MOST_EXAMPLES_SHOWN])}."
            for problem, examples in self._examples_by_problem.items()
        ]
        return (*about_sizes, *self._scaler.warnings)

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        return (*self._left_out, *self._scaler.left_out)

    def measure(
        self, boxes: Sequence[PixelBox], photo_path: str, *, width: Any, height: Any, where: str
    ) -> MeasuredBoxes:
        """Returns one photo's boxes as fractions of its size, without those that have no area.

        `width` and `height` are the size that the annotation at `where` states, which may be wrong
        or missing. If no size can be found at all, every box is left out.
        """
        if not boxes:
            return MeasuredBoxes()
        try:
            size = parse_size(width, height, where)
        except InputError:
            size = None
        if self._checks_stated_sizes or size is None:
            real_sizes = drawable_sizes(photo_path)
            if real_sizes and size not in real_sizes:
                size = self._resolve_mismatch(boxes, size, real_sizes, where)
        if size is None:
            reason = "no size is stated, and the photo can't be opened"
            self._left_out += [LeftOut("annotation", box.label, box.where, reason) for box in boxes]
            return MeasuredBoxes()

        scaled = []
        for box in boxes:
            if corners := self._scaler.scale(box, size):
                scaled.append(Box(box.label, corners))
        return MeasuredBoxes(tuple(scaled), size)

    def _resolve_mismatch(
        self, boxes: Sequence[PixelBox], stated: Size | None, real_sizes: list[Size], where: str
    ) -> Size:
        """Returns the size to measure by, when the stated one is not the photo's, and notes why.

        `real_sizes` has the photo's upright size, and then its sideways one if it is stored so. If
        the photo has the stated aspect ratio, or is too small for its boxes, it is taken to have
        been resized since they were drawn, and the stated size is used. Otherwise the stated size
        is taken to be wrong, and a real one is used.
        """
        stated_text = f"{stated[0]} x {stated[1]}" if stated else "no usable size"
        real_width, real_height = real_sizes[0]
        example = f"{where} states {stated_text} for a photo of {real_width} x {real_height}"
        large_enough = [size for size in real_sizes if _fit_within(boxes, size)]

        if stated is not None:
            has_stated_shape = any(_have_same_shape(stated, size) for size in real_sizes)
            if has_stated_shape or not large_enough:
                problem = "Photos taken to be resized since their boxes were drawn"
                self._examples_by_problem[problem].append(example)
                return stated

        problem = "Stated sizes that are wrong, so that boxes are measured on the photo"
        self._examples_by_problem[problem].append(example)
        reason = "not the photo's size, which is used instead"
        self._left_out.append(LeftOut("stated size", stated_text, where, reason))
        return large_enough[0] if large_enough else real_sizes[0]


def _fit_within(boxes: Sequence[PixelBox], size: Size) -> bool:
    """Whether no box reaches past the right or the bottom edge of a photo of this size."""
    width, height = size
    return all(
        box.xmax <= width + _ROUNDING_PIXELS and box.ymax <= height + _ROUNDING_PIXELS
        for box in boxes
    )


def _have_same_shape(one: Size, other: Size) -> bool:
    """Whether the smaller size has the aspect ratio of the larger, to within a pixel."""
    (small_width, small_height), (large_width, large_height) = sorted((one, other))
    # The two ratios are cross-multiplied, so one pixel counts as a side of the larger size.
    difference = abs(small_width * large_height - small_height * large_width)
    return difference <= max(large_width, large_height)
