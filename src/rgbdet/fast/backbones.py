"""Folding batch norms and caching position embeddings in timm's ResNets and vision transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.image.dinov2 import DinoV2
from rgbdet.models.layers import scale_and_bias

# Entries are never evicted, so photos of ever new sizes must not keep adding them.
_MAX_GRIDS = 16


def fold_backbone(network: Any, dtype: torch.dtype) -> None:
    """Changes a copy of a timm network in place, for inference in `dtype`. Other families are left alone."""
    if isinstance(network, DinoV2):
        network._pos_embed = _PositionCodes(network._pos_embed)  # type: ignore[method-assign]
        return
    from timm.models.resnet import BasicBlock, Bottleneck
    from timm.models.vision_transformer import VisionTransformer

    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if type(child) in (BasicBlock, Bottleneck) and _is_plain(child):
                setattr(parent, name, _Block(child, dtype))
            elif type(child) is VisionTransformer and child.dynamic_img_size and child.pos_embed is not None:
                child._pos_embed = _PositionCodes(child._pos_embed)  # type: ignore[method-assign,assignment]
    # The stem's own output may be asked for, but only after its ReLU.
    if _is_foldable(network, 1) and isinstance(getattr(network, "act1", None), nn.ReLU):
        is_usual = (network.conv1.weight.shape[1:], network.conv1.stride) == ((3, 7, 7), (2, 2))
        stem = _BlockedStem if is_usual and dtype != torch.float32 else ReluConvolution
        network.conv1 = stem(network.conv1, network.bn1, dtype)
        network.bn1, network.act1 = nn.Identity(), nn.Identity()


def _is_foldable(owner: nn.Module, number: int) -> bool:
    convolution, norm = (getattr(owner, f"{part}{number}", None) for part in ("conv", "bn"))
    if type(convolution) is not nn.Conv2d or type(norm) is not nn.BatchNorm2d:
        return False
    return (convolution.groups, convolution.dilation) == (1, (1, 1))


def _is_plain(block: Any) -> bool:
    """Whether it has nothing but convolutions, their norms, ReLUs and its shortcut."""
    parts = {name: part for name, part in block.named_children() if not isinstance(part, nn.Identity)}
    shortcut = parts.pop("downsample", None)
    return (shortcut is None or type(shortcut[-1]) is nn.BatchNorm2d) and all(
        _is_foldable(block, int(name[-1])) if name[:-1] in ("conv", "bn") else isinstance(part, nn.ReLU)
        for name, part in parts.items()
    )


def _folded(convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    scale, bias = scale_and_bias(norm, convolution.bias)
    return convolution.weight * scale[:, None, None, None], bias


class ReluConvolution(nn.Module):
    """A convolution, its norm and a ReLU as one layer."""

    def __init__(
        self, convolution: Any, norm: nn.BatchNorm2d, dtype: torch.dtype, more_bias: Tensor | float = 0.0
    ) -> None:
        super().__init__()
        weight, bias = _folded(convolution, norm)
        self.weight = weight.to(dtype).contiguous(memory_format=torch.channels_last)
        self.bias = (bias + more_bias).to(dtype)
        self.stride, self.padding = convolution.stride, convolution.padding

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """The ReLU of the convolution of (B, C, H, W) `x`, plus any `shortcut` of the output's shape."""
        return ops.relu_convolution(x, self.weight, self.bias, self.stride, self.padding, shortcut)


class _BlockedStem(ReluConvolution):
    """The 7 x 7 stem as 4 x 4 after space-to-depth by 2, since tensor cores need channels in eights."""

    def __init__(self, convolution: Any, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        super().__init__(convolution, norm, dtype)
        self.before = self.padding[0] + 1
        self.weight, self.stride, self.padding = _in_blocks(self.weight, 1, 0), (1, 1), (0, 0)

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return super().forward(_in_blocks(x.to(self.weight.dtype), self.before, self.before - 2))


def _in_blocks(maps: Tensor, before: int, after: int) -> Tensor:
    """(B, 16, H / 2, W / 2) from (B, 3, H, W), padded with zeros by so many pixels and to an even size."""
    below, right = (after + (before + side + after) % 2 for side in maps.shape[2:])
    pixels = functional.pad(maps.permute(0, 2, 3, 1), (0, 1, before, right, before, below))
    return pixels.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


class _Block(nn.Module):
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        *inner, last = [
            (getattr(block, f"conv{number}"), getattr(block, f"bn{number}"))
            for number in (1, 2, 3)
            if hasattr(block, f"conv{number}")
        ]
        self.shortcut, bias = nn.Sequential(), 0.0
        if block.downsample is not None:
            # The last layer adds the shortcut's bias with its own.
            self.shortcut, (convolution, norm) = block.downsample[:-1], block.downsample[-2:]
            weight, bias = _folded(convolution, norm)  # type: ignore[assignment]
            convolution.weight, convolution.bias = nn.Parameter(weight), None
        self.inner = nn.Sequential(*(ReluConvolution(*layer, dtype) for layer in inner))
        self.last = ReluConvolution(*last, dtype, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.shortcut(x))


class _PositionCodes:
    """Caches the position embeddings that timm would resample for each photo.

    A CUDA graph may still read an entry, so none is evicted.
    """

    def __init__(self, embed: Callable[[Tensor], Tensor]) -> None:
        self._embed = embed
        self._by_grid: dict[torch.Size, Tensor] = {}

    def __call__(self, patches: Tensor) -> Tensor:
        """(B, T, C) tokens from (B, H, W, C) patches. Class and register tokens come first."""
        grid = patches.shape[1:3]
        if (codes := self._by_grid.get(grid)) is None:
            codes = self._embed(torch.zeros_like(patches[:1]))
            codes = self._by_grid.setdefault(grid, codes) if len(self._by_grid) < _MAX_GRIDS else codes
        return codes + functional.pad(patches.flatten(1, 2), (0, 0, codes.shape[1] - grid.numel(), 0))
