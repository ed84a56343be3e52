"""Whether two photos are one, by laying one over the other and comparing their fine detail.

Look-alikes share shapes and colours, which is all that a backbone's features can tell. Only a
copy shares the grain too.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from nested_mil_tf.review.sketch import Sketch

# Different photos of real things have a likeness near 0, and an edited copy seldom less than this.
_LEAST_BAR, _HIGHEST_BAR = 0.45, 0.98
# Renders, and parts on one rig, also have all the likenesses between.
_LOOK_ALIKES, _LEAST_LOOK_ALIKE_SHARE, _MOST_UNSURE_SHARE = (0.25, 0.7), 0.007, 0.1
_SURELY_A_COPY = 0.97
_LEAST_MATCHES = 5
_TILES = 6
_LEAST_TILES = 4
_LEAST_OVERLAP = 0.3
# In grey levels: less is what compression leaves of a plain surface.
_LEAST_DETAIL = 0.4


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
