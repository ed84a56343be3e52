"""Reads any image backbone that keras-hub can load."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable_error
from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Preset:
    """Gets a backbone through keras-hub's `from_preset`."""

    source: str
    """A preset's name, address or folder."""
    revision: str | None = None
    """A commit, for a source on the Hugging Face hub."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Loads the preset for this size, folds its batch norms, and cuts it into blocks.

        The weights are pretrained, so the `seed` is not used.
        """
        import keras_hub

        from nested_mil_tf.backbones.blocks import (
            chain_into_blocks,
            cut_into_blocks,
            fold_batch_norm,
            with_one_leading_token,
        )

        try:
            model = keras_hub.models.Backbone.from_preset(
                local_preset(self.source, self.revision), image_shape=(image_size, image_size, 3)
            )
        except Exception as error:  # Hub clients share no type of error.
            raise unavailable_error(name, error) from error
        if len(model.inputs) != 1 or len(model.outputs) != 1 or len(model.outputs[0].shape) < 3:
            raise InputError(
                f"--backbone={name} is a {type(model).__name__}, which does not turn one photo "
                "into one feature map. Use an image backbone, such as resnet18."
            )
        if isinstance(model, keras_hub.models.DINOV2Backbone):
            # Its whole encoder is one layer to Keras, and would become one block.
            groups = [[layer] for layer in (model.embeddings, *model.encoder.layers)]
            groups[-1].append(model.layernorm)
            blocks = chain_into_blocks(groups, image_size)
        else:
            blocks = cut_into_blocks(fold_batch_norm(model))
        gives_tokens = len(model.outputs[0].shape) == 3
        if gives_tokens:
            blocks[-1] = with_one_leading_token(blocks[-1], _patch_count(name, model, image_size))
        return blocks


def _patch_count(name: str, model: "keras.Model", image_size: int) -> int:
    """Returns a transformer's number of patches. Raises an InputError if it gives fewer tokens."""
    import keras

    # keras-hub's models give a patch's size as a number or as a pair.
    patch = keras.tree.flatten(getattr(model, "patch_size", None))[0]
    if not patch or (image_size // patch) ** 2 > model.outputs[0].shape[1]:
        raise InputError(
            f"--backbone={name} is a {type(model).__name__}, which does not give one token for "
            "each patch. Use a convolutional backbone, or a ViT, DINOv2 or DINOv3."
        )
    return (image_size // patch) ** 2
