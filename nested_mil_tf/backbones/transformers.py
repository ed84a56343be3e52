"""Reads DINOv2 and SigLIP from weights in the format of Hugging Face's transformers.

They become the layers of `transformer_layers.py`. Whatever is linear is folded into the product
beside it: a norm's gain and offset, the scale of the queries, and the patches' bias.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable_error
from nested_mil_tf.backbones.text_networks import ReadWeight, SiglipText

if TYPE_CHECKING:
    import keras

Arrays = dict[str, np.ndarray]

_WEIGHTS_FILE = "model.safetensors"
_DEPTH = 12
_QUERY_SCALE = 64**-0.5  # A head is 64 wide.
_TEXTS_A_BATCH = 16
_BICUBIC_COEFFICIENT = -0.75  # PyTorch's.


@dataclass(frozen=True)
class _Transformer(ABC):
    """Reads a vision transformer of `_DEPTH` layers from a folder or an hf:// repository."""

    source: str
    revision: str | None = None

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        """Returns a block for the patches, and one for each attention layer. `seed` is not used.

        The last block also holds the layers after the last attention, such as the final norm.
        """
        from nested_mil_tf.backbones.blocks import chain_into_blocks

        try:
            path = os.path.join(local_preset(self.source, self.revision), _WEIGHTS_FILE)
            with safetensors.safe_open(path, "numpy") as file:
                layers = list(self._layers(file.get_tensor, image_size))
        except Exception as error:  # Hub clients share no type of error.
            raise unavailable_error(name, error) from error
        groups = [[layer] for layer in layers[:_DEPTH]]
        groups.append(layers[_DEPTH:])
        return chain_into_blocks(groups, image_size)

    @abstractmethod
    def _layers(self, read: ReadWeight, image_size: int) -> "Iterator[keras.Layer]":
        """Yields the patches' layer, `_DEPTH` attention blocks, and whatever follows them."""


class Dinov2(_Transformer):
    """Reads DINOv2, which has a class token, and scales each branch before adding it."""

    def _layers(self, read: ReadWeight, image_size: int) -> "Iterator[keras.Layer]":
        """Yields the patches' layer, the attention blocks and the last norm."""
        stored_positions = read("embeddings.position_embeddings")[0]
        class_token = stored_positions[:1] + read("embeddings.cls_token")[0]
        convolution = "embeddings.patch_embeddings.projection"
        weights = _patch_weights(read, convolution, stored_positions[1:], image_size)
        weights["positions"] = np.vstack([class_token, weights["positions"]])
        yield _make_layer("PatchTokens", weights)
        for index in range(_DEPTH):
            yield _dinov2_block(read, f"encoder.layer.{index}")
        yield _last_norm(read, "layernorm")


class Siglip(_Transformer):
    """Reads SigLIP, whose tower for texts embeds them in the same space as photos."""

    def _layers(self, read: ReadWeight, image_size: int) -> "Iterator[keras.Layer]":
        """Yields the patches' layer, the attention blocks, the last norm and the pooling."""
        stored_positions = read("vision_model.embeddings.position_embedding.weight")
        convolution = "vision_model.embeddings.patch_embedding"
        weights = _patch_weights(read, convolution, stored_positions, image_size)
        yield _make_layer("PatchTokens", weights)
        for index in range(_DEPTH):
            yield _siglip_block(read, f"vision_model.encoder.layers.{index}")
        yield _last_norm(read, "vision_model.post_layernorm")
        yield _siglip_pool(read, "vision_model.head")

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Returns [texts, width], in the space of the photos' embeddings.

        To save memory it reads only the tokens that the texts have.
        """
        try:
            folder = local_preset(self.source, self.revision)
        except Exception as error:  # Hub clients share no type of error.
            raise unavailable_error("siglip2_base", error) from error
        network = SiglipText()
        token_ids = _tokenise(texts, os.path.join(folder, network.tokeniser_file))
        used_ids, positions = np.unique(token_ids, return_inverse=True)
        with safetensors.safe_open(os.path.join(folder, _WEIGHTS_FILE), "numpy") as file:
            weights = network.read_weights(file.get_tensor)
            table = file.get_slice(network.table_name)
            used_rows = np.concatenate([table[row : row + 1] for row in used_ids.tolist()])
        batch_starts = range(_TEXTS_A_BATCH, len(texts), _TEXTS_A_BATCH)
        vectors = []
        for batch in np.split(positions.reshape(token_ids.shape), batch_starts):
            vectors.append(network.vectors(weights, used_rows[batch], np.ones(batch.shape, bool)))
        return np.concatenate(vectors)


def _tokenise(texts: Sequence[str], tokenizer_path: str) -> np.ndarray:
    """Returns ids [texts, tokens] as SigLIP was trained: in lower case, ended and padded."""
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(tokenizer_path)
    token_ids = np.full((len(texts), SiglipText.TOKENS), tokenizer.pad_id())
    for row, text in enumerate(texts):
        ids = [*tokenizer.encode(text.lower())[: SiglipText.TOKENS - 1], tokenizer.eos_id()]
        token_ids[row, : len(ids)] = ids
    return token_ids


def _dinov2_block(read: ReadWeight, prefix: str) -> "keras.Layer":
    """Makes the attention block whose weights' names begin with `prefix`."""
    projections = [f"{prefix}.attention.attention.{part}" for part in ("query", "key", "value")]
    output = f"{prefix}.attention.output.dense"
    weights = _attention_weights(read, f"{prefix}.norm1", projections, output)
    weights |= _feed_forward_weights(read, f"{prefix}.norm2", f"{prefix}.mlp")
    weights["out_scale"] = read(f"{prefix}.layer_scale1.lambda1")
    weights["down_scale"] = read(f"{prefix}.layer_scale2.lambda1")
    return _make_layer("AttentionBlock", weights)


def _siglip_block(read: ReadWeight, prefix: str) -> "keras.Layer":
    """Makes the attention block whose weights' names begin with `prefix`."""
    projections = [f"{prefix}.self_attn.{part}" for part in ("q_proj", "k_proj", "v_proj")]
    output = f"{prefix}.self_attn.out_proj"
    weights = _attention_weights(read, f"{prefix}.layer_norm1", projections, output)
    weights |= _feed_forward_weights(read, f"{prefix}.layer_norm2", f"{prefix}.mlp")
    return _make_layer("AttentionBlock", weights, tanh_gelu=True)


def _siglip_pool(read: ReadWeight, prefix: str) -> "keras.Layer":
    """Makes the attention pooling. Its query is the same for every photo, so is projected here."""
    # These hold the projections of the query, the keys and the values side by side.
    kernel = read(f"{prefix}.attention.in_proj_weight").T
    bias = read(f"{prefix}.attention.in_proj_bias")
    width = len(kernel)
    query = read(f"{prefix}.probe")[0, 0] @ kernel[:, :width] + bias[:width]
    weights = {
        "query": query * _QUERY_SCALE,
        "in_kernel": kernel[:, width:],
        "in_bias": bias[width:],
    }
    weights |= _dense_weights(read, "out", [f"{prefix}.attention.out_proj"])
    weights |= _feed_forward_weights(read, f"{prefix}.layernorm", f"{prefix}.mlp")
    return _make_layer("AttentionPool", weights, tanh_gelu=True)


def _last_norm(read: ReadWeight, norm: str) -> "keras.Layer":
    return _make_layer("LastNorm", {"gain": read(f"{norm}.weight"), "offset": read(f"{norm}.bias")})


def _make_layer(class_name: str, weights: Arrays, tanh_gelu: bool = False) -> "keras.Layer":
    """Makes a layer of one of the classes of `transformer_layers`, with these weights."""
    from nested_mil_tf.backbones import transformer_layers

    shapes = {name: list(weight.shape) for name, weight in weights.items()}
    layer = getattr(transformer_layers, class_name)(shapes, tanh_gelu)
    for name, weight in weights.items():
        layer.named_weights[name].assign(weight.astype(np.float32))
    return layer


def _patch_weights(
    read: ReadWeight, convolution: str, stored_positions: np.ndarray, image_size: int
) -> Arrays:
    """Returns the patches' kernel, and their position embeddings for photos of `image_size`."""
    kernel = read(f"{convolution}.weight").transpose(2, 3, 1, 0)
    patches_a_side = image_size // len(kernel)
    positions = _resize_positions(stored_positions, patches_a_side) + read(f"{convolution}.bias")
    return {"kernel": kernel, "positions": positions}


def _attention_weights(read: ReadWeight, norm: str, projections: list[str], output: str) -> Arrays:
    """Returns the weights of an attention's two dense layers, which are called `in` and `out`.

    `in` gives the queries, keys and values side by side, with the queries already scaled.
    """
    weights = _dense_weights(read, "in", projections, norm)
    for weight in weights.values():
        query_width = weight.shape[-1] // len(projections)
        weight[..., :query_width] *= _QUERY_SCALE
    return weights | _dense_weights(read, "out", [output])


def _feed_forward_weights(read: ReadWeight, norm: str, prefix: str) -> Arrays:
    """Returns the weights of the dense layers `up`, which absorbs the `norm`, and `down`."""
    up = _dense_weights(read, "up", [f"{prefix}.fc1"], norm)
    return up | _dense_weights(read, "down", [f"{prefix}.fc2"])


def _dense_weights(
    read: ReadWeight, name: str, linear_layers: list[str], norm: str | None = None
) -> Arrays:
    """Joins the checkpoint's `linear_layers` side by side, as NAME_kernel and NAME_bias.

    It absorbs the gain and the offset of the `norm` before them.
    """
    kernel = np.concatenate([read(f"{layer}.weight") for layer in linear_layers]).T
    bias = np.concatenate([read(f"{layer}.bias") for layer in linear_layers])
    if norm:
        bias = bias + read(f"{norm}.bias") @ kernel
        kernel = read(f"{norm}.weight")[:, None] * kernel
    return {f"{name}_kernel": kernel, f"{name}_bias": bias}


def _resize_positions(positions: np.ndarray, side: int) -> np.ndarray:
    """Resizes a square grid's embeddings [points, width] to [side * side, width].

    It follows PyTorch's bicubic interpolation, as the publishers' code does.
    """
    old_side = math.isqrt(len(positions))
    centres = (np.arange(side) + 0.5) * old_side / side - 0.5
    neighbours = np.floor(centres)[:, None] + np.arange(-1, 3)
    weights = _bicubic_kernel(np.abs(neighbours - centres[:, None]))
    # A neighbour beyond the edge counts as the edge.
    one_hot_neighbours = np.eye(old_side)[neighbours.clip(0, old_side - 1).astype(int)]
    along_one_axis = np.einsum("sn,snb->sb", weights, one_hot_neighbours)
    return np.kron(along_one_axis, along_one_axis) @ positions


def _bicubic_kernel(distance: np.ndarray) -> np.ndarray:
    """Returns the weights of Keys's cubic convolution, for distances from 0 to 2."""
    a = _BICUBIC_COEFFICIENT
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)
