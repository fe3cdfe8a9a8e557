"""The head that corrects a candidate's box, given how its member seeds lie in that box."""

import torch
from torch import Tensor, nn

from rgbdet.geometry.box_tensors import rotate_z, wrap_angle
from rgbdet.models.dense.seeds import Seeds, ranges_of, room_direction
from rgbdet.models.dense.voting import SURE_MEMBER, Candidates, Outline
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.layers import ExactLinear, no_autocast, normed_mlp

_SLACK = 0.03
"""The noise in a box's faces, as a share of its distance: about the spacing of the seeds."""
_STEP = 0.3
"""A typical correction, in box sizes, log size and radians, so that the outputs are near 1."""
_USUAL_SEEDS = 1024
"""Members are counted as if there were this many seeds, so that one set of weights suits any number."""
_CUES = 29


def padded_sizes(boxes: Tensor) -> Tensor:
    """(..., 3) the sizes of (..., 7) boxes plus their noise: the unit of an error, even for a thin box."""
    return boxes[..., 3:6] + _SLACK * ranges_of(boxes[..., :3])


def padded_boxes(boxes: Tensor) -> Tensor:
    """(..., 7) boxes with their `padded_sizes`."""
    return torch.cat([boxes[..., :3], padded_sizes(boxes), boxes[..., 6:]], dim=-1)


class CorrectionHead(nn.Module):
    """Gives each candidate a better box, a class and the quality of that box."""

    def __init__(self, width_in: int, width: int, class_count: int) -> None:
        super().__init__()
        self.cues = ExactLinear(_CUES, width_in)
        self.mlp = normed_mlp(width_in, width, width)
        self.quality = ExactLinear(width, 2)
        self.classifier = ExactLinear(width, class_count)
        self.regressor = ExactLinear(width, 7)
        for layer in (self.classifier, self.regressor):
            nn.init.normal_(layer.weight, std=0.003)

    def forward(
        self,
        features: Tensor,
        boxes: Tensor,
        candidates: Candidates,
        outline: Outline,
        seeds: Seeds,
        floor: Tensor,
    ) -> Prediction:
        """From (B, M, C) features, the (B, M, 7) boxes so far, and the (B, 1, 1) z of the floor."""
        boxes = boxes.detach()
        with no_autocast(boxes.device):
            cues = _describe_fit(boxes, candidates, outline, seeds, floor)
        hidden = self.mlp(features + self.cues(cues))
        code = self.regressor(hidden)
        (center, size, yaw), (shift, growth, turn) = boxes.split(3, -1), (_STEP * code).split(3, -1)
        corrected = [
            center + rotate_z(shift * padded_sizes(boxes), yaw),
            size * growth.clamp(-2, 2).exp(),
            wrap_angle(yaw + turn),
        ]
        # The seeds have already judged the class, so this layer only adjusts their verdict.
        class_logits = self.classifier(hidden) + candidates.class_log_priors
        return Prediction(self.quality(hidden), class_logits, code, torch.cat(corrected, dim=-1))


def _describe_fit(
    boxes: Tensor, candidates: Candidates, outline: Outline, seeds: Seeds, floor: Tensor
) -> Tensor:
    """(B, M, 29) numbers near 1, in each box's own axes."""
    center, size, yaw = boxes.split(3, dim=-1)
    unit, weights = padded_sizes(boxes), outline.weights[..., None]
    local = rotate_z(outline.positions - center[:, :, None], -yaw[:, :, None]) / unit[:, :, None]
    total = weights.sum(2) + 1e-3
    mean = (weights * local).sum(2) / total
    spread = ((weights * local.square()).sum(2) / total - mean.square()).clamp(min=1e-6).sqrt()
    # A seed bounds the object less the more doubtful it is.
    doubt = 100 * (SURE_MEMBER - weights).clamp(min=0)
    extents = torch.cat([(local - doubt).amax(2), -(local + doubt).amin(2)], dim=-1)
    count = candidates.weights.sum(-1, keepdim=True) + 1e-3
    own = candidates.weights @ seeds.directions / count
    room = room_direction(seeds.directions).expand_as(own)
    directions = (rotate_z(nn.functional.pad(each, (0, 1)), -4 * yaw)[..., :2] for each in (own, room))
    share = count * (_USUAL_SEEDS / seeds.positions.shape[1])
    ranges, above_floor = ranges_of(center), center[..., 2:] - size[..., 2:] / 2 - floor
    fit = 3 * torch.cat([mean, 2 * spread - 0.5, extents - 0.4], dim=-1).clamp(-1, 1)
    place = [size.log(), ranges.log(), rotate_z(center / ranges, -yaw), (share + 1).log() / 2]
    lift = [(2 * above_floor).clamp(-1, 3), (4 * above_floor / unit[..., 2:]).clamp(-2, 2)]
    priors = candidates.class_priors
    certainty = [
        2 * priors[..., -1:],
        2 * priors[..., :-1].amax(-1, keepdim=True),
        size[..., :1] / unit[..., :1],
    ]
    return torch.cat([fit, *(2 * each for each in directions), *place, *lift, *certainty], dim=-1)
