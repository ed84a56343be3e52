"""VGG16's convolutions, with weights in the format of `keras.applications`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nested_mil_tf.backbones.spec import unavailable

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class KerasVgg16:
    source: str
    """An .h5 file, or "imagenet" for Keras's own download, whose checksum Keras fixes."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        import keras

        from nested_mil_tf.backbones.blocks import cut_into_blocks

        try:
            model = keras.applications.VGG16(
                include_top=False, weights=self.source, input_shape=(image_size, image_size, 3)
            )
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise unavailable(name, error) from error
        # These weights expect blue first; turning the first kernel spares turning every photo.
        first = model.layers[1]
        first.kernel.assign(np.asarray(first.kernel)[:, :, ::-1])
        return cut_into_blocks(model)
