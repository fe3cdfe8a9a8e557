"""Target assignment and losses. A seed's target is the object that it lies on, whatever its size."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import BACKGROUND, BY_BOXES, IGNORED, Batch, GroundTruth
from rgbdet.geometry.box_tensors import align_heading, rotate_z, wrap_angle
from rgbdet.models.dense.head import padded_boxes, padded_sizes
from rgbdet.models.dense.seeds import Seeds
from rgbdet.models.dense.voting import Candidates, Votes
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import Solid
from rgbdet.models.heads.targets import masked_mean

_FLOOR_HEIGHT = 0.04
"""Metres. Where there is no mask, a point this low is the floor, even inside a box."""
_GROWTH, _MARGIN = 1.02, 0.02
"""A factor and metres. Boxes are grown by these, so that they hold the seeds on their own faces."""
_BACKGROUND_WEIGHT = 0.12
"""Of a background seed. An object's seeds each weigh one over the root of their number."""
_MATCH_IOU = 0.25
"""A candidate whose leader is not on an object is matched to one that its box overlaps this much."""
_WORTHLESS_IOU, _PERFECT_IOU = 0.1, 0.65
"""The target of a box's quality rises from 0 to 1 between these."""


class SeedTargets(NamedTuple):
    """For (B, S) seeds."""

    rows: Tensor
    """Each one's row of the ground truth, `BACKGROUND` or `IGNORED`."""
    weights: Tensor
    """How much each counts: 0 if it is ignored, and more on a small object than on a large one."""


def assign_seeds(seeds: Seeds, votes: Votes, batch: Batch) -> SeedTargets:
    """By the instance mask or, where a frame has none, to the smallest box that holds the seed."""
    truth = batch.truth
    assert truth is not None
    center, size, yaw = truth.boxes.split(3, dim=-1)
    grown = torch.cat([center, size * _GROWTH + _MARGIN, yaw], dim=-1)
    holds = ops.points_in_boxes(seeds.positions, grown) & (truth.labels >= 0)[..., None]
    holds &= (batch.points[..., 3].gather(1, seeds.point_index) > _FLOOR_HEIGHT)[:, None]
    volume, rows = grown[..., 3:6].log().sum(-1, keepdim=True).where(holds, torch.inf).min(1)
    rows = rows.where(volume.isfinite(), torch.where(truth.is_ignored(seeds.positions), IGNORED, BACKGROUND))
    if truth.owners is not None:
        owners = truth.owners.gather(1, seeds.point_index)
        rows = owners.where(owners != BY_BOXES, rows)
    is_ignored = (rows >= 0) & (truth.labels.gather(1, rows.clamp(min=0)) < 0)
    is_unlabelled = (rows == BACKGROUND) & truth.is_unlabelled(votes.class_logits[..., :-1].argmax(-1))
    rows = rows.masked_fill(is_ignored | is_unlabelled, IGNORED)
    is_object, index = rows >= 0, rows.clamp(min=0)
    counts = torch.zeros_like(truth.boxes[..., 0]).scatter_add(1, index, is_object.to(truth.boxes.dtype))
    on_objects = (counts.gather(1, index) + 2).rsqrt()
    return SeedTargets(rows, on_objects.where(is_object, _BACKGROUND_WEIGHT * (rows == BACKGROUND)))


def vote_losses(votes: Votes, targets: SeedTargets, truth: GroundTruth) -> dict[str, Tensor]:
    """Each seed's class, and for those on an object its centre and the rest of its box."""
    is_object, index = targets.rows >= 0, targets.rows.clamp(min=0)
    labels = truth.labels.gather(1, index).where(is_object, votes.class_logits.shape[-1] - 1)
    wrong_class = functional.cross_entropy(
        votes.class_logits.flatten(0, 1), labels.flatten(), reduction="none", label_smoothing=0.02
    )
    shapes = Solid.encode_shape(truth.boxes)
    centres, radii, shapes = (
        ops.gather_rows(x, index) for x in (truth.boxes[..., :3], Solid.half_diagonal(shapes), shapes)
    )
    scales, stretch, grid, front = _smooth_l1(votes.shapes - shapes).unflatten(-1, (4, 2)).sum(-1).unbind(-1)
    # The predicted radius bounds the gradient where a small object is taken for a large one.
    offsets = _smooth_l1((votes.positions - centres) / (radii + votes.radii) * 2).sum(-1)
    weights = targets.weights * is_object
    return {
        "seed_class": 2 * masked_mean(wrong_class.view_as(labels), targets.weights),
        "vote": 2 * masked_mean(offsets, weights),
        "vote_shape": masked_mean(scales + 0.4 * stretch + 0.6 * grid + 0.1 * front, weights),
    }


def member_loss(candidates: Candidates, targets: SeedTargets) -> Tensor:
    """Cross-entropy and Dice loss on which seeds share their leader's object."""
    own = targets.rows.gather(1, candidates.leaders)
    is_known = (targets.rows != IGNORED)[:, None].to(candidates.weights.dtype)
    is_member = (own[..., None] == targets.rows[:, None]).to(is_known.dtype)
    wrong = functional.binary_cross_entropy_with_logits(
        candidates.member_logits, is_member, is_known, reduction="none"
    )
    found, size = candidates.member_logits.sigmoid() * is_known, is_member.sum(-1)
    dice = 1 - 2 * (found * is_member).sum(-1) / (found.sum(-1) + size + 1e-3)
    return masked_mean(dice + 0.5 * wrong.sum(-1) / (size + 5), own >= 0)


def head_losses(
    predictions: list[Prediction], candidates: Candidates, targets: SeedTargets, truth: GroundTruth
) -> dict[str, Tensor]:
    """Each head's box, class and quality, averaged over the heads."""
    own = targets.rows.gather(1, candidates.leaders)
    overlaps = ops.paired_iou(padded_boxes(candidates.boxes)[:, :, None], padded_boxes(truth.boxes)[:, None])
    overlap, nearest = overlaps.masked_fill(truth.labels[:, None] < 0, 0).max(-1)
    is_positive, rows = (own >= 0) | (overlap > _MATCH_IOU), own.where(own >= 0, nearest)
    true = align_heading(ops.gather_rows(truth.boxes, rows), candidates.boxes)
    labels, unit = truth.labels.gather(1, rows).clamp(min=0), padded_sizes(true)
    is_known = is_positive | (own == BACKGROUND)
    terms = []
    for predicted in predictions:
        center, _, yaw = predicted.boxes.split(3, dim=-1)
        iou = ops.paired_iou(padded_boxes(predicted.boxes), padded_boxes(true))
        shift = rotate_z(center - true[..., :3], -true[..., 6:]) / unit
        growth, turn = (padded_sizes(predicted.boxes) / unit).log(), wrap_angle(yaw - true[..., 6:])
        box = _smooth_l1(torch.cat([shift.clamp(-2, 2), growth / 2, turn / 2], -1), 0.03).sum(-1) + 1 - iou
        quality = ((iou.detach() - _WORTHLESS_IOU) / (_PERFECT_IOU - _WORTHLESS_IOU)).clamp(
            0, 1
        ) * is_positive
        wrong_quality = functional.binary_cross_entropy_with_logits(
            predicted.objectness_logits.diff()[..., 0], quality, reduction="none"
        )
        wrong_class = functional.cross_entropy(
            predicted.class_logits.mT, labels, reduction="none", label_smoothing=0.02
        )
        means = (box, is_positive), (wrong_class, is_positive), (wrong_quality, is_known)
        terms.append(torch.stack([masked_mean(*pair) for pair in means]))
    box, wrong_class, wrong_quality = torch.stack(terms).mean(0)
    return {"box": 1.5 * box, "class": 0.5 * wrong_class, "objectness": 3 * wrong_quality}


def _smooth_l1(errors: Tensor, beta: float = 0.1) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=beta, reduction="none")
