"""FCAF3D and DeMF-FCAF3D, as its authors, DeMF's and mmdetection3d save them."""

import re
from collections.abc import Collection

import torch
from torch import Tensor

from rgbdet.checkpoints.mmdetection.checkpoint import Checkpoint
from rgbdet.checkpoints.mmdetection.image import add_demf
from rgbdet.checkpoints.mmdetection.keys import convert, count_modules, rename
from rgbdet.checkpoints.mmdetection.yaw import yaw_of
from rgbdet.checkpoints.stored import StoredModel
from rgbdet.errors import InputError
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.settings.architectures import Fcaf3dSettings
from rgbdet.models.settings.parts import FusionSettings, HeadSettings, NmsSettings, SparseSettings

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
    """Whether a checkpoint with these original tensor names is an FCAF3D."""
    return any(key.endswith((".centerness_conv.kernel", ".conv_center.kernel")) for key in keys)


def import_fcaf3d(checkpoint: Checkpoint, tensors: dict[str, Tensor], yaw: Yaw | None) -> StoredModel:
    """An FCAF3D or DeMF-FCAF3D, from `tensors` under our names. `yaw` is the user's, if given."""
    sparse, configured = _sparse_settings(checkpoint, tensors), checkpoint.configured
    settings = Fcaf3dSettings(
        inputs=InputSettings(configured("test_pipeline", "num_points", otherwise=100_000), colors=True),
        head=HeadSettings(width=tensors["head.regressor.weight"].shape[1]),
        selection=NmsSettings(
            min_objectness=configured("test_cfg", "score_thr", otherwise=0.01),
            max_overlap=configured("test_cfg", "iou_thr", otherwise=0.5),
            default_min_score=0.3,
        ),
        sparse=sparse,
    )
    if count_modules(tensors, "fusion.layers"):
        add_demf(settings, tensors, checkpoint, FusionSettings(dropout=0.1, ensemble=False))
    # The original code, which DeMF's extends, has clockwise yaws and divides colours by 255.
    is_original = any(key.startswith("neck_with_head.") for key in checkpoint.tensors)
    # Of their datasets only SUN RGB-D has oriented boxes, and only its colours were already divided by 255.
    if sparse.oriented and is_original:
        sparse.color_scale = 1 / 255
    if yaw_of(checkpoint.path, yaw, "cw" if is_original else "ccw") == "cw":
        sparse.mirrored_overlap = True
        tensors |= {key: negate_yaw(rows) for key, rows in tensors.items() if ".regressor." in key}
    classes = checkpoint.classes(len(tensors["head.classifier.bias"]))
    return StoredModel(checkpoint.path, settings, classes, tensors)


def _sparse_settings(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> SparseSettings:
    levels, configured = range(count_modules(tensors, "backbone.levels")), checkpoint.configured
    sparse = SparseSettings(
        widths=[len(tensors[f"backbone.levels.{level}.0.first.norm.bias"]) for level in levels],
        blocks=[count_modules(tensors, f"backbone.levels.{level}") for level in levels],
        oriented=len(tensors["head.regressor.weight"]) > 6,
    )
    # The published model of two levels has larger voxels, and the weights do not show their size.
    if len(levels) < 3 and not checkpoint.stated("voxel_size"):
        raise InputError(
            f"{checkpoint.path} does not state its voxel_size. Use the checkpoint that has its configuration."
        )
    sparse.voxel_size = configured("voxel_size", otherwise=sparse.voxel_size)
    limit = configured(
        "pts_threshold", otherwise=configured("pts_prune_threshold", otherwise=sparse.max_voxels)
    )
    sparse.max_voxels = limit if limit > 0 else 2**31
    if (boxes := configured("test_cfg", "nms_pre", otherwise=0)) > 0:
        sparse.level_boxes = boxes
    return sparse


def convert_fcaf3d(key: str, tensor: Tensor) -> dict[str, Tensor]:
    """Renames and reshapes one of the reference's tensors. It may become several of ours, or none."""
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


def negate_yaw(rows: Tensor) -> Tensor:
    """A regressor's weight or bias, (8, ...), changed to predict the opposite sign of yaw."""
    return torch.cat([rows[:6], -rows[6:7], rows[7:]])
