"""A user's own Keras model as a backbone."""

from dataclasses import dataclass

import keras

from nested_mil_tf.backbones.backbone import Backbone
from nested_mil_tf.backbones.backbone_weights import HeldWeights
from nested_mil_tf.backbones.building import choose_embedding, drop_unreadable_settings
from tf_records.errors import InputError

_RANKS_OF_VECTOR_TOKENS_AND_MAP = (2, 3, 4)


@dataclass(frozen=True, eq=False)
class _OwnBackbone(Backbone):
    """Clones its one block, since the user's layers may have no description that Keras can read."""

    block: keras.Model

    def copy_blocks(self, precision: str, any_size: bool = False) -> list[keras.Model]:
        """Returns the block with new variables, at the size and precision that it was made for."""
        copy = keras.models.clone_model(self.block, clone_function=_copy_layer, recursive=True)
        copy.set_weights(self.block.get_weights())
        return [copy]


def _copy_layer(layer: keras.Operation) -> keras.Operation:
    """Returns a layer like this one. One without weights, such as a Lambda, can be shared."""
    if not getattr(layer, "weights", ()):  # `a + b` and the like are no layers.
        return layer
    config = layer.get_config()
    drop_unreadable_settings(type(layer).__name__, config)
    return type(layer).from_config(config)


def own_backbone(model: keras.Layer, image_size: int | None) -> Backbone:
    """Returns the model as a backbone of one block, which takes pixels from 0 to 255."""
    side = image_size or _input_side(model)
    pixels = keras.Input((side, side, 3))
    output = model(pixels)
    is_one_tensor = isinstance(output, keras.KerasTensor) and None not in output.shape[1:]
    if not is_one_tensor or output.ndim not in _RANKS_OF_VECTOR_TOKENS_AND_MAP:
        raise InputError(
            f"The backbone {model.name} gives {output}. It must give one vector, one map or one "
            "list of tokens for each photo, of a fixed size."
        )
    block = keras.Model(pixels, output)
    return _OwnBackbone(
        name=model.name,
        image_size=side,
        pixel_scale=[1.0] * 3,
        pixel_offset=[0.0] * 3,
        embedding=choose_embedding(block, flattened=False),
        pretrained=True,
        block_shapes=[list(output.shape[1:])],
        block_configs=[],
        weights=HeldWeights(blocks=[]),
        block=block,
    )


def _input_side(model: keras.Layer) -> int:
    """Returns the side of the photos that a Keras model was built for."""
    inputs = getattr(model, "inputs", None)
    if not inputs or not inputs[0].shape[1]:
        raise InputError(f"The backbone {model.name} has no fixed input. Give an image_size.")
    return inputs[0].shape[1]
