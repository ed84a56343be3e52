"""Everything that is known of a backbone before its weights are read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nested_mil_tf.backbones.pixels import Pixels
from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras


class Weights(Protocol):
    """One way of getting a backbone. It imports Keras only when it is asked for blocks."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Blocks that feed one another, from scaled pixels on. `name` is for messages.

        The last gives a map [photos, side, side, width], or tokens [photos, 1 + side * side, width]
        of which the first stands for the whole photo.
        """


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    name: str
    weights: Weights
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
    float_layers: int = 0
    """So many of its first layers are too sensitive for int8."""
    trains_in_int8: bool = False
    """Whether a head on its int8 features was measured to answer as well."""
    flattened: bool = False
    """Whether an embedding is the whole last map, not its mean."""

    photo_size: int = 160
    paper_size: int = 224
    region_size: int = 384
    searched_photo_sizes: tuple[int, ...] = ()
    searched_region_sizes: tuple[int, ...] = ()
    """What `auto` tries when the user names no backbone."""

    smallest_size: int = 1
    patch: int = 1
    only_size: int | None = None
    """For weights that hold one position for each patch."""

    def fits(self, size: int) -> bool:
        return self._objection(size) is None

    def check_size(self, size: int) -> None:
        if objection := self._objection(size):
            raise InputError(f"--image_size={size} {objection}")

    def _objection(self, size: int) -> str | None:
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


def unavailable(name: str, error: Exception) -> InputError:
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return InputError(
        f"--backbone={name}: its weights could not be downloaded or read ({cause}). Check the "
        "connection, or give --backbone a local preset folder (for VGG16, its .h5 weights file), "
        "or use small_cnn, which needs no download."
    )
