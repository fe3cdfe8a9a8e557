"""FCAF3D's tensors, as its authors, DeMF's and mmdetection3d name them."""

import re
from collections.abc import Collection

import torch
from torch import Tensor

from rgbdet.checkpoints.mmdetection.keys import convert, rename

_NEVER_USED = re.compile(r"(neck_with_head\.stage2_(reg|cls)|stage2_head\.(centerness|reg|cls))\.")

_RENAMES = [
    (r"^backbone\.conv1\.(0\.)?kernel", "backbone.stem.kernel"),
    (r"^backbone\.(conv1\.1|norm1)\.", "backbone.stem_norm."),
    (r"^backbone\.layer(\d)\.", lambda m: f"backbone.levels.{int(m[1]) - 1}."),
    (r"\.conv1\.kernel", ".first.convolution.kernel"),
    (r"\.conv2\.kernel", ".second.convolution.kernel"),
    (r"\.downsample\.0\.kernel", ".shortcut.convolution.kernel"),
    (r"\.norm1\.bn\.", ".first.norm."),
    (r"\.norm2\.bn\.", ".second.norm."),
    (r"\.downsample\.1\.bn\.", ".shortcut.norm."),
    (r"^(neck_with_head|bbox_head)\.", "head."),
    (r"^head\.up_block_(\d)\.(\d)\.", lambda m: f"neck.up.{int(m[1]) - 1}.{int(m[2]) // 3}."),
    (r"^head\.out_block_(\d)\.\d\.", r"neck.out.\1."),
    (r"^(neck\..*)\.kernel", r"\1.convolution.kernel"),
    (r"^(neck\..*)\.bn\.", r"\1.norm."),
    (r"^head\.scales\.(\d)\.scale", r"scales.\1"),
    (r"^head\.(centerness_conv|conv_center)\.", "head.centreness."),
    (r"^head\.(reg_conv|conv_reg)\.", "head.regressor."),
    (r"^head\.(cls_conv|conv_cls)\.", "head.classifier."),
    (r"^stage2_head\.upsample_layer\.", "queries."),
    (r"^stage2_head\.conv_preds\.", "fused_heads."),
]


def is_fcaf3d(keys: Collection[str]) -> bool:
    return any(key.endswith((".centerness_conv.kernel", ".conv_center.kernel")) for key in keys)


def is_from_its_authors(keys: Collection[str]) -> bool:
    """Their code, which DeMF's extends, is clockwise and divides colours by 255. mmdetection3d's is not."""
    return any(key.startswith("neck_with_head.") for key in keys)


def convert_fcaf3d(key: str, tensor: Tensor) -> dict[str, Tensor]:
    """Our tensors for one of the reference's."""
    if _NEVER_USED.match(key):
        return {}
    if key.startswith(("img_", "stage2_head.decoder.")):
        return convert(key.replace("stage2_head.", "bbox_head."), tensor)
    match (key := rename(key, _RENAMES)).split("."):
        case ["head", layer, "kernel"]:
            return {f"head.{layer}.weight": tensor.T}
        case ["head", _, "bias"] | ["backbone", "stem_norm", _]:
            return {key: tensor.flatten()}
        case ["queries", "weight"]:
            return {key: tensor.flatten(1)}
        case ["fused_heads", head, leaf]:
            rows = tensor.flatten(1) if leaf == "weight" else tensor
            parts = {"centreness": rows[:1], "regressor": rows[1:9], "classifier": rows[9:]}
            return {f"fused_heads.{head}.{layer}.{leaf}": part for layer, part in parts.items()}
    return {key: tensor}


def reverse_turn(rows: Tensor) -> Tensor:
    """A regressor's rows for the opposite sign of yaw."""
    return torch.cat([rows[:6], -rows[6:7], rows[7:]])
