"""Tiny bags and records."""

import io
import zlib

import joblib
import numpy as np
from PIL import Image

from tf_records.bag import Bag, Photo, Source, Vectors
from tf_records.writing.writer import write_records

PHOTO_SIDE = 32
VECTOR_WIDTH = 6


def noise_photo(name, sub_bag="all", **annotations):
    """Its pixels follow from its name."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    coarse = random.integers(256, size=(PHOTO_SIDE // 4, PHOTO_SIDE // 4, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((PHOTO_SIDE, PHOTO_SIDE)).save(file, "PNG")
    return Photo(sub_bag, file.getvalue(), name, f"row of {name}", **annotations)


def photo_bag(name, counts, labels=("a",), split="train", **fields):
    """`counts` gives the photos of each sub-bag."""
    photos = [
        noise_photo(f"{name}/{sub_bag}/{at}", sub_bag)
        for sub_bag, count in counts.items()
        for at in range(count)
    ]
    return Bag(name, labels, photos=tuple(photos), split=split, **fields)


def vector_bag(name, counts, labels=("a",), split="train", **fields):
    """`counts` gives the vectors of each sub-bag."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    vectors = [
        Vectors(sub_bag, random.normal(size=(count, VECTOR_WIDTH)).astype(np.float32))
        for sub_bag, count in counts.items()
        if count
    ]
    return Bag(name, labels, vectors=tuple(vectors), split=split, **fields)


def alternating_bags(make_bag, counts_by_bag, **fields):
    """Of classes a and b in turn, with ids that sort in the given order."""
    return [
        make_bag(f"{at:04d}", counts, ("ab"[at % 2],), **fields)
        for at, counts in enumerate(counts_by_bag)
    ]


def records_of(folder, bags, task="one_label", max_rejected=0.1, overwrite=False):
    source = Source("bags.csv", bags, "nested", task)
    with joblib.parallel_config(backend="sequential"):
        return write_records(source, str(folder), PHOTO_SIDE, max_rejected, overwrite=overwrite)
