"""Box coding and NMS, for both stages."""

from math import log

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.geometry.box_tensors import center_and_size, min_max_corners

_MAX_LOG_SCALE = log(1000 / 16)
"""Keeps `exp` from overflowing. It is Detectron's value: a box of 16 pixels may grow to 1,000."""


def pixel_scale(batch: Batch) -> Tensor:
    """(B, 1, 4) width, height, width and height: the factors from fractions to pixels."""
    return batch.image_sizes.repeat(1, 2)[:, None]


def apply_deltas(boxes: Tensor, deltas: Tensor, limits: Tensor) -> Tensor:
    """Decodes (..., 4) boxes.

    Args:
        boxes: (..., 4) anchors or proposals.
        deltas: (..., 4) the centre's shift in box sizes, and the log of the size's factor.
        limits: the photo's `pixel_scale`, to which the result is clipped.
    """
    centre, size = center_and_size(boxes)
    centre = centre + deltas[..., :2] * size
    size = size * deltas[..., 2:].clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).exp()
    return min_max_corners(centre, size).clamp(min=0).minimum(limits)


def encode_deltas(boxes: Tensor, targets: Tensor) -> Tensor:
    """The (..., 4) deltas by which `apply_deltas` takes (..., 4) `boxes` to `targets`."""
    (centre, size), (target_centre, target_size) = center_and_size(boxes), center_and_size(targets)
    return torch.cat([(target_centre - centre) / size, (target_size / size).log()], dim=-1)


def batched_nms(
    boxes: Tensor, scores: Tensor, min_score: float, max_overlap: float, count: int
) -> tuple[Tensor, Tensor]:
    """NMS within each group, such as a class or a pyramid level, with results of a fixed shape.

    Args:
        boxes: (B, groups, N, 4).
        scores: (B, groups, N).
        min_score: a box must score above this.
        max_overlap: the IoU threshold.
        count: the most boxes to give for a frame.

    Returns:
        (B, count) indices into the flattened groups, best first, and (B, count) which are not padding.
    """
    centre, size = center_and_size(boxes)
    eligible = (scores > min_score) & (size > 0).all(-1)
    # Slabs of one height overlap as their rectangles do.
    slabs = torch.cat([functional.pad(centre, (0, 1)), functional.pad(size, (0, 1), value=1)], dim=-1)
    slabs = functional.pad(slabs, (0, 1)).flatten(0, 1)
    kept = ops.suppress_overlapping(slabs, scores.flatten(0, 1), eligible.flatten(0, 1), max_overlap)
    best, rows = scores.where(kept.view_as(scores), -torch.inf).flatten(1).sort(descending=True, stable=True)
    return rows[:, :count], best[:, :count] > -torch.inf
