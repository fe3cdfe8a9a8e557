"""From every candidate's box to detections, for a whole batch and without leaving the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import extent
from rgbdet.models.settings import SelectionSettings
from rgbdet.models.system import Detections


def select(predictions: Sequence[Prediction], points: Tensor, settings: SelectionSettings) -> Detections:
    """Pools the heads' boxes, drops empty ones, and suppresses by objectness within each best class."""
    pooled = Prediction(*(torch.cat(parts, dim=1) for parts in zip(*predictions, strict=True)))
    objectness = pooled.objectness_logits.softmax(-1)[..., 1]
    boxes, classes = pooled.boxes, pooled.class_logits.softmax(-1)
    eligible = ops.count_points_in_boxes(points, boxes) >= settings.min_points
    eligible &= objectness > settings.min_objectness
    hulls, labels = _hulls(boxes), classes.argmax(-1)
    overlaps = ops.aligned_iou(hulls[:, :, None], hulls[:, None])
    conflicts = (overlaps > settings.max_overlap) & (labels[:, :, None] == labels[:, None])
    kept = ops.suppress(conflicts, objectness, eligible)
    scores = objectness[..., None] * classes
    return Detections(boxes, scores, kept[..., None].expand_as(scores))


def _hulls(boxes: Tensor) -> Tensor:
    dx, dy, dz, yaw = boxes[..., 3:].unbind(-1)
    cos, sin = yaw.cos().abs(), yaw.sin().abs()
    return extent(boxes[..., :3], torch.stack([dx * cos + dy * sin, dx * sin + dy * cos, dz], dim=-1))
