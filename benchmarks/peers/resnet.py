"""ResNet-18 with batch norm folded away, in channels-last order.

It is written out, under the names of timm's weights, because timm needs torchvision,
which does not load beside every build of PyTorch.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from benchmarks.peers.photos import scaled

_WEIGHTS = "timm/resnet18.a1_in1k"
WIDTH = 512


class _Residual(nn.Module):
    """A basic block. One that doubles the channels halves the map's side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        inner = self.bn1(self.conv1(maps)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(maps)).relu_()


def _load_published() -> nn.Sequential:
    """Returns the network with timm's weights, and without its classifier."""
    net = nn.Sequential()
    net.add_module("conv1", nn.Conv2d(3, 64, 7, 2, 3, bias=False))
    net.add_module("bn1", nn.BatchNorm2d(64))
    net.add_module("relu", nn.ReLU(inplace=True))
    net.add_module("pool", nn.MaxPool2d(3, 2, 1))
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, WIDTH)], 1):
        stage = nn.Sequential(_Residual(inputs, outputs), _Residual(outputs, outputs))
        net.add_module(f"layer{number}", stage)
    weights = load_file(hf_hub_download(_WEIGHTS, "model.safetensors"))
    kept = {name: value for name, value in weights.items() if not name.startswith("fc.")}
    net.load_state_dict(kept)
    return net


def resnet18() -> nn.Sequential:
    """Returns the pretrained network, which takes [photos, 3, side, side] to its last map."""
    net = _load_published().eval()
    for module in list(net.modules()):
        for (first_name, first), (second_name, second) in pairwise(list(module.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                setattr(module, first_name, fuse_conv_bn_eval(first, second))
                setattr(module, second_name, nn.Identity())
    for weight in net.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    return net


def resnet18_features(dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns a function from uint8 [photos, side, side, 3] to float32 [photos, width].

    The features are the means of the last two stages' maps, side by side.
    """
    net = resnet18().to(dtype)
    lower_stages = net[:-1]
    last_stage = net[-1]

    def features(pixels: torch.Tensor) -> torch.Tensor:
        middle = lower_stages(scaled(pixels).to(dtype))
        means = [maps.float().mean(dim=(2, 3)) for maps in (last_stage(middle), middle)]
        return torch.cat(means, dim=1)

    return features
