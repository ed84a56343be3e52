"""Whether two photos are one, by aligning them and correlating their fine detail.

Look-alikes share shapes and colours, which is all that a fingerprint can tell. Only a copy shares
the fine detail too.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import cv2
import numpy as np

from nested_mil_tf.review.reuse.thumbnail import Thumbnail, fine_detail

# Different photos of real things score near 0, and an edited copy seldom less than this.
LOWEST_THRESHOLD = 0.45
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
_MATCH_RATIO = 0.85
_RANSAC_TRIES = 200
# An edit scales a photo by at most this, and stretches one side by at most this over the other.
_MOST_SCALING = 5
_MOST_STRETCH = 2

_TILES_A_SIDE = 6
_LEAST_TILES = 4
_LEAST_OVERLAP = 0.3
# So many pixels along the edge of the overlap are not compared.
_EDGE = 3
_EDGE_KERNEL = np.ones((2 * _EDGE + 1, 2 * _EDGE + 1), np.uint8)
# In grey levels. A tile with less detail is a plain surface with compression noise, and is skipped.
_LEAST_DETAIL = 0.4

# Photos that are so alike as they lie can't be aligned any better.
_ALIGNED_ALREADY = 0.9
# Key points align to about a pixel. That is refined if it gives this share of what is enough.
_WORTH_REFINING = 0.5
_REFINING_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)
_REFINING_BLUR = 3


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
        return LOWEST_THRESHOLD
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
    best = 0.0
    for orientation in orientations:
        best = max(best, _corner_to_corner(photo.oriented(orientation), earlier))
        if best >= enough:
            return best
    if best >= _ALIGNED_ALREADY or not by_key_points:
        return best
    # Key points match at any angle, so no turn is tried.
    for variant in (photo, photo.mirrored):
        best = max(best, _by_key_points(variant, earlier, enough))
        if best >= enough:
            break
    return best


def _corner_to_corner(photo: Thumbnail, earlier: Thumbnail) -> float:
    """Returns the photos' similarity when one is stretched over the whole of the other."""
    smaller, larger = sorted([earlier, photo], key=lambda thumbnail: thumbnail.pixels.size)
    if larger.pixels.shape == smaller.pixels.shape:
        stretched = larger.detail
    else:
        stretched = fine_detail(cv2.resize(larger.pixels.astype(np.float32), smaller.size.tolist()))
    overlap = np.zeros_like(stretched)
    overlap[_EDGE:-_EDGE, _EDGE:-_EDGE] = 1
    return _detail_correlation(stretched, smaller.detail, overlap)


def _by_key_points(photo: Thumbnail, earlier: Thumbnail, enough: float) -> float:
    """Returns the photos' similarity when their key points are laid over each other."""
    transform = _align_by_key_points(photo, earlier)
    if transform is None:
        return 0.0
    if np.linalg.det(transform[:, :2]) > 1:  # Compare at the coarser of the two resolutions.
        photo, earlier = earlier, photo
        transform = cv2.invertAffineTransform(transform)
    score = _laid_over(photo, earlier, transform)
    if _WORTH_REFINING * enough <= score < enough:
        # OpenCV raises where the steps don't converge.
        with suppress(cv2.error):
            start = transform.astype(np.float32)
            everywhere = np.ones_like(earlier.pixels)
            _, refined = cv2.findTransformECC(
                photo.pixels,
                earlier.pixels,
                start,
                cv2.MOTION_AFFINE,
                _REFINING_STEPS,
                everywhere,
                _REFINING_BLUR,
            )
            score = max(score, _laid_over(photo, earlier, refined))
    return score


def _align_by_key_points(photo: Thumbnail, earlier: Thumbnail) -> np.ndarray | None:
    """Returns the affine map that RANSAC fits to matching key points, if an edit could make it."""
    ours = photo.key_points
    theirs = earlier.key_points
    if ours.descriptors is None or theirs.descriptors is None:
        return None
    if min(len(ours.descriptors), len(theirs.descriptors)) < _LEAST_MATCHES:
        return None

    distances, nearest_two = cv2.batchDistance(
        ours.descriptors, theirs.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    is_match = distances[:, 0] < _MATCH_RATIO * distances[:, 1]
    if is_match.sum() < _LEAST_MATCHES:
        return None
    transform, is_inlier = cv2.estimateAffine2D(
        ours.positions[is_match],
        theirs.positions[nearest_two[is_match, 0].astype(int)],
        ransacReprojThreshold=2.5,
        maxIters=_RANSAC_TRIES,
    )
    if transform is None or is_inlier.sum() < _LEAST_MATCHES:
        return None

    larger_scale, smaller_scale = np.linalg.svd(transform[:, :2], compute_uv=False)
    if smaller_scale <= 1 / _MOST_SCALING or larger_scale >= _MOST_SCALING:
        return None
    return transform if larger_scale < _MOST_STRETCH * smaller_scale else None


def _laid_over(photo: Thumbnail, earlier: Thumbnail, transform: np.ndarray) -> float:
    """Returns the photos' similarity under an affine map [2, 3] of the first onto the second."""
    size = earlier.size.tolist()
    aligned = cv2.warpAffine(
        photo.pixels.astype(np.float32), transform, size, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpAffine(np.ones_like(photo.pixels), transform, size, flags=cv2.INTER_NEAREST)
    overlap = cv2.erode(covered, _EDGE_KERNEL, borderValue=(0,)).astype(np.float32)
    return _detail_correlation(fine_detail(aligned), earlier.detail, overlap)


def _detail_correlation(ours: np.ndarray, theirs: np.ndarray, overlap: np.ndarray) -> float:
    """Returns how well two aligned photos' fine detail correlates where `overlap` is 1.

    The correlation is taken tile by tile, and the result is what two thirds of the tiles with
    detail reach, since a caption may spoil the rest.
    """
    if cv2.countNonZero(overlap) < _LEAST_OVERLAP * overlap.size:
        return 0.0
    ours = ours * overlap
    theirs = theirs * overlap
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


def _tile_means(values: np.ndarray) -> np.ndarray:
    """Returns the mean of each tile, for a grid of `_TILES_A_SIDE` tiles each way."""
    height, width = values.shape
    return _tile_weights(height) @ values @ _tile_weights(width).T


@cache
def _tile_weights(length: int) -> np.ndarray:
    """Returns [_TILES_A_SIDE, length]: each pixel's share of each tile, along one side."""
    pixels = np.eye(length, dtype=np.float32)
    return cv2.resize(pixels, (length, _TILES_A_SIDE), interpolation=cv2.INTER_AREA)
