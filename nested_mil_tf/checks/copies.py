"""Whether two photos are one, by laying one over the other and comparing their fine detail.

Look-alikes share shapes and colours, which is all that a backbone's features can tell. Only a
copy shares the grain too.
"""

import io
from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

# Different photos of real things have a likeness near 0, and an edited copy seldom less than this.
_LEAST_BAR, _HIGHEST_BAR = 0.45, 0.98
# Renders, and parts on one rig, also have all the likenesses between.
_LOOK_ALIKES, _LEAST_LOOK_ALIKE_SHARE, _MOST_UNSURE_SHARE = (0.25, 0.7), 0.007, 0.1
_SURELY_A_COPY = 0.97
_SIDE = 224
_KEY_POINTS, _KEY_POINT_SIDE = 200, 112
_LEAST_MATCHES = 5
_TILES = 6
_LEAST_TILES = 4
_LEAST_OVERLAP = 0.3
# In grey levels: less is what compression leaves of a plain surface.
_LEAST_DETAIL = 0.4
# In grey levels: room for another JPEG library's rounding.
_ROUNDING = 0.25


def small_copy(photo: bytes) -> bytes:
    """All of a photo that `Sketch` needs, as a grey JPEG."""
    encoded = io.BytesIO()
    _grey(photo).save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def is_unedited(photo: bytes, earlier: bytes) -> bool:
    """Whether `earlier` is this very photo, or its `small_copy`."""
    if photo == earlier:
        return True
    ours, theirs = (Sketch.of(own).pixels.astype(int) for own in (small_copy(photo), earlier))
    return ours.shape == theirs.shape and bool(np.abs(ours - theirs).mean() <= _ROUNDING)


def _grey(photo: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(photo))
    image.draft("L", (_SIDE // 2, _SIDE // 2) if max(image.size) >= 2 * _SIDE else image.size)
    grey = image.convert("L")
    grey.thumbnail((_SIDE, _SIDE))
    return grey


class Sketch:
    """A small grey photo, and its key points once they are asked for."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.size = np.array(pixels.shape[::-1])

    @classmethod
    def of(cls, photo: bytes) -> "Sketch":
        return cls(np.asarray(_grey(photo)))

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


def copy_bar(likenesses: np.ndarray) -> float:
    """The likeness from which a photo is a copy, from each training photo's to other cases'."""
    low, high = _LOOK_ALIKES
    unsure = likenesses[(likenesses > low) & (likenesses < _SURELY_A_COPY)]
    has_look_alikes = (unsure < high).sum() > _LEAST_LOOK_ALIKE_SHARE * len(likenesses)
    if not has_look_alikes and len(unsure) <= _MOST_UNSURE_SHARE * len(likenesses):
        return _LEAST_BAR
    return min(float(1 + unsure.max()) / 2, _HIGHEST_BAR)


def likeness(photo: Sketch, earlier: Sketch, enough: float, quarters: int = 0) -> float:
    """From 0 to 1, at the best overlay, or at the first that gives `enough`.

    `quarters` is how often the photo probably has to be turned to the left.
    """
    best = 0.0
    for side, overlay in _overlays(photo, earlier, quarters):
        best = max(best, _agreement(side, earlier, overlay))
        if best >= enough:
            break
    return best


def _overlays(photo: Sketch, earlier: Sketch, quarters: int) -> Iterator[tuple[Sketch, np.ndarray]]:
    """Affine maps [2, 3] onto the earlier photo, the cheap guesses first."""
    turned = photo.turned(quarters)
    scale = earlier.size / turned.size
    corner_to_corner = np.column_stack([np.diag(scale), (scale - 1) / 2])
    yield turned, corner_to_corner
    yield turned.mirrored, corner_to_corner
    # Key points match at any angle, so one set of them serves every turn.
    for side in (photo, photo.mirrored):
        if (overlay := _by_key_points(side, earlier)) is not None:
            yield side, overlay


def _by_key_points(photo: Sketch, earlier: Sketch) -> np.ndarray | None:
    (places, descriptors), (earlier_places, theirs) = photo.key_points, earlier.key_points
    if descriptors is None or theirs is None or min(len(descriptors), len(theirs)) < _LEAST_MATCHES:
        return None
    nearest_two = cv2.BFMatcher().knnMatch(descriptors, theirs, k=2)
    matches = [first for first, second in nearest_two if first.distance < 0.8 * second.distance]
    if len(matches) < _LEAST_MATCHES:
        return None
    overlay, fitting = cv2.estimateAffine2D(
        places[[match.queryIdx for match in matches]],
        earlier_places[[match.trainIdx for match in matches]],
        ransacReprojThreshold=2,
        maxIters=500,
    )
    if overlay is None or fitting.sum() < _LEAST_MATCHES:
        return None
    stretches = np.linalg.svd(overlay[:, :2], compute_uv=False)
    return overlay if stretches[1] > 0.2 and stretches[0] < min(5, 2 * stretches[1]) else None


def _agreement(photo: Sketch, earlier: Sketch, overlay: np.ndarray) -> float:
    """The correlation that two thirds of the detailed tiles reach; a caption spoils the rest."""
    if np.linalg.det(overlay[:, :2]) > 1:  # Compare at the coarser of the two resolutions.
        photo, earlier, overlay = earlier, photo, cv2.invertAffineTransform(overlay)
    size = earlier.size.tolist()
    laid = cv2.warpAffine(
        photo.pixels.astype(np.float32), overlay, size, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpAffine(np.ones_like(photo.pixels), overlay, size, flags=cv2.INTER_NEAREST)
    inside = cv2.erode(covered, np.ones((7, 7), np.uint8), borderValue=(0,)).astype(np.float32)
    if inside.mean() < _LEAST_OVERLAP:
        return 0.0
    ours, theirs = (_detail(own) * inside for own in (laid, earlier.pixels.astype(np.float32)))

    def by_tile(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, (_TILES, _TILES), interpolation=cv2.INTER_AREA)

    share, energies = by_tile(inside), np.stack([by_tile(ours**2), by_tile(theirs**2)])
    telling = (share > 0.3) & (energies.max(axis=0) > share * _LEAST_DETAIL**2)
    if telling.sum() < _LEAST_TILES:
        return 0.0
    correlations = by_tile(ours * theirs) / np.sqrt(energies.prod(axis=0) + 1e-9)
    return max(float(np.quantile(correlations[telling], 1 / 3)), 0.0)


def _detail(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), 0.9) - cv2.GaussianBlur(pixels, (0, 0), 2.2)
