"""All that the search for reused photos needs of one, from a single decoding."""

import io
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from nested_mil_tf.review.outlines import outlines

_SIDE = 224
_KEY_POINTS, _KEY_POINT_SIDE = 200, 112
# In grey levels.
_ROUNDING = 0.25


class Sketch:
    """A small grey photo. What follows from it is worked out once, when it is asked for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.size = np.array(pixels.shape[::-1])

    @classmethod
    def of(cls, photo: bytes) -> "Sketch":
        image = Image.open(io.BytesIO(photo))
        image.draft("L", (_SIDE // 2, _SIDE // 2) if max(image.size) >= 2 * _SIDE else image.size)
        grey = image.convert("L")
        grey.thumbnail((_SIDE, _SIDE))
        return cls(np.asarray(grey))

    @cached_property
    def encoded(self) -> bytes:
        """As a JPEG, to keep."""
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "JPEG", quality=85)
        return file.getvalue()

    @cached_property
    def outlines(self) -> np.ndarray:
        return outlines(self.pixels)

    def is_kept_as(self, kept: bytes) -> bool:
        """Whether that is `encoded`, perhaps by another release of the JPEG library."""
        if self.encoded == kept:
            return True
        ours, theirs = (Sketch.of(own).pixels.astype(int) for own in (self.encoded, kept))
        return ours.shape == theirs.shape and bool(np.abs(ours - theirs).mean() <= _ROUNDING)

    def turned(self, quarters: int) -> "Sketch":
        """To the left."""
        return Sketch(np.ascontiguousarray(np.rot90(self.pixels, quarters))) if quarters else self

    @cached_property
    def mirrored(self) -> "Sketch":
        return _Mirrored(self)

    @cached_property
    def key_points(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Places [points, 2] and descriptors. The low bar for contrast is for skin and paint."""
        scale = min(_KEY_POINT_SIDE / self.size.max(), 1)
        size = np.maximum(np.round(self.size * scale), 1).astype(int)
        smaller = cv2.resize(self.pixels, size.tolist(), interpolation=cv2.INTER_AREA)
        sift = cv2.SIFT.create(_KEY_POINTS, contrastThreshold=0.005)
        points, descriptors = sift.detectAndCompute(smaller, None)
        # OpenCV finds them in an enlarged photo, which puts them a quarter of a pixel too far on.
        places = np.array([point.pt for point in points]).reshape(-1, 2) - 0.25
        return ((places + 0.5) * self.size / size - 0.5).astype(np.float32), descriptors


class _Mirrored(Sketch):
    def __init__(self, original: Sketch) -> None:
        super().__init__(np.ascontiguousarray(original.pixels[:, ::-1]))
        self._original = original

    @cached_property
    def key_points(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Mirroring turns a descriptor's 4 rows and its 8 directions round."""
        places, descriptors = self._original.key_points
        if descriptors is None:
            return places, None
        turned = descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)]
        mirrored = np.column_stack([self.size[0] - 1 - places[:, 0], places[:, 1]])
        return mirrored.astype(np.float32), np.ascontiguousarray(turned.reshape(-1, 128))
