"""Writes a photo index of any cases, without records or a run."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nested_mil_tf.review.reuse.neighbours import Neighbours
from nested_mil_tf.review.reuse.photo_index import Listing, pictures_path, write_listing
from nested_mil_tf.review.reuse.sought import SoughtCase


def write_index(folder: Path, cases: Iterable[SoughtCase]) -> None:
    """Writes an index of these cases, whose photos must all have a fingerprint."""
    ids, photos = zip(*((case.id, photo) for case in cases for photo in case.photos), strict=True)
    folder.mkdir(parents=True, exist_ok=True)
    Path(pictures_path(str(folder))).write_bytes(b"".join(photo.jpeg for photo in photos))
    lengths = np.array([len(photo.jpeg) for photo in photos])
    by_content = Neighbours()
    by_content.add(np.array([photo.fingerprint for photo in photos]))
    by_outline = Neighbours()
    by_outline.add(np.array([photo.outline for photo in photos]))
    listing = Listing(
        cases=ids,
        names=[photo.name for photo in photos],
        hashes=np.array([photo.hash for photo in photos], np.uint64),
        ood_scores=np.zeros(len(photos)),
        by_content=by_content,
        by_outline=by_outline,
        ranges=np.column_stack([np.cumsum(lengths) - lengths, lengths]),
    )
    write_listing(str(folder), listing)
