"""What EXIF's eight orientations mean, how to read one, and how it turns a photo's annotations."""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_records.bag import Box, Photo


class Turn(NamedTuple):
    """Lists the steps that bring a file's pixels upright, in this order."""

    swap_axes: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


UPRIGHT = 1
TURNS = {
    UPRIGHT: Turn(),
    2: Turn(flip_columns=True),
    3: Turn(flip_rows=True, flip_columns=True),
    4: Turn(flip_rows=True),
    5: Turn(swap_axes=True),
    6: Turn(swap_axes=True, flip_columns=True),
    7: Turn(swap_axes=True, flip_rows=True, flip_columns=True),
    8: Turn(swap_axes=True, flip_rows=True),
}

# An EXIF block is a small TIFF file. Its 4-byte signature gives the byte order, and is followed by
# the offset of a directory. That is a 2-byte count, and then entries of a 2-byte tag, a 2-byte
# type, a 4-byte count and a 4-byte value.
EXIF_PREFIX = b"Exif\0\0"
LITTLE_ENDIAN = b"II*\0"
BIG_ENDIAN = b"MM\0*"
ENTRY_BYTES = 12
ORIENTATION_TAG = 0x0112
LONG_TYPE = 4


def read_orientation(exif: bytes) -> int:
    """Returns the orientation, 1 to 8, in an EXIF block. It is 1 if absent or unreadable.

    Pillow can read it too, but what it recovers from a damaged block depends on the other entries,
    and `graph_exif.py` has to give the same answer.
    """
    # Some programs write the prefix twice.
    tiff = exif.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)
    if not tiff.startswith((LITTLE_ENDIAN, BIG_ENDIAN)):
        return UPRIGHT
    order = "<" if tiff.startswith(LITTLE_ENDIAN) else ">"
    try:
        (directory_start,) = struct.unpack_from(order + "I", tiff, 4)
        (entry_count,) = struct.unpack_from(order + "H", tiff, directory_start)
        for entry in range(entry_count):
            start = directory_start + 2 + entry * ENTRY_BYTES
            tag, value_type, _, value_bytes = struct.unpack_from(order + "HHI4s", tiff, start)
            if tag == ORIENTATION_TAG:
                value_format = "I" if value_type == LONG_TYPE else "H"
                (value,) = struct.unpack_from(order + value_format, value_bytes)
                return value if value in TURNS else UPRIGHT
    except struct.error:  # The block ends early.
        pass
    return UPRIGHT


def with_upright_annotations(photo: Photo, turn: Turn, upright_size: tuple[int, int]) -> Photo:
    """Turns a photo's boxes and proposals, if they were drawn while its pixels lay sideways.

    They were if `photo.annotated_size` is landscape and `upright_size` (width, height) is portrait,
    or the reverse. Shapes are compared, not sizes, since people annotate smaller copies too.
    """
    if not turn.swap_axes or photo.annotated_size is None:
        return photo
    drawn_width, drawn_height = photo.annotated_size
    width, height = upright_size
    were_drawn_sideways = (drawn_width - drawn_height) * (width - height) < 0
    if not were_drawn_sideways:
        return photo
    boxes = photo.boxes
    if boxes:
        turned = _turn_corners(np.array([box.corners for box in boxes]), turn).tolist()
        boxes = tuple(Box(box.label, tuple(new)) for box, new in zip(boxes, turned, strict=True))
    proposals = None if photo.proposals is None else _turn_corners(photo.proposals, turn)
    return replace(photo, boxes=boxes, proposals=proposals, annotated_size=upright_size)


def _turn_corners(corners: np.ndarray, turn: Turn) -> np.ndarray:
    """Takes corners [regions, 4] from a sideways file's frame to the upright one."""
    # Corners are top, left, bottom and right, so reading them in this order swaps the axes.
    left, top, right, bottom = corners.T
    if turn.flip_rows:
        old_top = top
        top = 1 - bottom
        bottom = 1 - old_top
    if turn.flip_columns:
        old_left = left
        left = 1 - right
        right = 1 - old_left
    return np.stack([top, left, bottom, right], axis=1)
