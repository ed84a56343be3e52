"""Everything that is known of a backbone before its weights are read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras

Channels = float | Sequence[float]
"""One number for all of red, green and blue, or one each."""


@dataclass(frozen=True)
class Pixels:
    """Says how pixels from 0 to 255 reach a backbone: as `pixel * scale + offset`, by colour."""

    scale: tuple[float, ...]
    offset: tuple[float, ...]

    @classmethod
    def scaled(cls, scale: Channels, offset: Channels) -> Self:
        """Returns the scaling that gives `pixel * scale + offset`."""
        return cls(tuple(_by_colour(scale).tolist()), tuple(_by_colour(offset).tolist()))

    @classmethod
    def standardised(cls, mean: Channels, deviation: Channels, rescale: float) -> Self:
        """Returns the scaling that gives `(pixel * rescale - mean) / deviation`."""
        scale = rescale / _by_colour(deviation)
        offset = -_by_colour(mean) / _by_colour(deviation)
        return cls.scaled(scale.tolist(), offset.tolist())

    def is_close_to(self, other: "Pixels") -> bool:
        return np.allclose([self.scale, self.offset], [other.scale, other.offset])


def _by_colour(channels: Channels) -> np.ndarray:
    return np.broadcast_to(np.asarray(channels, float), 3)


# The first two differ only in their last bits, which stored fingerprints depend on.
IMAGENET = Pixels.standardised((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), rescale=1)
TIMM_IMAGENET = Pixels.standardised((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), rescale=1 / 255)
MINUS_ONE_TO_ONE = Pixels.scaled(1 / 127.5, -1)
VGG_CENTRED = Pixels.scaled(1, (-123.68, -116.779, -103.939))


class WeightSource(Protocol):
    """Gets a backbone's layers and weights. It imports Keras only when it is asked for them.

    It is a frozen dataclass, since its `repr` names the backbone's copy in the cache.
    """

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Returns blocks that feed one another. The first takes scaled pixels.

        The last gives a map [photos, side, side, width], or tokens [photos, 1 + side * side, width]
        of which the first stands for the whole photo. `name` is for messages, and `seed` for
        weights that are not pretrained.
        """


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """Describes a backbone: where its weights are, what it costs, and which photo sizes suit it."""

    name: str
    weights: WeightSource
    pixels: Pixels
    pretrained: bool = True
    dense_weights: Callable[[str], Mapping[str, np.ndarray]] | None = None
    """Reads its fully connected layers, if it has any, as `dense_layers` takes them."""
    embed_texts: Callable[[Sequence[str]], np.ndarray] | None = None
    """Takes texts to [texts, width], near the embeddings of photos that they describe."""

    gigaflops: float
    """Billions of operations for one photo of 224 px."""
    strength: int = 0
    """Its rank by the accuracy of a linear probe on whole photos. `auto` prefers the highest."""
    has_coarse_map: bool = True
    """Whether its maps shrink stage by stage, so that regions can do without the coarsest."""
    flattened: bool = False
    """Whether an embedding is the whole last map, not its mean."""
    trains_in_int8: bool = False
    """Whether a head on its int8 features was measured to answer as well as on float32 ones."""

    # The default side in pixels: for whole photos, for the paper's recipe, and for regions.
    photo_size: int = 160
    paper_size: int = 224
    region_size: int = 384
    # The sides that `auto` tries when the user names no backbone.
    searched_photo_sizes: tuple[int, ...] = ()
    searched_region_sizes: tuple[int, ...] = ()

    smallest_size: int = 1
    patch: int = 1
    """The side of a transformer's patches. A photo's side must be a multiple of it."""
    only_size: int | None = None
    """The one side that it takes, if its weights hold a position for each patch."""

    def fits(self, size: int) -> bool:
        """Whether it takes photos of this side."""
        return self._size_problem(size) is None

    def check_size(self, size: int) -> None:
        """Raises an InputError unless it takes photos of this side."""
        if problem := self._size_problem(size):
            raise InputError(f"--image_size={size} {problem}")

    def _size_problem(self, size: int) -> str | None:
        """Returns why it can't take this side, and the remedy, or None if it can.

        The text goes on from "--image_size=100", as in "is too small for ...".
        """
        if self.only_size not in (None, size):
            return f"does not suit {self.name}, which takes one size. Use {self.only_size}."
        if size < self.smallest_size:
            return f"is too small for {self.name}. Use {self.smallest_size} or more."
        if size % self.patch:
            return (
                f"does not suit {self.name}, whose patches are {self.patch} pixels. "
                f"Use a multiple of {self.patch}."
            )
        return None


def unavailable_error(name: str, error: Exception) -> InputError:
    """Returns the user's error for weights that `error` kept from being downloaded or read."""
    lines = str(error).strip().splitlines()
    cause = lines[0] if lines else type(error).__name__
    return InputError(
        f"--backbone={name}: its weights could not be downloaded or read ({cause}). Check the "
        "connection, or give --backbone a local preset folder (for VGG16, its .h5 weights file), "
        "or use small_cnn, which needs no download."
    )
