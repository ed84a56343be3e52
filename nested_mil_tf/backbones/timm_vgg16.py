"""VGG16 with its fully connected layers, from weights in the format of timm."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable

if TYPE_CHECKING:
    import keras

# Among the layers of `features`, which counts ReLUs and poolings too.
_CONVOLUTIONS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


@dataclass(frozen=True)
class TimmVgg16:
    source: str
    revision: str | None = None

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        import keras

        from nested_mil_tf.backbones.blocks import cut_into_blocks

        model = keras.applications.VGG16(
            include_top=False, weights=None, input_shape=(image_size, image_size, 3)
        )
        layers = self._layers(name, [f"features.{at}" for at in _CONVOLUTIONS])
        model.set_weights([array for layer in layers for array in layer])
        return cut_into_blocks(model)

    def dense_weights(self, name: str) -> dict[str, np.ndarray]:
        first, second = self._layers(name, ["pre_logits.fc1", "pre_logits.fc2"])
        return {
            "kernel0": first[0],
            "bias0": first[1],
            "kernel1": second[0][0, 0],
            "bias1": second[1],
        }

    def _layers(self, name: str, layers: list[str]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each one's kernel [rows, columns, inputs, outputs] and bias."""
        try:
            path = os.path.join(local_preset(self.source, self.revision), "model.safetensors")
            with safetensors.safe_open(path, "numpy") as file:
                return [
                    (
                        np.ascontiguousarray(
                            file.get_tensor(f"{own}.weight").transpose(2, 3, 1, 0)
                        ),
                        file.get_tensor(f"{own}.bias"),
                    )
                    for own in layers
                ]
        except Exception as error:  # Each hub client has its own errors.
            raise unavailable(name, error) from error
