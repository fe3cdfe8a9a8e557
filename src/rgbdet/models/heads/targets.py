"""Target assignment: what seeds should vote for and candidates should predict, for a whole batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.geometry.batch import GroundTruth
from rgbdet.models.settings.parts import BoxHeadSettings
from rgbdet.ops.neighbours import squared_distances


class Assignment(NamedTuple):
    """For each of (B, M) candidates, the (7,) true box whose centre is nearest, and its class."""

    boxes: Tensor
    labels: Tensor
    is_positive: Tensor
    is_negative: Tensor

    def mean_over_positives(self, values: Tensor) -> Tensor:
        """`masked_mean` of (B, M) or (B, M, C) values over the positive candidates."""
        return masked_mean(values, self.is_positive)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` holds, summed over any further axis; 0 if it holds nowhere.

    A `mask` of floats weighs the values.
    """
    totals = values.sum(-1) if values.ndim > mask.ndim else values
    return torch.where(mask.bool(), totals * mask, 0).sum() / (mask.sum() + 1e-6)


def vote_targets(seeds: Tensor, truth: GroundTruth) -> tuple[Tensor, Tensor]:
    """VoteNet's vote targets for (B, N, 3) seeds in metres.

    Returns:
        (B, N, 3, 3) the centres of the first, second and last box that hold each seed, with the first
        repeated for missing ones; and (B, N) whether any box holds it.
    """
    holds = ops.points_in_boxes(seeds, truth.boxes) & (truth.labels >= 0)[..., None]
    rank, count = holds.cumsum(1) * holds, holds.sum(1, keepdim=True)
    wanted = [torch.ones_like(count), count.clamp(max=2), torch.where(count > 2, count, 1)]
    index = torch.stack([(rank == nth).byte().argmax(1) for nth in wanted], dim=-1)
    return ops.gather_rows(truth.boxes[..., :3], index), count[:, 0] > 0


def assign(
    candidates: Tensor, truth: GroundTruth, settings: BoxHeadSettings, *, must_be_inside: bool
) -> Assignment:
    """Assigns each candidate to the nearest true centre. It is positive if near, and negative if far.

    Args:
        candidates: (B, M, 3) in metres.
        truth: candidates in its regions to ignore are never negative.
        settings: gives the two radii.
        must_be_inside: a candidate that is near, but outside the box, is then negative.
    """
    candidates = candidates.detach()
    squared = squared_distances(candidates, truth.boxes[..., :3])
    nearest, index = squared.masked_fill(truth.labels[:, None] < 0, torch.inf).min(dim=-1)
    distance = (nearest + 1e-6).sqrt()
    is_positive = is_near = distance < settings.positive_radius
    if must_be_inside:
        is_positive = is_near & ops.points_in_boxes(candidates, truth.boxes).gather(1, index[:, None])[:, 0]
    is_negative = (distance > settings.negative_radius) | (is_near & ~is_positive)
    is_negative &= ~truth.is_ignored(candidates)
    labels = truth.labels.gather(1, index).clamp(min=0)
    return Assignment(ops.gather_rows(truth.boxes, index), labels, is_positive, is_negative)
