"""DINOv2's blocks with 8-bit matrix products, for x86 processors."""

import torch
from torch import nn

from rgbdet.models.image.dinov2 import DinoV2


def can_use_int8(model: nn.Module) -> bool:
    """Whether the model has layers that can run in 8 bits, and is on a CPU that can run them."""
    if not next(model.parameters()).is_cpu or not any(isinstance(x, DinoV2) for x in model.modules()):
        return False
    from rgbdet.ops.cpu_runtime import has_feature

    return has_feature("avx2")


@torch.no_grad()
def quantize_backbones(copy: nn.Module) -> None:
    """Replaces those layers, in a folded copy of a model."""
    from rgbdet.fast.int8.transformer import Int8Block

    for network in [x for x in copy.modules() if isinstance(x, DinoV2)]:
        network.blocks = nn.ModuleList(map(Int8Block, network.blocks))  # type: ignore[arg-type]
