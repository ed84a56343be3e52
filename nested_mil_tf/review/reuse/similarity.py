"""Whether two photos are one, by aligning them and correlating their fine detail.

Look-alikes share shapes and colours, which is all that a fingerprint can tell. Only a copy shares
the fine detail too.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

import cv2
import numpy as np

from nested_mil_tf.review.reuse.thumbnail import Thumbnail

# Different photos of real things score near 0, and an edited copy seldom less than this.
_LOWEST_THRESHOLD = 0.45
HIGHEST_THRESHOLD = 0.98
# Look-alikes are different photos with much the same detail, such as renders, or parts that were
# photographed on one rig. A similarity in this range is a sign of them.
_LOOK_ALIKE_FROM = 0.25
_LOOK_ALIKE_BELOW = 0.7
_SURELY_A_COPY = 0.97
# The lowest threshold is used only if at most these shares of the training photos lie in that
# range, and between its start and `_SURELY_A_COPY`.
_MOST_LOOK_ALIKE_SHARE = 0.007
_MOST_UNSURE_SHARE = 0.1

_LEAST_MATCHES = 5
# Lowe's ratio test: a key point's best match must be this much nearer than its second best.
_MATCH_RATIO = 0.8
# An edit scales a photo by at most this, and stretches one side by at most this over the other.
_MOST_SCALING = 5
_MOST_STRETCH = 2

_TILES_A_SIDE = 6
_LEAST_TILES = 4
_LEAST_OVERLAP = 0.3
_EDGE_KERNEL = np.ones((7, 7), np.uint8)
# In grey levels. A tile with less detail is a plain surface with compression noise, and is skipped.
_LEAST_DETAIL = 0.4

_Alignment = tuple[Thumbnail, np.ndarray]
"""A photo, perhaps turned or mirrored, and an affine map [2, 3] from it onto the earlier one."""


def fit_copy_threshold(similarities: np.ndarray) -> float:
    """Returns the similarity from which a photo counts as a copy.

    `similarities` holds each training photo's highest similarity to a photo of another case. If
    many are too high for unrelated photos and too low for sure copies, the data has look-alikes.
    The threshold is then halfway between the highest of those and 1, so that they are not flagged.
    """
    is_unsure = (similarities > _LOOK_ALIKE_FROM) & (similarities < _SURELY_A_COPY)
    unsure = similarities[is_unsure]
    look_alikes = (unsure < _LOOK_ALIKE_BELOW).sum()
    count = len(similarities)
    if look_alikes <= _MOST_LOOK_ALIKE_SHARE * count and len(unsure) <= _MOST_UNSURE_SHARE * count:
        return _LOWEST_THRESHOLD
    return min(float(1 + unsure.max()) / 2, HIGHEST_THRESHOLD)


def similarity(
    photo: Thumbnail,
    earlier: Thumbnail,
    enough: float,
    orientations: Sequence[int],
    by_key_points: bool = True,
) -> float:
    """Returns how alike the photos are, from 0 to 1, at their best alignment.

    It stops at the first alignment that gives `enough`. The whole photo is laid over the whole
    earlier one in each of the `orientations`. Then key points, which take ten times as long, find
    a crop, a frame or any angle.
    """
    alignments = _corner_to_corner(photo, earlier, orientations)
    if by_key_points:
        alignments = chain(alignments, _by_key_points(photo, earlier))
    best = 0.0
    for variant, transform in alignments:
        best = max(best, _detail_correlation(variant, earlier, transform))
        if best >= enough:
            break
    return best


def _corner_to_corner(
    photo: Thumbnail, earlier: Thumbnail, orientations: Sequence[int]
) -> Iterator[_Alignment]:
    """Yields the maps that stretch the whole photo over the whole earlier one."""
    for orientation in orientations:
        variant = photo.oriented(orientation)
        across, down = earlier.size / variant.size
        # The offsets are because coordinates are those of pixels' centres.
        yield variant, np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])


def _by_key_points(photo: Thumbnail, earlier: Thumbnail) -> Iterator[_Alignment]:
    """Yields the maps that key points give. They match at any angle, so no turn is tried."""
    for variant in (photo, photo.mirrored):
        transform = _align_by_key_points(variant, earlier)
        if transform is not None:
            yield variant, transform


def _align_by_key_points(photo: Thumbnail, earlier: Thumbnail) -> np.ndarray | None:
    """Returns the affine map that RANSAC fits to matching key points, if an edit could make it."""
    ours = photo.key_points
    theirs = earlier.key_points
    if ours.descriptors is None or theirs.descriptors is None:
        return None
    if min(len(ours.descriptors), len(theirs.descriptors)) < _LEAST_MATCHES:
        return None

    nearest_two = cv2.BFMatcher().knnMatch(ours.descriptors, theirs.descriptors, k=2)
    matches = [
        best for best, second in nearest_two if best.distance < _MATCH_RATIO * second.distance
    ]
    if len(matches) < _LEAST_MATCHES:
        return None
    transform, is_inlier = cv2.estimateAffine2D(
        ours.positions[[match.queryIdx for match in matches]],
        theirs.positions[[match.trainIdx for match in matches]],
        ransacReprojThreshold=2,
        maxIters=500,
    )
    if transform is None or is_inlier.sum() < _LEAST_MATCHES:
        return None

    larger_scale, smaller_scale = np.linalg.svd(transform[:, :2], compute_uv=False)
    if smaller_scale <= 1 / _MOST_SCALING or larger_scale >= _MOST_SCALING:
        return None
    return transform if larger_scale < _MOST_STRETCH * smaller_scale else None


def _detail_correlation(photo: Thumbnail, earlier: Thumbnail, transform: np.ndarray) -> float:
    """Lays the photo over the earlier one, and returns how well their fine detail correlates.

    The correlation is taken tile by tile, and the result is what two thirds of the tiles with
    detail reach, since a caption may spoil the rest.
    """
    if np.linalg.det(transform[:, :2]) > 1:  # Compare at the coarser of the two resolutions.
        photo, earlier = earlier, photo
        transform = cv2.invertAffineTransform(transform)
    size = earlier.size.tolist()
    aligned = cv2.warpAffine(
        photo.pixels.astype(np.float32), transform, size, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpAffine(np.ones_like(photo.pixels), transform, size, flags=cv2.INTER_NEAREST)
    overlap = cv2.erode(covered, _EDGE_KERNEL, borderValue=(0,)).astype(np.float32)
    if overlap.mean() < _LEAST_OVERLAP:
        return 0.0

    ours = _fine_detail(aligned) * overlap
    theirs = _fine_detail(earlier.pixels.astype(np.float32)) * overlap
    overlap_by_tile = _tile_means(overlap)
    our_energy = _tile_means(ours**2)
    their_energy = _tile_means(theirs**2)
    has_detail = np.maximum(our_energy, their_energy) > overlap_by_tile * _LEAST_DETAIL**2
    is_compared = (overlap_by_tile > _LEAST_OVERLAP) & has_detail
    if is_compared.sum() < _LEAST_TILES:
        return 0.0
    correlations = _tile_means(ours * theirs) / np.sqrt(our_energy * their_energy + 1e-9)
    ordered = np.sort(correlations[is_compared])
    # The lower tercile. `np.quantile` would take as long as all the rest.
    return max(float(np.interp((len(ordered) - 1) / 3, range(len(ordered)), ordered)), 0.0)


def _fine_detail(pixels: np.ndarray) -> np.ndarray:
    """Returns a difference of Gaussians, which drops both shapes and single pixels' noise."""
    return cv2.GaussianBlur(pixels, (0, 0), 0.9) - cv2.GaussianBlur(pixels, (0, 0), 2.2)


def _tile_means(values: np.ndarray) -> np.ndarray:
    """Returns the mean of each tile, for a grid of `_TILES_A_SIDE` tiles each way."""
    height, width = values.shape
    return _tile_weights(height) @ values @ _tile_weights(width).T


@cache
def _tile_weights(length: int) -> np.ndarray:
    """Returns [_TILES_A_SIDE, length]: each pixel's share of each tile, along one side."""
    pixels = np.eye(length, dtype=np.float32)
    return cv2.resize(pixels, (length, _TILES_A_SIDE), interpolation=cv2.INTER_AREA)
