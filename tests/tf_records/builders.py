"""Tiny bags and records."""

import io
import zlib

import joblib
import numpy as np
from PIL import Image

from tf_records.bag import Bag, Photo, Source, Vectors
from tf_records.schema import Schema, TargetSpec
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


def photo_bag(name, counts, target=("a",), split="train", **fields):
    """`counts` gives the photos of each sub-bag."""
    photos = [
        noise_photo(f"{name}/{sub_bag}/{index}", sub_bag)
        for sub_bag, count in counts.items()
        for index in range(count)
    ]
    return Bag(name, (target,), photos=tuple(photos), split=split, **fields)


def vector_bag(name, counts, target=("a",), split="train", **fields):
    """`counts` gives the vectors of each sub-bag."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    vectors = [
        Vectors(sub_bag, random.normal(size=(count, VECTOR_WIDTH)).astype(np.float32))
        for sub_bag, count in counts.items()
        if count
    ]
    return Bag(name, (target,), vectors=tuple(vectors), split=split, **fields)


def alternating_bags(make_bag, counts_by_bag, **fields):
    """Returns bags of classes a and b in turn, with ids that sort in the given order."""
    return [
        make_bag(f"{index:04d}", counts, ("ab"[index % 2],), **fields)
        for index, counts in enumerate(counts_by_bag)
    ]


def source_of(bags, task="one_label", name="bags.csv", **fields):
    return Source(name, bags, Schema((TargetSpec("", task),)), **fields)


def records_of(folder, bags, task="one_label", max_rejected=0.1, overwrite=False):
    source = source_of(bags, task)
    with joblib.parallel_config(backend="sequential"):
        return write_records(source, str(folder), PHOTO_SIDE, max_rejected, overwrite=overwrite)
