"""The reference's names for tensors, and ours."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from rgbdet.models.heads.yaw_bins import BINS

# Applied in order, each to the result of those before.
_RENAMES = [
    (r"^pts_", ""),
    (r"^bbox_head_joint\.", "bbox_head."),
    (r"^img_mlp\.mlp\.layer", "image_votes.mlp."),
    # Point stream
    (r"^backbone\.SA_modules\.(\d+)\.mlps\.0\.", r"backbone.down.\1.abstraction."),
    (r"^backbone\.FP_modules\.(\d+)\.mlps\.layer", r"backbone.up.\1."),
    (r"^bbox_head\.vote_aggregation\.mlps\.0\.", "voting.aggregation.abstraction."),
    (r"abstraction\.layer(\d+)", lambda m: "first" if m[1] == "0" else f"rest.{int(m[1]) - 1}"),
    (r"^bbox_head\.vote_module\.vote_conv\.", "voting.mlp."),
    (r"^bbox_head\.vote_module\.conv_out\.", "voting.output."),
    # Heads; the last two rules are for the layout of 2020
    (r"^bbox_head\.conv_pred(\d*)\.", lambda m: f"heads.{m[1] or 0}."),
    (r"^(heads\.\d+)\.shared_convs\.layer", r"\1.mlp."),
    (r"^(heads\.\d+)\.conv_cls\.", r"\1.scores."),
    (r"^(heads\.\d+)\.conv_reg\.", r"\1.regressor."),
    (r"^heads\.0\.(\d)\.", r"heads.0.mlp.\1."),
    (r"^heads\.0\.conv_out\.", "heads.0.output."),
    (r"^((?:backbone|voting|heads|image_votes)\..*)\.conv\.", r"\1.linear."),
    (r"^((?:backbone|voting|heads|image_votes)\..*)\.bn\.", r"\1.norm."),
    # Image stream
    (r"^img_backbone\.", "image.backbone.network."),
    (r"^img_neck\.extra_convs\.0\.", "img_neck.convs.3."),
    (r"^img_neck\.convs\.(\d)\.(conv|gn)\.", lambda m: f"image.neck.levels.{m[1]}.{int(m[2] == 'gn')}."),
    (r"^(img_encoder|img_bbox_head\.transformer)\.level_embeds", "image.encoder.level_embedding"),
    (r"^(img_encoder|img_bbox_head\.transformer)\.encoder\.", "image.encoder."),
    (r"^(image\.encoder\.layers\.\d+)\.attentions\.0\.", r"\1.attention."),
    (r"^(image\.encoder\.layers\.\d+)\.norms\.0\.", r"\1.add.norm."),
    (r"^(image\.encoder\.layers\.\d+)\.norms\.1\.", r"\1.feed_forward.add.norm."),
    # Faster R-CNN
    (r"^img_neck\.lateral_convs\.(\d)\.conv\.", r"image.lateral.\1."),
    (r"^img_neck\.fpn_convs\.(\d)\.conv\.", r"image.smooth.\1."),
    (r"^img_rpn_head\.rpn_conv\.", "proposals.hidden."),
    (r"^img_rpn_head\.rpn_cls\.", "proposals.objectness."),
    (r"^img_rpn_head\.rpn_reg\.", "proposals.regressor."),
    (r"^img_roi_head\.bbox_head\.shared_fcs\.", "regions.mlp."),
    (r"^img_roi_head\.bbox_head\.fc_cls\.", "regions.classifier."),
    (r"^img_roi_head\.bbox_head\.fc_reg\.", "regions.regressor."),
    # DeMF
    (r"^bbox_head\.decoder\.(\d+)\.layer\.", r"fusion.layers.\1."),
    (r"^bbox_head\.decoder\.(\d+)\.posembed\.position_embedding_head\.", r"fusion.embeddings.\1."),
    (r"^(fusion\.embeddings\.\d+)\.0\.", r"\1.first."),
    (r"^(fusion\.embeddings\.\d+)\.1\.", r"\1.norm."),
    (r"^(fusion\.embeddings\.\d+)\.3\.", r"\1.last."),
    # Deformable DETR, whose shared heads are stored once for each layer
    (r"^img_bbox_head\.transformer\.decoder\.", ""),
    (r"^img_bbox_head\.transformer\.reference_points\.", "reference."),
    (r"^img_bbox_head\.query_embedding\.weight", "queries"),
    (r"^img_bbox_head\.cls_branches\.\d+\.", "classifier."),
    (r"^img_bbox_head\.reg_branches\.\d+\.4\.", "regressor."),
    (r"^img_bbox_head\.reg_branches\.\d+\.", "box_mlp."),
    # Transformer layers
    (r"\.attentions\.0\.attn\.", ".self_attention."),
    (r"\.attentions\.1\.", ".cross_attention."),
    (r"\.norms\.0\.", ".add_self.norm."),
    (r"\.norms\.1\.", ".add_cross.norm."),
    (r"\.norms\.2\.", ".feed_forward.add.norm."),
    (r"\.ffns\.0\.layers\.0\.0\.", ".feed_forward.widen."),
    (r"\.ffns\.0\.layers\.1\.", ".feed_forward.narrow."),
    (r"\.sampling_offsets\.", ".offsets."),
    (r"\.attention_weights\.", ".weights."),
    (r"\.value_proj\.", ".values."),
    (r"\.output_proj\.", ".output."),
]


def rename(key: str, rules: Iterable[tuple[str, Any]]) -> str:
    """Applies each rule, a regular expression and its replacement, to `key` in turn."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def count_modules(keys: Iterable[str], prefix: str) -> int:
    """The number of distinct N among keys of the form `prefix.N.rest`."""
    return len({found[1] for key in keys if (found := re.match(rf"{re.escape(prefix)}\.(\d+)\.", key))})


def convert(key: str, tensor: Tensor) -> dict[str, Tensor]:
    """Renames and reshapes one of the reference's tensors, and splits it where we have several layers."""
    if tower := re.match(r"pts_bbox_head_(pts|img)\.(.*)", key):
        alone = convert(f"bbox_head.{tower[2]}", tensor)
        return {f"towers.{int(tower[1] == 'img')}.{name}": part for name, part in alone.items()}
    key = rename(key, _RENAMES)
    if tensor.ndim > 2 and not key.startswith(("image.", "proposals.")):
        tensor = tensor.flatten(1)
    match key.split("."):
        case ["voting", "output", leaf]:
            return {f"voting.offset.{leaf}": tensor[:3], f"voting.residual.{leaf}": tensor[3:]}
        case ["heads", head, "scores", leaf]:
            parts = {"objectness": tensor[:2], "classifier": tensor[2:]}
        case ["heads", head, "output", leaf]:
            # Objectness, centre and yaw bins, then for each class a size bin, three residuals and a logit.
            classes = (len(tensor) - 5 - 2 * BINS) // 5
            parts = {
                "objectness": tensor[:2],
                "regressor": tensor[2:-classes],
                "classifier": tensor[-classes:],
            }
        case _:
            return {key: tensor}
    return {f"heads.{head}.{layer}.{leaf}": rows for layer, rows in parts.items()}


def reverse_yaw(rows: Tensor, start: int) -> Tensor:
    """A regressor's rows for the opposite sign of yaw, given the row at which its yaw bins start."""
    logits = start + -torch.arange(BINS) % BINS
    return torch.cat([rows[:start], rows[logits], -rows[logits + BINS], rows[start + 2 * BINS :]])
