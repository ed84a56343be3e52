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
_KEY_POINT_IMAGE_SIDE = 176
# For each pixel along the longer side.
_KEY_POINTS_A_PIXEL = 1.7
# ORB's settings, for a picture far smaller than its defaults assume. The least contrast is low, so
# that skin and paint have key points too.
_ORB_SETTINGS = {"nlevels": 4, "edgeThreshold": 8, "patchSize": 19, "fastThreshold": 7}


class KeyPoints(NamedTuple):
    """A thumbnail's ORB key points."""

    positions: np.ndarray
    """[points, 2]: x and y, in the thumbnail's pixels."""
    descriptors: np.ndarray | None
    """[points, 32] bytes, or None if there are no points."""


class Thumbnail:
    """A small grey photo. What a comparison needs of it is worked out once, when asked for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.size = np.array(pixels.shape[::-1])
        """Width and height."""

    @classmethod
    def decode(cls, photo: bytes) -> "Thumbnail":
        """Returns the thumbnail of an encoded photo."""
        image = Image.open(io.BytesIO(photo))
        if image.format == "JPEG" and max(image.size) <= _SIDE:
            # OpenCV gives the same pixels as Pillow, and starts sooner.
            flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
            if (pixels := cv2.imdecode(np.frombuffer(photo, np.uint8), flags)) is not None:
                return cls(pixels)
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
        return Thumbnail(cv2.flip(self.pixels, 1))

    @cached_property
    def detail(self) -> np.ndarray:
        return fine_detail(self.pixels.astype(np.float32))

    @cached_property
    def key_points(self) -> KeyPoints:
        """Returns its ORB key points, which are found in a still smaller copy to save time."""
        scale = min(_KEY_POINT_IMAGE_SIDE / self.size.max(), 1)
        small_size = np.maximum(np.round(self.size * scale), 1).astype(int)
        if small_size.min() <= 2 * _ORB_SETTINGS["edgeThreshold"]:
            return KeyPoints(np.zeros((0, 2), np.float32), None)
        small = cv2.resize(self.pixels, small_size.tolist(), interpolation=cv2.INTER_AREA)
        # At full contrast, so that a paler copy has the same key points.
        cv2.normalize(small, small, 0, 255, cv2.NORM_MINMAX)
        orb = cv2.ORB.create(round(_KEY_POINTS_A_PIXEL * small_size.max()), **_ORB_SETTINGS)
        points, descriptors = orb.detectAndCompute(small, None)
        in_small = np.reshape(cv2.KeyPoint.convert(points), (-1, 2))
        # Scaled from the small copy's pixel centres to the thumbnail's.
        positions = (in_small + 0.5) * self.size / small_size - 0.5
        return KeyPoints(positions.astype(np.float32), descriptors)


def fine_detail(pixels: np.ndarray) -> np.ndarray:
    """Returns a difference of Gaussians, which drops both shapes and single pixels' noise."""
    return cv2.GaussianBlur(pixels, (0, 0), 0.9) - cv2.GaussianBlur(pixels, (0, 0), 2.2)
