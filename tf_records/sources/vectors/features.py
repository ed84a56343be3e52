"""Checks feature vectors, and gathers them into bags."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tf_records import limits
from tf_records.bag import ONLY_SUB_BAG, Bag, Vectors
from tf_records.errors import InputError
from tf_records.sources.case_list import CaseList, list_collected
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.plan import ReadPlan
from tf_records.tables.number_grammar import is_float


class FeatureChecker:
    """Checks that all of a source's instances have the same width, and finite float32 values.

    Its methods take `where`, which locates the instances in the source, for their errors.
    """

    def __init__(self, feature_names: Sequence[str] = ()) -> None:
        self._feature_names = feature_names
        self._first_width: int | None = None
        self._first_where = ""

    def describe_feature(self, position: int) -> str:
        """Returns a feature's quoted name for a message, or its number if it has no name."""
        if self._feature_names:
            return repr(self._feature_names[position])
        return str(position + 1)

    def parse(self, texts: Sequence[str], where: str) -> np.ndarray:
        """Returns the texts of one instance's features as checked float32 [1, width]."""
        try:
            values = np.array([texts], dtype=np.float64)
        except ValueError:
            position = next(index for index, text in enumerate(texts) if not is_float(text))
            shown = repr(texts[position]) if texts[position] else "blank"
            raise InputError(
                f"{where}: feature {self.describe_feature(position)} is {shown}. "
                "Give a number such as 1.5, or remove the column if it is not a feature."
            ) from None
        return self.check(values, where)

    def check(self, values: np.ndarray, where: str) -> np.ndarray:
        """Returns a float32 copy of [instances, width], or refuses a wrong shape or value."""
        instance_count, width = values.shape
        self._check_shape(instance_count, width, where)
        # A value too large for float32 becomes infinite, and is refused below.
        with np.errstate(over="ignore"):
            as_float32 = np.array(values, dtype=np.float32)
        is_finite = np.isfinite(as_float32)
        if not is_finite.all():
            instance, feature = np.argwhere(~is_finite)[0]
            of_instance = f" of instance {instance + 1}" if instance_count > 1 else ""
            raise InputError(
                f"{where}: feature {self.describe_feature(feature)}{of_instance} is "
                f"{values[instance, feature]}. Features must be finite in float32: replace the "
                "value, or remove the instance."
            )
        return as_float32

    def _check_shape(self, instance_count: int, width: int, where: str) -> None:
        """Refuses a shape beyond the limits, and a width other than the first instance's."""
        if not 0 < width <= limits.MAX_FEATURE_WIDTH:
            raise InputError(
                f"{where}: an instance has {width:,} features. "
                f"Give it from 1 to {limits.MAX_FEATURE_WIDTH:,}."
            )
        if not 0 < instance_count <= limits.MAX_VECTORS_PER_BAG:
            raise InputError(
                f"{where}: there are {instance_count:,} instances. "
                f"Give a case from 1 to {limits.MAX_VECTORS_PER_BAG:,}."
            )
        if self._first_width is None:
            self._first_width = width
            self._first_where = where
        if width != self._first_width:
            raise InputError(
                f"{where}: an instance has {width} features here and {self._first_width} in "
                f"{self._first_where}. Give every instance the same features."
            )


class VectorCollector(BagCollector):
    """Gathers the instances of a file of features, beside all else that it says of each case."""

    def __init__(self, plan: ReadPlan) -> None:
        super().__init__(plan)
        self._vectors_by_case: dict[str, list[Vectors]] = defaultdict(list)

    def add_instances(self, bag_id: str, values: np.ndarray, sub_bag: str = ONLY_SUB_BAG) -> None:
        """Gives a case more instances: [instances, width] from a `FeatureChecker`."""
        self._vectors_by_case[bag_id].append(Vectors(sub_bag, values))

    def list_cases(self, path: Path, feature_names: Sequence[str] = ()) -> CaseList:
        """Lists the cases of the file at `path`, once all its rows are in. Refuses an empty one."""
        if not self._vectors_by_case:
            raise InputError(f"{path} holds no cases. Check that it is the right file, and whole.")
        bags = [
            Bag(bag_id, vectors=join_by_sub_bag(pieces))
            for bag_id, pieces in self._vectors_by_case.items()
        ]
        return list_collected(path.name, bags, self, "miml", tuple(feature_names))


def join_by_sub_bag(pieces: Iterable[Vectors]) -> tuple[Vectors, ...]:
    """Joins one case's instances into one `Vectors` a sub-bag, in the order that those appear."""
    arrays_by_sub_bag = defaultdict(list)
    for piece in pieces:
        arrays_by_sub_bag[piece.sub_bag].append(piece.values)
    return tuple(
        Vectors(sub_bag, np.concatenate(arrays)) for sub_bag, arrays in arrays_by_sub_bag.items()
    )
