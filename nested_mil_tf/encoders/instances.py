"""Photos and vectors as a model takes them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from tf_records.bag import Bag, Photo
from tf_records.errors import InputError
from tf_records.sources.names import listing
from tf_records.tables.table import column_key

MOST_PROPOSALS = 500
SQUARE = 32
"""In pixels: the side of the squares in which small marks are looked for."""
# In squares. A strip is run with a margin above and below, so that its edges see what is around.
STRIP, MARGIN = 24, 2
WHOLE_PHOTO = np.array([[0, 0, 1, 1]], np.float32)


class Schema(Protocol):
    """What records and models say of their instances."""

    @property
    def feature_width(self) -> int | None: ...
    @property
    def feature_names(self) -> Sequence[str]: ...
    @property
    def stored_size(self) -> int: ...


@dataclass(frozen=True)
class InstanceKind(ABC):
    schema: Schema

    noun: ClassVar[str]
    """For one instance."""
    instances_per_request: ClassVar[int]

    @abstractmethod
    def described(self) -> str:
        """As `holding` describes a bag that fits."""

    @abstractmethod
    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        """For a request: the bags' instances, one after another."""

    def check_features(self, names: Sequence[str], source: str) -> None:
        """Refuses other features than those of training, if both have names."""
        trained = self.schema.feature_names
        trained_keys, keys = ([column_key(name) for name in own] for own in (trained, names))
        if not (trained and names) or trained_keys == keys:
            return
        lacking = [name for name in trained if column_key(name) not in keys]
        strange = [name for name in names if column_key(name) not in trained_keys]
        problem = f"It lacks {listing(lacking) or 'none'}, and adds {listing(strange) or 'none'}."
        raise InputError(
            f"{source} does not have the features that this model was trained on. "
            f"{problem if lacking or strange else 'They are in another order.'} Give it these, as "
            f"in training: {listing(trained)}."
        )


class PhotoKind(InstanceKind):
    noun = "photo"
    instances_per_request = 32

    def described(self) -> str:
        return "photos"

    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        photos = [photo for bag in bags for photo in bag.photos]
        encoded = np.array([photo.content for photo in photos], object)
        return {"photos": encoded, "proposals": padded_proposals(photos)}


class VectorKind(InstanceKind):
    noun = "vector"
    instances_per_request = 4096

    @property
    def width(self) -> int:
        assert self.schema.feature_width
        return self.schema.feature_width

    def described(self) -> str:
        return f"vectors of width {self.width}"

    def arrays(self, bags: Sequence[Bag]) -> dict[str, np.ndarray]:
        none = np.zeros((0, self.width), np.float32)
        features = np.concatenate([none, *(part.values for bag in bags for part in bag.vectors)])
        return {"features": features, "mask": np.ones(len(features), bool)}


INSTANCE_KINDS: dict[str, type[InstanceKind]] = {"photos": PhotoKind, "vectors": VectorKind}


def padded_proposals(photos: Sequence[Photo]) -> np.ndarray:
    """[photos, regions, 4], padded with zeros. A photo without proposals is one whole region."""
    own = [WHOLE_PHOTO if p.proposals is None else p.proposals[:MOST_PROPOSALS] for p in photos]
    padded = np.zeros((len(own), max(map(len, own), default=1), 4), np.float32)
    for row, proposals in enumerate(own):
        padded[row, : len(proposals)] = proposals
    return padded


def holding(bag: Bag) -> set[str]:
    """What the bag's instances are, in words."""
    of_vectors = {f"vectors of width {part.values.shape[1]}" for part in bag.vectors}
    return of_vectors | {"photos" for _ in bag.photos}
