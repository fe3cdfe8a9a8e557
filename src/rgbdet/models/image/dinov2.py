"""DINOv2's vision transformer (Oquab et al., 2023), with the tensor names of timm's weights.

The bundled model does not use timm's own class, since importing timm takes longer than all else in a command.
"""

from collections.abc import Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.errors import InputError
from rgbdet.models.layers import Linear

WIDTHS = {"vit_small_patch14_dinov2.lvd142m": 384, "vit_base_patch14_dinov2.lvd142m": 768}
"""By timm's names for the weights."""
PATCH, HEAD_WIDTH = 14, 64
STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
"""Of the red, green and blue that it was trained on."""
_DEPTH, _TRAINED_GRID = 12, 37


class Block(nn.Module):
    """Self-attention and an MLP, each after a layer norm and before a layer scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        self.attn = nn.ModuleDict({"qkv": Linear(width, 3 * width), "proj": Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": Linear(width, 4 * width), "fc2": Linear(4 * width, width)})
        self.ls1, self.ls2 = (nn.ParameterDict({"gamma": torch.ones(width)}) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        """Maps (B, T, C) tokens to as many."""
        by_head = self.attn["qkv"](self.norm1(tokens)).unflatten(-1, (3, -1, HEAD_WIDTH))
        attended = functional.scaled_dot_product_attention(*by_head.permute(2, 0, 3, 1, 4).unbind())
        tokens = tokens + self.attn["proj"](attended.transpose(1, 2).flatten(2)) * self.ls1["gamma"]
        hidden = functional.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return tokens + self.mlp["fc2"](hidden) * self.ls2["gamma"]


class DinoV2(nn.Module):
    """The transformer up to the last of the blocks that are read, for images of any number of patches."""

    def __init__(self, width: int, stages: Sequence[int]) -> None:
        super().__init__()
        self.stages = sorted(range(_DEPTH)[stage] for stage in stages)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _TRAINED_GRID**2, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(self.stages[-1] + 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        """A (B, C, H / 14, W / 14) map for each stage, from (B, 3, H, W) normalised images."""
        if images.shape[2] % PATCH or images.shape[3] % PATCH:
            raise InputError(f"DINOv2 needs whole patches. Set model.inputs.pad_to={PATCH}.")
        patches = self.patch_embed["proj"](images).permute(0, 2, 3, 1)
        tokens, maps = self._pos_embed(patches), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.stages:
                maps.append(tokens[:, 1:].unflatten(1, patches.shape[1:3]).permute(0, 3, 1, 2))
        return maps

    def _pos_embed(self, patches: Tensor) -> Tensor:
        """(B, 1 + H W, C) tokens, the class token first, from (B, H, W, C) patches."""
        trained = self.pos_embed[:, 1:].unflatten(1, (_TRAINED_GRID, -1)).permute(0, 3, 1, 2)
        codes = functional.interpolate(trained, patches.shape[1:3], mode="bicubic", antialias=True)
        first = (self.cls_token + self.pos_embed[:, :1]).expand(len(patches), -1, -1)
        return torch.cat([first, (patches + codes.permute(0, 2, 3, 1)).flatten(1, 2)], dim=1)


def build(name: str, stages: Sequence[int], weights: str | None) -> DinoV2:
    """One of `WIDTHS`, with the weights of a safetensors file or else random ones."""
    if weights is None:
        return DinoV2(WIDTHS[name], stages)
    with torch.device("meta"):
        network = DinoV2(WIDTHS[name], stages)
    tensors = load_file(weights)
    network.load_state_dict({key: tensors[key] for key in network.state_dict()}, assign=True)
    return network
