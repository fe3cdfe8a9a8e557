"""DETR's set loss: Hungarian matching of true 2D boxes to queries, separately for each decoder layer."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.geometry.batch import GroundTruth
from rgbdet.geometry.box_tensors import center_and_size, min_max_corners

# Deformable DETR's weights, for both the matching cost and the loss.
_CLASS_WEIGHT, _L1_WEIGHT, _GIOU_WEIGHT = 2, 5, 2


def corners(boxes: Tensor) -> Tensor:
    """(..., 4) left, top, right and bottom, from (..., 4) centres and sizes."""
    return min_max_corners(*boxes.chunk(2, dim=-1))


def set_losses(logits: Tensor, boxes: Tensor, truth: GroundTruth) -> dict[str, Tensor]:
    """The weighted focal, L1 and GIoU losses, summed over the layers and divided by the true boxes' count.

    Args:
        logits: (layers, B, Q, classes).
        boxes: (layers, B, Q, 4) centres and sizes, as fractions of the unpadded image.
        truth: gives `boxes_2d` and `labels`.
    """
    from torchvision.ops import generalized_box_iou, sigmoid_focal_loss

    is_true = truth.is_in_photo
    # Padding becomes the unit square, since a pair of empty boxes has no IoU.
    unit_square = torch.arange(4, device=boxes.device) // 2
    true = truth.boxes_2d.where(is_true[..., None], unit_square)
    true_centred = torch.cat(center_and_size(true), dim=-1)[:, None]

    # Each term for every pair of a query and a true box. The matched pairs' costs are then the loss.
    as_object, as_background = (sigmoid_focal_loss(logits, torch.full_like(logits, y)) for y in (1, 0))
    is_unknown = truth.is_ignored_2d(boxes[..., :2])[..., None] | truth.unlabelled_mask(logits.shape[-1])
    as_background = as_background * ~is_unknown
    labels = truth.labels.clamp(min=0)[None, :, None]
    costs = {
        "class": _CLASS_WEIGHT * (as_object - as_background).take_along_dim(labels, dim=-1),
        "box": _L1_WEIGHT * (boxes[..., None, :] - true_centred).abs().sum(-1),
        "iou": _GIOU_WEIGHT * (1 - generalized_box_iou(corners(boxes), true)),
    }
    matched = match(torch.stack(list(costs.values())).sum(0), is_true)
    totals = {name: torch.where(matched, cost, 0).sum() for name, cost in costs.items()}
    totals["class"] = totals["class"] + _CLASS_WEIGHT * as_background.sum()
    return {name: total / is_true.sum().clamp(min=1) for name, total in totals.items()}


def match(costs: Tensor, is_true: Tensor) -> Tensor:
    """Hungarian matching, which is the loss's only transfer to the host.

    Args:
        costs: (layers, B, Q, T) for each query and true box.
        is_true: (B, T), False for padding.

    Returns:
        (layers, B, Q, T) bool: the matched pairs.
    """
    from scipy.optimize import linear_sum_assignment

    # A cost that is not finite is left for the training loop to report.
    host_costs, host_is_true = costs.detach().nan_to_num(0, 0, 0).cpu().numpy(), is_true.cpu().numpy()
    matched = np.zeros(costs.shape, dtype=bool)
    for layer, frame in np.ndindex(costs.shape[:2]):
        columns = np.flatnonzero(host_is_true[frame])
        queries, chosen = linear_sum_assignment(host_costs[layer, frame][:, columns])
        matched[layer, frame, queries, columns[chosen]] = True
    return torch.from_numpy(matched).to(costs.device)
