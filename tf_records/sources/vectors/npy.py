"""Bags whose listed files are .npy arrays of features instead of photos."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.bag import Bag, LazyBags, Photo, Source
from tf_records.errors import InputError
from tf_records.sources.vectors.features import FeatureChecker, stack_sub_bags
from tf_records.user_files import parsing, reading


def _is_array(file: Photo) -> bool:
    return file.name.lower().endswith(".npy")


def with_arrays_loaded(source: Source) -> Source:
    """A source of photos as it is; one that lists .npy files, with vectors in their place."""
    listed = list(source.bags)
    array = next((file for bag in listed for file in bag.photos if _is_array(file)), None)
    if array is None:
        return source
    if other := next((file for bag in listed for file in bag.photos if not _is_array(file)), None):
        raise InputError(
            f"{other.origin}: {other.name!r} is not a .npy file, as {array.name!r} "
            f"({array.origin}) is. List only photos or only arrays."
        )

    def bags() -> Iterator[Bag]:
        checker = FeatureChecker()
        for bag in listed:
            vectors = stack_sub_bags((file.sub_bag, _load(file, checker)) for file in bag.photos)
            yield replace(bag, photos=(), vectors=tuple(vectors))

    schema = source.schema
    if not (schema.targets and schema.targets[0].amount):
        schema = replace(schema, method="miml")
    return replace(source, bags=LazyBags(bags, len(listed)), schema=schema)


def _load(file: Photo, checker: FeatureChecker) -> np.ndarray:
    path, where = Path(str(file.content)), f"{file.origin} ({file.name})"
    remedy = "Save an array of numbers, [instances, features], with numpy.save."
    try:
        with parsing(path, "a NumPy array", remedy), reading(path, limits.MAX_TABLE_BYTES):
            # Mapping never unpickles, and lets the shape be checked before memory is spent.
            values = np.lib.format.open_memmap(path, mode="r")
    except InputError as error:
        raise InputError(f"{file.origin}: {error}") from error
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise InputError(f"{where}: the array is {values.dtype} {list(values.shape)}. {remedy}")
    return checker.check(np.atleast_2d(values), where)
