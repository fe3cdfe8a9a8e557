"""What both stages do with boxes: coding and suppressing them."""

from math import log

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.geometry.box_tensors import min_max_corners

_MAX_LOG_SCALE = log(1000 / 16)


def pixel_scale(batch: Batch) -> Tensor:
    """(B, 1, 4) width, height, width and height: the factors from fractions to pixels."""
    return batch.image_sizes.repeat(1, 2)[:, None]


def apply_deltas(boxes: Tensor, deltas: Tensor, limits: Tensor) -> Tensor:
    """Boxes shifted by shares of their size, grown by exponents, and clipped to the photo."""
    centre, size = _centre_and_size(boxes)
    centre = centre + deltas[..., :2] * size
    size = size * deltas[..., 2:].clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).exp()
    return min_max_corners(centre, size).clamp(min=0).minimum(limits)


def encode_deltas(boxes: Tensor, targets: Tensor) -> Tensor:
    """The deltas by which `apply_deltas` takes boxes to their targets."""
    (centre, size), (target_centre, target_size) = _centre_and_size(boxes), _centre_and_size(targets)
    return torch.cat([(target_centre - centre) / size, (target_size / size).log()], dim=-1)


def batched_nms(
    boxes: Tensor, scores: Tensor, min_score: float, max_overlap: float, count: int
) -> tuple[Tensor, Tensor]:
    """The best `count` of (B, groups, N, 4) boxes that survive suppression within their group.

    Gives their (B, count) places among the flattened groups, best first, and which of them exist.
    """
    centre, size = _centre_and_size(boxes)
    eligible = (scores > min_score) & (size > 0).all(-1)
    # Slabs of one height overlap as their rectangles do.
    slabs = torch.cat([functional.pad(centre, (0, 1)), functional.pad(size, (0, 1), value=1)], dim=-1)
    slabs = functional.pad(slabs, (0, 1)).flatten(0, 1)
    kept = ops.suppress_overlapping(slabs, scores.flatten(0, 1), eligible.flatten(0, 1), max_overlap)
    best, rows = scores.where(kept.view_as(scores), -torch.inf).flatten(1).sort(descending=True, stable=True)
    return rows[:, :count], best[:, :count] > -torch.inf


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
