"""Loads the .npy arrays of features that a manifest or a folder lists in place of photos."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.addresses import Address
from tf_records.bag import Bag, LazyBags, Photo, Source, Vectors
from tf_records.errors import InputError
from tf_records.sources.vectors.features import FeatureChecker, join_by_sub_bag
from tf_records.user_files import parsing, reading

_NUMBER_KINDS = "biuf"  # NumPy's codes for booleans, signed and unsigned integers, and floats
_REMEDY = "Save an array of numbers, [instances, features], with numpy.save."


def with_arrays_loaded(source: Source) -> Source:
    """Returns the source with vectors in place of its "photos", if those are all .npy files.

    The arrays are loaded lazily. A source of real photos comes back as it is, and a mix is refused.
    """
    bags = list(source.bags)
    files = [file for bag in bags for file in bag.photos]
    first_array = next((file for file in files if _is_array(file)), None)
    if first_array is None:
        return source
    for file in files:
        if not _is_array(file):
            raise InputError(
                f"{file.origin}: {file.name!r} is not a .npy file, as {first_array.name!r} "
                f"({first_array.origin}) is. List only photos or only arrays."
            )
        if isinstance(file.content, Address):
            raise InputError(
                f"{file.origin}: {file.content} is an array, and only photos and tables are "
                "fetched. Copy or mount the arrays here, and list their paths."
            )

    def load_bags() -> Iterator[Bag]:
        checker = FeatureChecker()
        for bag in bags:
            pieces = [Vectors(file.sub_bag, _load_array(file, checker)) for file in bag.photos]
            yield replace(bag, photos=(), vectors=join_by_sub_bag(pieces))

    schema = source.schema
    # MIML is the method for vectors, but it can't predict an amount.
    predicts_amount = schema.targets and schema.targets[0].amount
    if not predicts_amount:
        schema = replace(schema, method="miml")
    return replace(source, bags=LazyBags(load_bags, len(bags)), schema=schema)


def _is_array(file: Photo) -> bool:
    return file.name.lower().endswith(".npy")


def _load_array(file: Photo, checker: FeatureChecker) -> np.ndarray:
    """Returns a file's array as checked float32 [instances, width]. A flat one is one instance."""
    path = Path(str(file.content))
    try:
        with parsing(path, "a NumPy array", _REMEDY), reading(path, limits.MAX_TABLE_BYTES):
            # Mapping never unpickles, and lets the shape be checked before memory is spent.
            values = np.lib.format.open_memmap(path, mode="r")
    except InputError as error:
        raise InputError(f"{file.origin}: {error}") from error
    where = f"{file.origin} ({file.name})"
    if values.ndim not in (1, 2) or values.dtype.kind not in _NUMBER_KINDS:
        raise InputError(f"{where}: the array is {values.dtype} {list(values.shape)}. {_REMEDY}")
    return checker.check(np.atleast_2d(values), where)
