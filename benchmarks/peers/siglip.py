"""SigLIP 2's tower for photos with its published weights, and PyTorch's fused attention.

It is written out because transformers needs torchvision, which does not load beside every build
of PyTorch, and because importing it would cost the peer seconds.
"""

from collections.abc import Callable

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch.nn import functional

_WEIGHTS = "google/siglip2-base-patch16-224"
_PREFIX = "vision_model."
_WIDTH = 768
_HEADS = 12
_DEPTH = 12
_PATCH = 16
_NORM_EPSILON = 1e-6


def siglip_features(dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns a function from uint8 [photos, 224, 224, 3] to float32 [photos, width].

    The features are the pooled embedding, followed by the mean of the patches' tokens.
    """
    with safe_open(hf_hub_download(_WEIGHTS, "model.safetensors"), "pt") as file:
        names = [name for name in file.keys() if name.startswith(_PREFIX)]  # noqa: SIM118
        weights = {name.removeprefix(_PREFIX): file.get_tensor(name).to(dtype) for name in names}

    def dense(name: str, tokens: torch.Tensor) -> torch.Tensor:
        return functional.linear(tokens, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, tokens: torch.Tensor) -> torch.Tensor:
        gain = weights[f"{name}.weight"]
        offset = weights[f"{name}.bias"]
        return functional.layer_norm(tokens, [_WIDTH], gain, offset, _NORM_EPSILON)

    def feed_forward(name: str, tokens: torch.Tensor) -> torch.Tensor:
        hidden = functional.gelu(dense(f"{name}.fc1", tokens), approximate="tanh")
        return dense(f"{name}.fc2", hidden)

    def block(name: str, tokens: torch.Tensor) -> torch.Tensor:
        normed = norm(f"{name}.layer_norm1", tokens)
        projections = [dense(f"{name}.self_attn.{part}_proj", normed) for part in "qkv"]
        tokens = tokens + dense(f"{name}.self_attn.out_proj", _attend(*projections))
        return tokens + feed_forward(f"{name}.mlp", norm(f"{name}.layer_norm2", tokens))

    def pool(tokens: torch.Tensor) -> torch.Tensor:
        probe = weights["head.probe"].expand(len(tokens), -1, -1)
        kernels = weights["head.attention.in_proj_weight"].chunk(3)
        biases = weights["head.attention.in_proj_bias"].chunk(3)
        projections = map(functional.linear, (probe, tokens, tokens), kernels, biases)
        pooled = dense("head.attention.out_proj", _attend(*projections))
        return (pooled + feed_forward("head.mlp", norm("head.layernorm", pooled)))[:, 0]

    def features(pixels: torch.Tensor) -> torch.Tensor:
        scaled = (pixels / 127.5 - 1).permute(0, 3, 1, 2).to(dtype)
        kernel = weights["embeddings.patch_embedding.weight"]
        bias = weights["embeddings.patch_embedding.bias"]
        patches = functional.conv2d(scaled, kernel, bias, stride=_PATCH).flatten(2).transpose(1, 2)
        tokens = patches + weights["embeddings.position_embedding.weight"]
        for layer in range(_DEPTH):
            tokens = block(f"encoder.layers.{layer}", tokens)
        tokens = norm("post_layernorm", tokens)
        return torch.cat([pool(tokens).float(), tokens.float().mean(dim=1)], dim=1)

    return features


def _attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Returns attention with its heads joined. All four are [photos, tokens, width]."""
    by_head = [part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in (queries, keys, values)]
    return functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
