"""The size that an annotation states for its photo, checked against the photo."""

from collections.abc import Sequence
from typing import Any

from tf_records.bag import Box, LeftOut
from tf_records.errors import InputError
from tf_records.photos.opening import drawable_sizes
from tf_records.sources.annotated.boxes import BoxScaler, photo_size

Size = tuple[int, int]
PixelBox = tuple[str, Sequence[float], str]
"""The label; xmin, ymin, xmax and ymax; and where the source has it."""

_FILES_NAMED = 5


class BoxMeasurer:
    """Turns each photo's boxes into fractions of the size that they were drawn on."""

    def __init__(self, first_pixel: int, open_photos: bool = True) -> None:
        self._first_pixel = first_pixel
        self._open_photos = open_photos
        self._scaler = BoxScaler()
        self._mismatches: dict[str, list[str]] = {}
        self._left_out: list[LeftOut] = []

    def measure(
        self, boxes: Sequence[PixelBox], width: Any, height: Any, photo: str, where: str
    ) -> tuple[tuple[Box, ...], Size | None]:
        """The boxes that lie on the photo, and the size that they are measured against."""
        if not boxes:
            return (), None
        try:
            stated = photo_size(width, height, where)
        except InputError:
            stated = None
        real = drawable_sizes(photo) if self._open_photos or not stated else []
        size = stated if not real or stated in real else self._choose(boxes, stated, real, where)
        if size is None:
            reason = "no size is stated, and the photo can't be opened"
            self._left_out += [LeftOut("annotation", label, at, reason) for label, _, at in boxes]
            return (), None
        scaled = (
            (label, self._scaler.corners(box, size, at, self._first_pixel, label))
            for label, box, at in boxes
        )
        return tuple(Box(label, corners) for label, corners in scaled if corners), size

    def _choose(
        self, boxes: Sequence[PixelBox], stated: Size | None, real: list[Size], where: str
    ) -> Size:
        right, bottom = (max(box[side] for _, box, _ in boxes) for side in (2, 3))
        holding = [size for size in real if right <= size[0] + 1 and bottom <= size[1] + 1]
        text = f"{stated[0]} x {stated[1]}" if stated else "no usable size"
        example = f"{where} states {text} for a photo of {real[0][0]} x {real[0][1]}"
        if stated and (not holding or any(_same_shape(stated, size) for size in real)):
            event = "Photos taken to be resized since their boxes were drawn"
            self._mismatches.setdefault(event, []).append(example)
            return stated
        event = "Stated sizes that are wrong, so that boxes are measured on the photo"
        self._mismatches.setdefault(event, []).append(example)
        reason = "not the photo's size, which is used instead"
        self._left_out.append(LeftOut("stated size", text, where, reason))
        return (holding or real)[0]

    @property
    def warnings(self) -> tuple[str, ...]:
        mismatches = (
            f"{event}: {len(examples):,}. {'; '.join(examples[:_FILES_NAMED])}."
            for event, examples in self._mismatches.items()
        )
        return (*mismatches, *self._scaler.warnings)

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        return (*self._left_out, *self._scaler.left_out)


def _same_shape(one: Size, other: Size) -> bool:
    """Whether the smaller is a copy of the larger, to within a pixel."""
    small, large = sorted((one, other))
    return abs(small[0] * large[1] - small[1] * large[0]) <= max(large)
