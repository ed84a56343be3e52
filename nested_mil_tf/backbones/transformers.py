"""DINOv2 and SigLIP's towers, from weights in the format of Hugging Face's transformers."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors

from nested_mil_tf.backbones.preset_files import local_preset
from nested_mil_tf.backbones.spec import unavailable

if TYPE_CHECKING:
    import keras

Arrays = dict[str, np.ndarray]
Reader = Callable[[str], np.ndarray]
_DEPTH = 12
_TEXT_LENGTH, _TEXTS_A_BATCH = 64, 64
_QUERY_SCALE = 64**-0.5


@dataclass(frozen=True)
class _Transformer:
    source: str
    revision: str | None = None

    def blocks(self, name: str, image_size: int, seed: int) -> "list[keras.Model]":
        from nested_mil_tf.backbones.blocks import chain_into_blocks

        try:
            path = os.path.join(local_preset(self.source, self.revision), "model.safetensors")
            with safetensors.safe_open(path, "numpy") as file:
                layers = list(self._layers(file.get_tensor, image_size))
        except Exception as error:  # Each hub client has its own errors.
            raise unavailable(name, error) from error
        groups = [*([layer] for layer in layers[:_DEPTH]), layers[_DEPTH:]]
        return chain_into_blocks(groups, image_size)

    def _layers(self, read: Reader, image_size: int) -> "Iterator[keras.Layer]":
        raise NotImplementedError


class Dinov2(_Transformer):
    def _layers(self, read: Reader, image_size: int) -> "Iterator[keras.Layer]":
        patches = _patches(read, "embeddings.patch_embeddings.projection")
        stored = read("embeddings.position_embeddings")[0]
        on_grid = _resized(stored[1:], image_size // len(patches["kernel"])) + patches.pop("bias")
        positions = np.vstack([stored[:1] + read("embeddings.cls_token")[0], on_grid])
        yield _loaded("PatchTokens", patches | {"positions": positions})
        for at in range(_DEPTH):
            own = f"encoder.layer.{at}"
            inputs = [f"{own}.attention.attention.{part}" for part in ("query", "key", "value")]
            arrays = _attention(read, f"{own}.norm1", inputs, f"{own}.attention.output.dense")
            arrays |= _hidden_layer(read, f"{own}.norm2", f"{own}.mlp")
            arrays["out_scale"] = read(f"{own}.layer_scale1.lambda1")
            arrays["down_scale"] = read(f"{own}.layer_scale2.lambda1")
            yield _loaded("AttentionBlock", arrays)
        yield _last_norm(read, "layernorm")


class Siglip(_Transformer):
    def _layers(self, read: Reader, image_size: int) -> "Iterator[keras.Layer]":
        patches = _patches(read, "vision_model.embeddings.patch_embedding")
        stored = read("vision_model.embeddings.position_embedding.weight")
        positions = _resized(stored, image_size // len(patches["kernel"])) + patches.pop("bias")
        yield _loaded("PatchTokens", patches | {"positions": positions})
        for at in range(_DEPTH):
            yield _siglip_block(read, f"vision_model.encoder.layers.{at}")
        yield _last_norm(read, "vision_model.post_layernorm")

        head, width = "vision_model.head", stored.shape[1]
        kernel, bias = (read(f"{head}.attention.in_proj_{n}").T for n in ("weight", "bias"))
        query = read(f"{head}.probe")[0, 0] @ kernel[:, :width] + bias[:width]
        arrays = {"query": query * _QUERY_SCALE, "in_kernel": kernel[:, width:]}
        arrays |= {"in_bias": bias[width:], **_dense(read, "out", [f"{head}.attention.out_proj"])}
        arrays |= _hidden_layer(read, f"{head}.layernorm", f"{head}.mlp")
        yield _loaded("AttentionPool", arrays, tanh_gelu=True)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width], in the space of the photos' embeddings. Layers are held one at a time."""
        import sentencepiece

        try:
            folder = local_preset(self.source, self.revision)
        except Exception as error:  # Each hub client has its own errors.
            raise unavailable("siglip2_base", error) from error
        words = sentencepiece.SentencePieceProcessor(os.path.join(folder, "tokenizer.model"))
        ids = np.full((len(texts), _TEXT_LENGTH), words.pad_id())
        for row, text in zip(ids, texts, strict=True):
            own = [*words.encode(text.lower())[: _TEXT_LENGTH - 1], words.eos_id()]
            row[: len(own)] = own
        with safetensors.safe_open(os.path.join(folder, "model.safetensors"), "numpy") as file:
            read, table = (
                file.get_tensor,
                file.get_slice("text_model.embeddings.token_embedding.weight"),
            )
            rows = {own: table[own : own + 1][0] for own in set(ids.ravel().tolist())}
            tokens = np.array([[rows[own] for own in row] for row in ids])
            tokens += read("text_model.embeddings.position_embedding.weight")
            for at in range(_DEPTH):
                block = _siglip_block(read, f"text_model.encoder.layers.{at}")
                parts = np.split(tokens, range(_TEXTS_A_BATCH, len(tokens), _TEXTS_A_BATCH))
                tokens = np.concatenate([block(part) for part in parts])
            last = np.asarray(_last_norm(read, "text_model.final_layer_norm")(tokens))[:, -1]
            return last @ read("text_model.head.weight").T + read("text_model.head.bias")


def _siglip_block(read: Reader, name: str) -> "keras.Layer":
    inputs = [f"{name}.self_attn.{part}_proj" for part in "qkv"]
    arrays = _attention(read, f"{name}.layer_norm1", inputs, f"{name}.self_attn.out_proj")
    arrays |= _hidden_layer(read, f"{name}.layer_norm2", f"{name}.mlp")
    return _loaded("AttentionBlock", arrays, tanh_gelu=True)


def _loaded(kind: str, arrays: Arrays, tanh_gelu: bool = False) -> "keras.Layer":
    from nested_mil_tf.backbones import transformer_layers

    shapes = {name: list(array.shape) for name, array in arrays.items()}
    layer = getattr(transformer_layers, kind)(shapes, tanh_gelu)
    for name, array in arrays.items():
        layer.own[name].assign(array.astype(np.float32))
    return layer


def _patches(read: Reader, name: str) -> Arrays:
    return {"kernel": read(f"{name}.weight").transpose(2, 3, 1, 0), "bias": read(f"{name}.bias")}


def _last_norm(read: Reader, name: str) -> "keras.Layer":
    return _loaded("LastNorm", {"gain": read(f"{name}.weight"), "offset": read(f"{name}.bias")})


def _attention(read: Reader, norm: str, inputs: list[str], output: str) -> Arrays:
    arrays = _dense(read, "in", inputs, norm)
    for array in arrays.values():
        array[..., : array.shape[-1] // 3] *= _QUERY_SCALE
    return arrays | _dense(read, "out", [output])


def _hidden_layer(read: Reader, norm: str, name: str) -> Arrays:
    return _dense(read, "up", [f"{name}.fc1"], norm) | _dense(read, "down", [f"{name}.fc2"])


def _dense(read: Reader, name: str, parts: list[str], norm: str | None = None) -> Arrays:
    """The `parts` side by side, with the gain and offset of the `norm` before them."""
    kernel, bias = (np.concatenate([read(f"{p}.{n}") for p in parts]).T for n in ("weight", "bias"))
    if norm:
        bias = bias + read(f"{norm}.bias") @ kernel
        kernel = read(f"{norm}.weight")[:, None] * kernel
    return {f"{name}_kernel": kernel, f"{name}_bias": bias}


def _resized(positions: np.ndarray, side: int) -> np.ndarray:
    """A square grid's [points, width], by PyTorch's bicubic rule, as the publishers resize it."""
    before = math.isqrt(len(positions))
    centres = (np.arange(side) + 0.5) * before / side - 0.5
    near = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap, a = np.abs(near - centres[:, None]), -0.75
    weights = np.where(
        gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
    )
    one_way = np.einsum("sn,snb->sb", weights, np.eye(before)[near.clip(0, before - 1).astype(int)])
    return np.kron(one_way, one_way) @ positions
