"""Reads VGG16's weights, in timm's format or in that of `keras.applications`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable_error

if TYPE_CHECKING:
    import keras

# Their positions among timm's `features`, which counts ReLUs and poolings too.
_TIMM_CONVOLUTIONS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


class _Convolution(NamedTuple):
    """Holds one layer's weights, in the order in which Keras lists them."""

    kernel: np.ndarray
    """[rows, columns, inputs, outputs]."""
    bias: np.ndarray


@dataclass(frozen=True)
class TimmVgg16:
    """Reads VGG16 from a timm checkpoint, which has its fully connected layers too."""

    source: str
    revision: str | None = None

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Returns a block for each convolution."""
        import keras

        from nested_mil_tf.backbones.blocks import cut_into_blocks

        model = keras.applications.VGG16(
            include_top=False, weights=None, input_shape=(image_size, image_size, 3)
        )
        layers = self._read_layers(name, [f"features.{index}" for index in _TIMM_CONVOLUTIONS])
        model.set_weights([array for layer in layers for array in layer])
        return cut_into_blocks(model)

    def dense_weights(self, name: str) -> dict[str, np.ndarray]:
        """Returns the two hidden layers, which timm stores as 7 x 7 and 1 x 1 convolutions."""
        first, second = self._read_layers(name, ["pre_logits.fc1", "pre_logits.fc2"])
        return {
            "kernel0": first.kernel,
            "bias0": first.bias,
            "kernel1": second.kernel[0, 0],
            "bias1": second.bias,
        }

    def _read_layers(self, backbone_name: str, layer_names: list[str]) -> list[_Convolution]:
        """Reads these layers, and puts their kernels' axes in Keras's order."""
        layers = []
        try:
            path = os.path.join(local_preset(self.source, self.revision), "model.safetensors")
            with safetensors.safe_open(path, "numpy") as file:
                for layer_name in layer_names:
                    kernel = file.get_tensor(f"{layer_name}.weight").transpose(2, 3, 1, 0)
                    bias = file.get_tensor(f"{layer_name}.bias")
                    layers.append(_Convolution(np.ascontiguousarray(kernel), bias))
        except Exception as error:  # Hub clients share no type of error.
            raise unavailable_error(backbone_name, error) from error
        return layers


@dataclass(frozen=True)
class KerasVgg16:
    """Reads VGG16's convolutions from weights for `keras.applications`."""

    source: str
    """An .h5 file, or "imagenet" for Keras's download, whose checksum Keras fixes."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Returns a block for each convolution. The first takes red, green and blue, in order."""
        import keras

        from nested_mil_tf.backbones.blocks import cut_into_blocks

        try:
            model = keras.applications.VGG16(
                include_top=False, weights=self.source, input_shape=(image_size, image_size, 3)
            )
        except Exception as error:  # Keras reports a failed download as a bare Exception.
            raise unavailable_error(name, error) from error
        # These weights expect blue first. Reversing the first kernel spares reversing every photo.
        first_convolution = model.layers[1]
        first_convolution.kernel.assign(np.asarray(first_convolution.kernel)[:, :, ::-1])
        return cut_into_blocks(model)
