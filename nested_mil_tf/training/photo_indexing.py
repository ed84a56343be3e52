"""Writes a run's index of its photos, and fits the similarity from which a photo is a copy."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from nested_mil_tf.inference.held_out import save_edited_copies
from nested_mil_tf.review.reuse.cached_photos import (
    colour_fingerprints,
    outlines_and_thumbnails,
    photo_names,
)
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH
from nested_mil_tf.review.reuse.neighbours import Neighbours
from nested_mil_tf.review.reuse.photo_index import (
    Listing,
    PhotoIndex,
    other_cases_folder,
    pictures_path,
    write_listing,
)
from nested_mil_tf.review.reuse.similarity import HIGHEST_THRESHOLD, fit_copy_threshold
from nested_mil_tf.review.reuse.sought import SoughtCase, short_hash
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records import storage
from tf_records.records import Records

_PHOTOS_FOR_THE_COPY_THRESHOLD = 500


class DescribedRows(NamedTuple):
    """What a model says of all the photos of some bags."""

    rows: np.ndarray
    fingerprints: np.ndarray
    ood_scores: np.ndarray


def index_photos(
    run: RunFolder,
    records: Records,
    described: Iterable[DescribedRows],
    bags: np.ndarray,
    seed: int,
) -> float:
    """Indexes every photo of the records, and returns the copy threshold, fitted on the `bags`.

    The photos that are not `described`, such as the test's, go into a second index by their
    colours. So many unlabelled cases need no backbone, and have no effect on the threshold.
    """
    by_content = Neighbours()
    row_batches = []
    score_batches = []
    for batch in described:
        is_usable = batch.fingerprints.any(axis=1)
        by_content.add(batch.fingerprints[is_usable])
        row_batches.append(batch.rows[is_usable])
        score_batches.append(batch.ood_scores[is_usable])
    rows = np.concatenate(row_batches)
    _write_index(run.photo_index, records, rows, by_content, np.concatenate(score_batches))

    other_rows = np.setdiff1d(np.arange(records.row_count), rows, assume_unique=True)
    if len(other_rows):
        by_content = Neighbours()
        by_content.add(colour_fingerprints(records, other_rows))
        no_scores = np.zeros(len(other_rows))
        folder = other_cases_folder(run.photo_index)
        _write_index(folder, records, other_rows, by_content, no_scores)
    del by_content  # The index is about to be read, and need not be held twice.

    with PhotoIndex(run.photo_index) as index:
        threshold, similarities = _fit_threshold(index, records, bags, seed)
    save_edited_copies(_share_with_edited_copies(records, bags, similarities, threshold), run)
    return threshold


def _write_index(
    folder: str, records: Records, rows: np.ndarray, by_content: Neighbours, ood_scores: np.ndarray
) -> None:
    """Writes an index of these rows' photos, with a thumbnail of each."""
    outlines = np.empty((len(rows), FINGERPRINT_WIDTH), np.float16)
    ranges = np.empty((len(rows), 2), np.int64)
    end = 0
    with storage.new_file(pictures_path(folder)) as pictures:
        for positions, outline, jpeg in outlines_and_thumbnails(records, rows):
            for position in positions:
                outlines[position] = outline
                ranges[position] = end, len(jpeg)
            end += pictures.write(jpeg)
    by_outline = Neighbours()
    by_outline.add(outlines)
    del outlines

    bags, _ = records.locate(rows)
    cases = [records.entries[bag].id for bag in bags.tolist()]
    hashes = np.fromiter(
        (short_hash(records.photo_hashes[row]) for row in rows.tolist()), np.uint64
    )
    names = list(photo_names(records, rows))
    write_listing(folder, Listing(cases, names, hashes, ood_scores, by_content, by_outline, ranges))


def _fit_threshold(
    index: PhotoIndex, records: Records, bags: np.ndarray, seed: int
) -> tuple[float, dict[int, list[float]]]:
    """Returns the copy threshold, and what it was fitted on.

    That is, for a sample of the bags, each photo's highest similarity to a photo of another case.
    """
    sample = {}
    photo_count = 0
    for bag in np.random.default_rng(seed).permutation(bags):
        case = SoughtCase.of(records.read(bag))
        if index.recall(case):
            sample[bag] = case
            photo_count += len(case.photos)
        if photo_count >= _PHOTOS_FOR_THE_COPY_THRESHOLD:
            break
    candidates = index.candidates(list(sample.values()))

    def highest_similarities(case: SoughtCase, by_key_points: bool) -> list[float]:
        highest = []
        for photo in case.photos:
            keys = [candidate.key for candidate in candidates[photo]]
            scores = [
                index.similarity(photo, key, HIGHEST_THRESHOLD, by_key_points) for key in keys
            ]
            highest.append(max(scores, default=0.0))
        return highest

    # Among look-alikes most photos have candidates, and key points would take long. There the
    # photos as they lie often show that the threshold must be as high as it can be.
    for by_key_points in (False, True):
        similarities = {bag: highest_similarities(sample[bag], by_key_points) for bag in sample}
        threshold = fit_copy_threshold(np.array(list(chain(*similarities.values()))))
        if threshold == HIGHEST_THRESHOLD:
            break
    return threshold, similarities


def _share_with_edited_copies(
    records: Records, bags: np.ndarray, similarities: dict[int, list[float]], threshold: float
) -> float:
    """Estimates the share of cases that will be flagged for an edited copy of another's photo.

    It counts the sampled cases in `similarities` with a photo that reaches the `threshold`. Cases
    with an exact copy are left out, since the records' hashes already show those.
    """
    cases_by_hash = Counter(
        digest for bag in bags for digest in set(records.entries[bag].photo_hashes)
    )
    alike_cases = 0
    for bag, photo_similarities in similarities.items():
        has_exact_copy = any(
            cases_by_hash[digest] > 1 for digest in records.entries[bag].photo_hashes
        )
        if max(photo_similarities, default=0) >= threshold and not has_exact_copy:
            alike_cases += 1
    # A copy and its original are both alike, and only the later one is flagged.
    return alike_cases / 2 / max(len(similarities), 1)
