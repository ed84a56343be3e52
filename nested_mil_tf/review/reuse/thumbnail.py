"""A small grey copy of a photo, which is all that comparing two photos needs."""

import io
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from nested_mil_tf.review.reuse.fingerprints import outline_fingerprint

_SIDE = 224
_JPEG_QUALITY = 85
# In grey levels: how far two releases of the JPEG library may differ, on average.
_JPEG_TOLERANCE = 0.25
_MOST_KEY_POINTS = 200
_KEY_POINT_IMAGE_SIDE = 112
# Far below OpenCV's default, so that skin and paint have key points too.
_KEY_POINT_CONTRAST = 0.005


class KeyPoints(NamedTuple):
    """A thumbnail's SIFT key points."""

    positions: np.ndarray
    """[points, 2]: x and y, in the thumbnail's pixels."""
    descriptors: np.ndarray | None
    """[points, 128], or None if there are no points."""


class Thumbnail:
    """A small grey photo. Its key points are found once, when they are first asked for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.size = np.array(pixels.shape[::-1])
        """Width and height."""

    @classmethod
    def decode(cls, photo: bytes) -> "Thumbnail":
        """Returns the thumbnail of an encoded photo."""
        image = Image.open(io.BytesIO(photo))
        # A large JPEG is decoded at a fraction of its size, which is much quicker.
        is_large = max(image.size) >= 2 * _SIDE
        image.draft("L", (_SIDE // 2, _SIDE // 2) if is_large else image.size)
        grey = image.convert("L")
        grey.thumbnail((_SIDE, _SIDE))
        return cls(np.asarray(grey))

    def jpeg(self) -> bytes:
        """Returns the thumbnail in the form in which an index keeps it."""
        _, encoded = cv2.imencode(".jpg", self.pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
        return encoded.tobytes()

    def outline(self) -> np.ndarray:
        return outline_fingerprint(self.pixels)

    def has_pixels_of(self, other: "Thumbnail") -> bool:
        """Whether the two differ no more than two JPEG libraries' copies of one photo do."""
        if self.pixels.shape != other.pixels.shape:
            return False
        return (
            cv2.norm(self.pixels, other.pixels, cv2.NORM_L1) <= _JPEG_TOLERANCE * self.pixels.size
        )

    def oriented(self, orientation: int) -> "Thumbnail":
        """Returns the thumbnail turned and mirrored, as `in_every_orientation` numbers that."""
        is_mirrored, quarter_turns = divmod(orientation, 4)
        turned = self
        if quarter_turns:
            turned = Thumbnail(np.ascontiguousarray(np.rot90(self.pixels, quarter_turns)))
        return turned.mirrored if is_mirrored else turned

    @cached_property
    def mirrored(self) -> "Thumbnail":
        return _MirroredThumbnail(self)

    @cached_property
    def key_points(self) -> KeyPoints:
        """Returns its SIFT key points, which are found in a still smaller copy to save time."""
        scale = min(_KEY_POINT_IMAGE_SIDE / self.size.max(), 1)
        small_size = np.maximum(np.round(self.size * scale), 1).astype(int)
        small = cv2.resize(self.pixels, small_size.tolist(), interpolation=cv2.INTER_AREA)
        sift = cv2.SIFT.create(_MOST_KEY_POINTS, contrastThreshold=_KEY_POINT_CONTRAST)
        points, descriptors = sift.detectAndCompute(small, None)
        # OpenCV finds them in an enlarged photo, which puts them a quarter of a pixel too far on.
        in_small = np.array([point.pt for point in points]).reshape(-1, 2) - 0.25
        # Scaled from the small copy's pixel centres to the thumbnail's.
        positions = (in_small + 0.5) * self.size / small_size - 0.5
        return KeyPoints(positions.astype(np.float32), descriptors)


class _MirroredThumbnail(Thumbnail):
    """A thumbnail flipped left to right, whose key points need no second search."""

    def __init__(self, original: Thumbnail) -> None:
        super().__init__(np.ascontiguousarray(original.pixels[:, ::-1]))
        self._original = original

    @cached_property
    def key_points(self) -> KeyPoints:
        """Returns the original's key points, mirrored.

        A SIFT descriptor is 4 x 4 cells of 8 directions. Mirroring reverses the cells' rows and
        the directions.
        """
        positions, descriptors = self._original.key_points
        if descriptors is None:
            return KeyPoints(positions, None)
        cells = descriptors.reshape(-1, 4, 4, 8)
        mirrored_cells = cells[:, ::-1, :, -np.arange(8)]
        mirrored_positions = np.column_stack([self.size[0] - 1 - positions[:, 0], positions[:, 1]])
        return KeyPoints(
            mirrored_positions.astype(np.float32),
            np.ascontiguousarray(mirrored_cells.reshape(-1, 128)),
        )
