"""A second stage, which looks at the points around each of the best boxes in that box's own axes.

It moves the faces onto the object, and judges how well the result fits. It sees no photo and little of the
room, so what it learns from rendered furniture holds for real furniture.
"""

from math import pi
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import GroundTruth
from rgbdet.models.heads.codings import turned
from rgbdet.models.heads.targets import masked_mean
from rgbdet.models.layers import ExactLinear, Linear
from rgbdet.models.settings import RefinerSettings

_SIDE, _LAYERS = 16, 12
_WIDTH = 256
_LESSONS = 24
"""The most boxes of a frame that it is trained on at once."""
_LEARNT_FROM_IOU = 0.15
"""A box that overlaps its object less is taught only that it fits badly."""


class Refined(NamedTuple):
    before: Tensor
    """(B, K, 7)"""
    boxes: Tensor
    fit_logits: Tensor
    """(B, K): the IoU that it expects of `boxes`."""
    class_logits: Tensor


class Refiner(nn.Module):
    def __init__(self, settings: RefinerSettings, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.convolutions = nn.Sequential(
            *_convolution(_LAYERS, 32, 1),
            *_convolution(32, 64, 2),
            *_convolution(64, 64, 1),
            *_convolution(64, 96, 2),
        )
        self.of_grid = Linear(96 * (_SIDE // 4) ** 2, _WIDTH)
        self.of_place = ExactLinear(7, _WIDTH)
        self.of_class = nn.Embedding(class_count, _WIDTH)
        self.norm, self.hidden = nn.LayerNorm(_WIDTH), Linear(_WIDTH, _WIDTH)
        self.correction = ExactLinear(_WIDTH, 8)
        self.classifier = ExactLinear(_WIDTH, class_count)
        nn.init.normal_(self.of_class.weight, std=0.3)
        nn.init.normal_(self.correction.weight, std=0.003)

    def forward(self, boxes: Tensor, labels: Tensor, cloud: Tensor) -> Refined:
        """From (B, K, 7) boxes, their (B, K) classes and a `Batch`'s points."""
        # The direct coding's sizes may be negative.
        boxes = torch.cat([boxes[..., :3], boxes[..., 3:6].clamp(min=0.01), boxes[..., 6:]], dim=-1)
        counts = ops.occupancy(cloud[..., :3], _with_margin(boxes), _SIDE, _LAYERS)
        counts = counts.flatten(0, 1).permute(0, 3, 1, 2)
        maps = self.convolutions(counts / (counts + 1)).permute(0, 2, 3, 1)
        seen = self.of_grid(maps.reshape(*labels.shape, -1)) + self.of_place(_place(boxes, cloud))
        hidden = self.hidden(self.norm(seen + self.of_class(labels)).relu(), relu=True)
        shift, growth, turn, fit = self.correction(hidden).split((3, 3, 1, 1), dim=-1)
        center, size, yaw = boxes.split(3, dim=-1)
        center = center + turned(shift * (size + 0.5) / 7.5, yaw)
        size, yaw = size * (0.3 * growth).clamp(-1, 1).exp(), (yaw + 0.3 * turn + pi) % (2 * pi) - pi
        # The class is judged from before the first stage's is added, as a second opinion.
        class_logits = self.classifier(self.norm(seen).relu())
        return Refined(boxes, torch.cat([center, size, yaw], dim=-1), fit[..., 0], class_logits)

    def losses(self, refined: Refined, truth: GroundTruth) -> dict[str, Tensor]:
        overlaps = ops.paired_iou(refined.before[:, :, None], truth.boxes[:, None])
        overlap, index = overlaps.masked_fill(truth.labels[:, None] < 0, 0).max(-1)
        true = align_heading(ops.gather_rows(truth.boxes, index), refined.before)
        is_learnt, iou = overlap > _LEARNT_FROM_IOU, ops.paired_iou(refined.boxes, true)
        center, size, yaw = refined.boxes.split(3, dim=-1)
        ratios, turn = size / true[..., 3:6].clamp(min=1e-3), (yaw - true[..., 6:] + pi) % (2 * pi) - pi
        errors = torch.cat([center - true[..., :3], ratios.log() / 2, turn / 2], dim=-1)
        distance = functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05, reduction="none")
        wrong_class = functional.cross_entropy(
            refined.class_logits.transpose(1, 2), truth.labels.gather(1, index).clamp(min=0), reduction="none"
        )
        return {
            "refined_box": masked_mean(distance.sum(-1) + 1 - iou, is_learnt),
            "refined_fit": functional.binary_cross_entropy_with_logits(refined.fit_logits, iou.detach()),
            "refined_class": 0.2 * masked_mean(wrong_class, is_learnt),
        }


def lessons(boxes: Tensor, labels: Tensor, truth: GroundTruth) -> tuple[Tensor, Tensor]:
    """Boxes and classes to train on: a third are the best that were found, and the rest shaken true ones.

    The found boxes alone are too good, since the first stage has learnt these very frames.
    """
    boxes, labels = boxes[:, :_LESSONS], labels[:, :_LESSONS]
    found, counts = boxes.shape[1] // 3, (truth.labels >= 0).sum(1, keepdim=True)
    index = (torch.rand_like(boxes[:, found:, 0]) * counts).long().minimum((counts - 1).clamp(min=0))
    true = torch.where(counts[..., None] > 0, ops.gather_rows(truth.boxes, index), boxes[:, found:])
    true_labels = torch.where(counts > 0, truth.labels.gather(1, index), labels[:, found:])
    return torch.cat([boxes[:, :found], shaken(true)], 1), torch.cat([labels[:, :found], true_labels], 1)


def _with_margin(boxes: Tensor) -> Tensor:
    footprint, height = 1.3 * boxes[..., 3:5] + 0.45, 1.2 * boxes[..., 5:6] + 0.3
    return torch.cat([boxes[..., :3], footprint, height, boxes[..., 6:]], dim=-1)


def _convolution(width_in: int, width: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(width_in, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]


def _place(boxes: Tensor, cloud: Tensor) -> Tensor:
    """(B, K, 7): the size, the height above the floor, and the camera's direction and distance."""
    center, size, yaw = boxes.split(3, dim=-1)
    floor = cloud[:, :1, 2:3] - cloud[:, :1, 3:]
    lift = (center[..., 2:] - size[..., 2:] / 2 - floor).clamp(-0.5, 1)
    away = turned(center, -yaw)[..., :2]
    distance = away.norm(dim=-1, keepdim=True).clamp(min=0.1)
    return torch.cat([2 * size.log(), 4 * lift, away / distance, distance.clamp(max=6) / 3], -1)


def shaken(boxes: Tensor) -> Tensor:
    """With errors like the first stage's, a wrong front among them."""
    center, size, yaw = boxes.split(3, dim=-1)
    strength = 0.2 + 1.4 * torch.rand_like(yaw)
    # Heights are found twice as well as the rest.
    shift, growth = (torch.randn_like(size) * strength for _ in range(2))
    shift, growth = (torch.cat([each[..., :2], each[..., 2:] / 2], dim=-1) for each in (shift, growth))
    turn = torch.randn_like(yaw) * strength * (0.18 / size[..., :2].amax(-1, keepdim=True).clamp(min=0.5))
    shaken = [center + turned(shift * (0.1 * size + 0.06), yaw), size * (0.2 * growth).exp(), yaw + turn]
    return _quarter_turned(torch.cat(shaken, dim=-1), (10 * torch.rand_like(yaw) - 6).floor().clamp(min=0))


def align_heading(boxes: Tensor, others: Tensor) -> Tensor:
    """The same solids, each with the front that is nearest to the other's."""
    return _quarter_turned(boxes, ((others[..., 6:] - boxes[..., 6:]) / (pi / 2)).round())


def _quarter_turned(boxes: Tensor, quarters: Tensor) -> Tensor:
    footprint = torch.where(quarters % 2 == 1, boxes[..., 3:5].flip(-1), boxes[..., 3:5])
    return torch.cat([boxes[..., :3], footprint, boxes[..., 5:6], boxes[..., 6:] + quarters * pi / 2], -1)
