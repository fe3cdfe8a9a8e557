"""What both stages do with boxes: coding them, suppressing them, and choosing those to learn from."""

from math import log
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from rgbdet import ops
from rgbdet.geometry.batch import Batch

_LARGEST_GROWTH = log(1000 / 16)


class Examples(NamedTuple):
    """(B, S) boxes to learn from."""

    rows: Tensor
    exists: Tensor
    """False where a frame has too few."""
    is_positive: Tensor
    labels: Tensor
    deltas: Tensor
    """(B, S, 4) from each to its true box; zero unless it is positive."""


def photo_corners(batch: Batch) -> Tensor:
    """(B, 1, 4) width, height, width and height: the factors from fractions to pixels."""
    return batch.image_sizes.repeat(1, 2)[:, None]


def moved(boxes: Tensor, deltas: Tensor, limits: Tensor) -> Tensor:
    """Boxes shifted by shares of their size, grown by exponents, and clipped to the photo."""
    centre, size = _centre_and_size(boxes)
    centre = centre + deltas[..., :2] * size
    size = size * deltas[..., 2:].clamp(-_LARGEST_GROWTH, _LARGEST_GROWTH).exp()
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(min=0).minimum(limits)


def best_distinct(
    boxes: Tensor, scores: Tensor, groups: Tensor, min_score: float, max_overlap: float, count: int
) -> tuple[Tensor, Tensor]:
    """(B, count) rows that survive suppression within their (N,) groups, best first, and which exist."""
    eligible = (scores > min_score) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
    rows = groups.new_full((len(boxes), count), -1)
    for frame, allowed in enumerate(eligible):
        index = allowed.nonzero()[:, 0]
        kept = index[
            batched_nms(boxes[frame, index], scores[frame, index], groups[index], max_overlap)[:count]
        ]
        rows[frame, : len(kept)] = kept
    return rows.clamp(min=0), rows >= 0


def draw_examples(
    boxes: Tensor, usable: Tensor, batch: Batch, overlaps: tuple[float, float], count: int, positives: int
) -> Examples:
    """A random `count` of (B, N, 4) boxes, with up to `positives` on objects.

    A box is negative below the first of `overlaps`. It is positive from the second, or if it is a true
    box's best and not negative.
    """
    truth = batch.truth
    assert truth is not None
    true = truth.boxes_2d.nan_to_num() * photo_corners(batch)
    pairs = box_iou(boxes, true).where(truth.is_in_photo[:, None] & usable[..., None], 0)
    overlap, nearest = pairs.max(-1)
    low, high = overlaps
    is_best = ((pairs == pairs.amax(1, keepdim=True)) & (pairs >= low)).any(-1)
    is_positive, is_negative = (overlap >= high) | is_best, usable & (overlap < low)

    luck, count = torch.rand_like(overlap), min(count, boxes.shape[1])
    lucky = (luck + is_positive).topk(min(positives, count)).indices
    is_taken = is_positive & torch.zeros_like(usable).scatter(1, lucky, True)
    priority, rows = luck.where(is_negative, -1).masked_fill(is_taken, 2).topk(count)
    nearest, is_positive = nearest.gather(1, rows), priority == 2
    centre, size = _centre_and_size(ops.gather_rows(boxes, rows))
    true_centre, true_size = _centre_and_size(ops.gather_rows(true, nearest))
    deltas = torch.cat([(true_centre - centre) / size, (true_size / size).log()], dim=-1)
    labels = truth.labels.gather(1, nearest).clamp(min=0)
    return Examples(rows, priority >= 0, is_positive, labels, deltas.where(is_positive[..., None], 0))


def box_loss(deltas: Tensor, examples: Examples, scales: Tensor | float = 1) -> Tensor:
    errors = ((deltas - examples.deltas) / scales).abs().sum(-1)
    return errors.where(examples.is_positive, 0).sum() / examples.exists.sum().clamp(min=1)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
