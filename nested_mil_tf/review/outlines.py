"""A second print of a photo, from its light and shade alone.

Among look-alikes a backbone's print is moved more by a frame or a filter than by the subject.
This one ignores those, and is lost by a crop, which the backbone's is not.
"""

import cv2
import numpy as np

from nested_mil_tf.review.neighbours import PRINT_WIDTH

_REDUCED_SIDE, _SIDE = 56, 32
# Captions, and the corners that turning leaves empty, lie near the edge.
_MARGIN = 0.15
_PLAIN_LINE = 4.0
_DOWN, _ACROSS = np.indices((_SIDE, _SIDE)).reshape(2, -1)
_WAVES = np.argsort(np.hypot(_DOWN, _ACROSS), kind="stable")[3 : 3 + PRINT_WIDTH]
_SPEEDS = np.hypot(_DOWN, _ACROSS)[_WAVES]
MIRRORING = np.where(_ACROSS[_WAVES] % 2, -1, 1).astype(np.float32)
"""Times an outline, that of the mirrored photo."""


def outlines(grey: np.ndarray) -> np.ndarray:
    """[4, PRINT_WIDTH]: of the photo as it is, and after each quarter turn to the left."""
    scale = 1 / max(min(grey.shape) // _REDUCED_SIDE, 1)
    reduced = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pixels = _unframed(reduced.astype(np.float32))
    top, left = (round(_MARGIN * side) for side in pixels.shape)
    middle = pixels[top : -top or None, left : -left or None]
    small = cv2.resize(middle, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return np.stack([_outline(np.rot90(small, quarters)) for quarters in range(4)])


def _outline(pixels: np.ndarray) -> np.ndarray:
    """The slow waves, with the faster ones made as loud."""
    waves = cv2.dct(np.ascontiguousarray(pixels)).ravel()
    evened = waves[_WAVES] * _SPEEDS
    # A print of zeros has no direction to search in.
    return (evened / (np.linalg.norm(evened) + 1e-6) + 1e-4).astype(np.float32)


def _unframed(pixels: np.ndarray) -> np.ndarray:
    """Without the outer lines that are all of the corner's shade, if opposite sides have them."""
    differs = np.abs(pixels - pixels[0, 0]) > _PLAIN_LINE
    kept = []
    for marks in (differs.mean(axis=1) > 0.3, differs.mean(axis=0) > 0.3):
        lines = np.flatnonzero(marks)
        is_framed = len(lines) > len(marks) / 3 and lines[0] > 0 and lines[-1] < len(marks) - 1
        kept.append(slice(lines[0], lines[-1] + 1) if is_framed else slice(None))
    return pixels[tuple(kept)]
