"""Intersection over union (IoU) of 3D boxes, and rotated NMS."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op

# These only keep divisions finite. The first is in metres and the others in cubic metres.
MIN_EDGE_LENGTH = 1e-12
MIN_UNION = 1e-30
_MIN_ALIGNED_UNION = 1e-6


def aligned_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of axis-aligned boxes, pair by pair.

    Args:
        a, b: (..., 6) lowest and highest corners in metres. The leading axes broadcast.

    Returns:
        (...) from 0 to 1.
    """
    shared = (a[..., 3:].minimum(b[..., 3:]) - a[..., :3].maximum(b[..., :3])).clamp(min=0)
    return _over_union(_volume(shared), a[..., 3:] - a[..., :3], b[..., 3:] - b[..., :3], _MIN_ALIGNED_UNION)


@op()
def paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact IoU of upright, rotated boxes, pair by pair.

    The shared area is the integral around b's outline, clamped into a's rectangle. That is continuous in
    every argument, so coincident edges need no special case and gradients are finite.

    Args:
        a, b: (..., 7) centre and size in metres, and yaw in radians. The leading axes broadcast.

    Returns:
        (...) from 0 to 1. A box without volume overlaps nothing.
    """
    ax, ay, az, a_dx, a_dy, a_dz, a_yaw = a[..., None].unbind(-2)
    bx, by, bz, b_dx, b_dy, b_dz, b_yaw = b[..., None].unbind(-2)
    along, across = (
        torch.cat([b_dx, b_dx, -b_dx, -b_dx], -1) / 2,
        torch.cat([b_dy, -b_dy, -b_dy, b_dy], -1) / 2,
    )
    cos, sin, turn = a_yaw.cos(), a_yaw.sin(), b_yaw - a_yaw
    x0 = (bx - ax) * cos + (by - ay) * sin + along * turn.cos() - across * turn.sin()
    y0 = (by - ay) * cos - (bx - ax) * sin + along * turn.sin() + across * turn.cos()
    x1, y1 = x0.roll(-1, -1), y0.roll(-1, -1)

    left, right, start, end = _clamp_segment(x0, x1, a_dx / 2)
    low, high, enter, leave = _clamp_segment(y0.lerp(y1, start), y0.lerp(y1, end), a_dy / 2)
    mean_y = low + (high - low) * (1 - (enter + leave) / 2)
    area = ((right - left) * mean_y).sum(-1).clamp(min=0)

    height = (az + a_dz / 2).minimum(bz + b_dz / 2) - (az - a_dz / 2).maximum(bz - b_dz / 2)
    has_size = (a[..., 3:6] > 0).all(-1) & (b[..., 3:6] > 0).all(-1)
    shared = area * height[..., 0].clamp(min=0) * has_size
    return _over_union(shared, a[..., 3:6], b[..., 3:6], MIN_UNION).clamp(max=1)


@op("BM7", "BM", "BM")
def suppress_overlapping(boxes: Tensor, scores: Tensor, eligible: Tensor, max_overlap: float) -> Tensor:
    """Rotated 3D NMS: `suppress`, where boxes conflict if their IoU is above `max_overlap`.

    Its kernels compare each box only with those already kept, and build no matrix of pairs.

    Args:
        boxes: (B, M, 7), as for `paired_iou`.
        scores: (B, M).
        eligible: (B, M) bool. Other boxes are not kept, and suppress nothing.
        max_overlap: the IoU threshold.

    Returns:
        (B, M) bool: the boxes that are kept.
    """
    kept = torch.zeros_like(eligible)
    for row, order in enumerate(scores.argsort(dim=1, descending=True, stable=True)):
        order = order[eligible[row, order]]
        beats = (paired_iou(boxes[row, order, None], boxes[row, None, order]) > max_overlap).triu(1)
        stays = torch.ones_like(order, dtype=torch.bool)
        # Each pass settles at least the next box, and usually a few passes settle all.
        while not stays.equal(unbeaten := ~(beats & stays[:, None]).any(0)):
            stays = unbeaten
        kept[row, order] = stays
    return kept


def _clamp_segment(first: Tensor, last: Tensor, limit: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A segment's ends clamped to +-limit, and the fractions along it at which those lie."""
    low, high = first.clamp(-limit, limit), last.clamp(-limit, limit)
    length = torch.where((last - first).abs() < MIN_EDGE_LENGTH, 1, last - first)
    return low, high, ((low - first) / length).clamp(0, 1), 1 - ((last - high) / length).clamp(0, 1)


def _volume(sizes: Tensor) -> Tensor:
    # `prod` would make its backward pass ask the host whether any size is zero.
    return sizes[..., 0] * sizes[..., 1] * sizes[..., 2]


def _over_union(shared: Tensor, a_sizes: Tensor, b_sizes: Tensor, smallest_union: float) -> Tensor:
    return shared / (_volume(a_sizes) + _volume(b_sizes) - shared).clamp(min=smallest_union)
