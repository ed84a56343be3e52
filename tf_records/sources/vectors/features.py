"""Checks feature vectors, and gathers them into bags."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.bag import Bag, Vectors
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList, list_collected
from tf_records.sources.manifests.collector import BagCollector
from tf_records.tables.number_grammar import is_float


class FeatureChecker:
    """Holds every instance of a source to one width, and to finite float32 values."""

    def __init__(self) -> None:
        self._first: tuple[int, str] | None = None

    def parse(self, texts: Sequence[str], where: str, names: Sequence[str] = ()) -> np.ndarray:
        """One instance as [1, width]. `names` are the features' names, where they have any."""
        try:
            values = np.array([texts], dtype=np.float64)
        except ValueError:
            index = next(index for index, text in enumerate(texts) if not is_float(text))
            found = repr(texts[index]) if texts[index] else "blank"
            raise InputError(
                f"{where}: feature {repr(names[index]) if names else index + 1} is {found}. "
                "Give a number such as 1.5, or remove the column if it is not a feature."
            ) from None
        return self.check(values, where, names)

    def check(self, values: np.ndarray, where: str, names: Sequence[str] = ()) -> np.ndarray:
        """`values`, which is [instances, width], as float32."""
        count, width = values.shape
        if not 0 < width <= limits.MAX_FEATURE_WIDTH:
            raise InputError(
                f"{where}: an instance has {width:,} features. "
                f"Give it from 1 to {limits.MAX_FEATURE_WIDTH:,}."
            )
        if not 0 < count <= limits.MAX_VECTORS_PER_BAG:
            raise InputError(
                f"{where}: there are {count:,} instances. "
                f"Give a case from 1 to {limits.MAX_VECTORS_PER_BAG:,}."
            )
        self._first = self._first or (width, where)
        if width != self._first[0]:
            raise InputError(
                f"{where}: an instance has {width} features here and {self._first[0]} in "
                f"{self._first[1]}. Give every instance the same features."
            )
        with np.errstate(over="ignore"):
            single = np.array(values, dtype=np.float32)
        if not np.isfinite(single).all():
            instance, feature = np.argwhere(~np.isfinite(single))[0]
            name = repr(names[feature]) if names else feature + 1
            of_instance = f" of instance {instance + 1}" if count > 1 else ""
            raise InputError(
                f"{where}: feature {name}{of_instance} is {values[instance, feature]}. "
                "Features must be finite in float32: replace the value, or remove the instance."
            )
        return single


Instances = tuple[str, np.ndarray]
"""A sub-bag's name and some [instances, width] of it."""


def stack_sub_bags(pieces: Iterable[Instances]) -> list[Vectors]:
    """One `Vectors` a sub-bag, in the order that they first appear."""
    by_sub_bag = defaultdict(list)
    for sub_bag, values in pieces:
        by_sub_bag[sub_bag].append(values)
    return [Vectors(name, np.concatenate(arrays)) for name, arrays in by_sub_bag.items()]


def list_vectors(
    path: Path,
    collector: BagCollector,
    instances: Iterable[tuple[str, Instances]],
    feature_names: Sequence[str] = (),
) -> CaseList:
    """Bags from pairs of a bag id and instances; the collector knows the rest about them."""
    pieces = defaultdict(list)
    for bag_id, piece in instances:
        pieces[bag_id].append(piece)
    if not pieces:
        raise InputError(f"{path} holds no cases. Check that it is the right file, and whole.")
    bags = [Bag(bag_id, vectors=tuple(stack_sub_bags(parts))) for bag_id, parts in pieces.items()]
    return list_collected(path.name, bags, collector, "miml", tuple(feature_names))
