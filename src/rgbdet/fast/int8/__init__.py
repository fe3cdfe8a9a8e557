"""Image streams with 8-bit matrix products, for x86 processors."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from rgbdet.models.image.dinov2 import DinoV2
from rgbdet.models.siglip import RegionEncoder
from rgbdet.models.system import System


def can_use_int8(model: System) -> bool:
    """Whether the model has an image stream, and is on a CPU that has the instructions."""
    if model.image is None or not next(model.parameters()).is_cpu:
        return False
    from rgbdet.ops.cpu_runtime import has_feature

    return has_feature("avx2")


def find_dinov2(model: nn.Module) -> DinoV2 | None:
    """The model's DINOv2, if it has one. Only for that is the accuracy in 8 bits known."""
    return next((part for part in model.modules() if isinstance(part, DinoV2)), None)


@torch.no_grad()
def quantize_image_stream(copy: System) -> None:
    """Replaces the wide layers of the image stream, and of SigLIP for typed names, in a folded copy."""
    from rgbdet.fast.int8.layers import quantize_layers
    from rgbdet.fast.int8.transformer import Int8Blocks

    assert copy.image is not None
    if network := find_dinov2(copy):
        # Each run of blocks up to a stage that is read becomes one.
        ends = sorted({stage + 1 for stage in network.stages})
        runs: list[Any] = [network.blocks[start:end] for start, end in pairwise([0, *ends])]
        network.blocks, network.stages = nn.ModuleList(map(Int8Blocks, runs)), list(range(len(runs)))
    else:
        quantize_layers(copy.image)
    for encoder in [part for part in copy.modules() if isinstance(part, RegionEncoder)]:
        encoder.blocks = nn.ModuleList([Int8Blocks(encoder.blocks)])  # type: ignore[arg-type]
