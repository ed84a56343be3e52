"""Four convolutions with random weights: a backbone that needs no download."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import keras

_FILTERS = (24, 48, 96, 128)


@dataclass(frozen=True)
class SmallCnn:
    """Draws its weights from the seed."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Returns a block for each convolution. All but the last halve the map."""
        import keras

        from nested_mil_tf.backbones.blocks import chain_into_blocks

        groups = []
        for depth, filters in enumerate(_FILTERS):
            convolution = keras.layers.Conv2D(
                filters,
                kernel_size=3,
                strides=2 if depth == 0 else 1,
                padding="same",
                activation="relu",
                kernel_initializer=keras.initializers.HeNormal(seed + depth),
            )
            groups.append([convolution])
        for group in groups[1:-1]:
            group.append(keras.layers.MaxPooling2D(2, padding="same"))
        return chain_into_blocks(groups, image_size)
