"""Any image backbone that keras-hub can load."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable
from tf_records.errors import InputError

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Preset:
    source: str
    revision: str | None = None
    """A commit, for a source on the Hugging Face hub."""

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        import keras_hub

        from nested_mil_tf.backbones import blocks

        try:
            model = keras_hub.models.Backbone.from_preset(
                local_preset(self.source, self.revision), image_shape=(image_size, image_size, 3)
            )
        except Exception as error:  # Each hub client has its own errors.
            raise unavailable(name, error) from error
        if len(model.inputs) != 1 or len(model.outputs) != 1 or len(model.outputs[0].shape) < 3:
            raise InputError(
                f"--backbone={name} is a {type(model).__name__}, which does not turn one photo "
                "into one feature map. Use an image backbone, such as resnet18."
            )
        if isinstance(model, keras_hub.models.DINOV2Backbone):
            groups = [[model.embeddings], *([layer] for layer in model.encoder.layers)]
            groups[-1].append(model.layernorm)
            cut = blocks.chain_into_blocks(groups, image_size)
        else:
            cut = blocks.cut_into_blocks(blocks.fold_batch_norm(model))
        if len(model.outputs[0].shape) == 3:
            cut[-1] = blocks.with_one_leading_token(cut[-1], _patch_count(name, model, image_size))
        return cut


def _patch_count(name: str, model: "keras.Model", image_size: int) -> int:
    import keras

    patch = keras.tree.flatten(getattr(model, "patch_size", None))[0]
    if not patch or (image_size // patch) ** 2 > model.outputs[0].shape[1]:
        raise InputError(
            f"--backbone={name} is a {type(model).__name__}, which does not give one token for "
            "each patch. Use a convolutional backbone, or a ViT, DINOv2 or DINOv3."
        )
    return (image_size // patch) ** 2
