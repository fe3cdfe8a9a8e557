"""A second stage, which looks at the points around each of the best boxes in that box's own axes.

It moves the faces onto the object, and predicts the IoU of the result. It sees no photo and little of the
room, so what it learns from rendered objects holds for real ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from rgbdet import ops
from rgbdet.geometry.batch import Batch, GroundTruth, floor_of
from rgbdet.geometry.box_tensors import align_heading, rotate_heading, rotate_z, wrap_angle
from rgbdet.models.heads.targets import masked_mean
from rgbdet.models.layers import ExactLinear, Linear
from rgbdet.models.settings.parts import RefinerSettings
from rgbdet.models.system import Detections, System

_GRID_SIDE, _GRID_LAYERS = 16, 12
_WIDTH = 256
_SIZE_STEP = 4
"""A CPU compiles its convolutions for each number of boxes, so that number is a multiple of this."""
_MIN_IOU = 0.15
"""A box that overlaps its object less is taught only that it fits badly."""
_SHIFT_UNIT, _GROWTH_UNIT, _TURN_UNIT = 1 / 7.5, 0.3, 0.3
"""A typical error of the first stage, so that the outputs are near 1: in box sizes, log size and radians."""
_SMALL_MARGIN = 0.6
"""With `any_size`, a box's margin is at most this share of its longest side, which suits all furniture."""
_THINNEST = 0.3
"""With `any_size`, IoU counts each side as at least this share of the margin. A picture is 2 cm thick."""
_STRAY_SHARE = 0.25
"""Of the boxes when it trains alone. They are put on any point, so that it learns what is not an object."""


class Refined(NamedTuple):
    """The refiner's input and output, for (B, K) boxes."""

    before: Tensor
    """(B, K, 7)"""
    labels: Tensor
    boxes: Tensor
    iou_logits: Tensor
    """(B, K): the IoU that it expects of `boxes`."""
    class_logits: Tensor


class Refiner(nn.Module):
    """A small convolutional network on each box's occupancy grid."""

    def __init__(self, settings: RefinerSettings, class_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.convolutions = nn.Sequential(
            *_convolution(_GRID_LAYERS, 32, 1),
            *_convolution(32, 64, 2),
            *_convolution(64, 64, 1),
            *_convolution(64, 96, 2),
        )
        self.of_grid = Linear(96 * (_GRID_SIDE // 4) ** 2, _WIDTH)
        self.of_place = ExactLinear(7, _WIDTH)
        self.of_class = nn.Embedding(class_count, _WIDTH)
        self.norm, self.hidden = nn.LayerNorm(_WIDTH), Linear(_WIDTH, _WIDTH)
        self.correction = ExactLinear(_WIDTH, 8)
        self.classifier = ExactLinear(_WIDTH, class_count)
        nn.init.normal_(self.of_class.weight, std=0.3)
        nn.init.normal_(self.correction.weight, std=0.003)

    def forward(self, boxes: Tensor, labels: Tensor, cloud: Tensor, wanted: Tensor | None = None) -> Refined:
        """One correction of (B, K, 7) boxes of (B, K) classes, from a `Batch`'s (B, N, 4) points.

        With a (B, K) mask of the `wanted` boxes, it saves time, and the others' results mean nothing.
        """
        center, size, yaw = boxes.split(3, dim=-1)
        # The direct coding's sizes may be negative.
        size = size.clamp(min=0.01)
        boxes, margin = torch.cat([center, size, yaw], dim=-1), margins(size, self.settings)
        # Heights are found better than footprints, so the grid reaches less far beyond them.
        grids = torch.cat(
            [center, 1.3 * size[..., :2] + margin, 1.2 * size[..., 2:] + margin * 2 / 3, yaw], -1
        )
        counts = ops.occupancy(cloud[..., :3], grids, _GRID_SIDE, _GRID_LAYERS)
        maps = self._convolve(counts.flatten(0, 1), wanted).unflatten(0, labels.shape)
        seen = self.of_grid(maps) + self.of_place(_place(boxes, cloud))
        hidden = self.hidden(self.norm(seen + self.of_class(labels)).relu(), relu=True)
        shift, growth, turn, iou = self.correction(hidden).split((3, 3, 1, 1), dim=-1)
        corrected = [
            center + rotate_z(_SHIFT_UNIT * shift * (size + margin / 0.9), yaw),
            size * (_GROWTH_UNIT * growth).clamp(-1, 1).exp(),
            wrap_angle(yaw + _TURN_UNIT * turn),
        ]
        # The class is judged before the first stage's is added, so that it is a second opinion.
        class_logits = self.classifier(self.norm(seen).relu())
        return Refined(boxes, labels, torch.cat(corrected, dim=-1), iou[..., 0], class_logits)

    def _convolve(self, counts: Tensor, wanted: Tensor | None = None) -> Tensor:
        """(B K, C) features from (B K, side, side, layers) counts."""
        if wanted is not None:
            size = min(len(counts), (int(wanted.sum()) // _SIZE_STEP + 1) * _SIZE_STEP)
            rows = wanted.flatten().float().topk(size).indices
            some = self._convolve(counts.index_select(0, rows))
            return some.new_zeros(len(counts), some.shape[1]).index_copy_(0, rows, some)
        counts = counts.permute(0, 3, 1, 2)
        return self.convolutions(counts / (counts + 1)).permute(0, 2, 3, 1).flatten(1)

    def refine(
        self,
        boxes: Tensor,
        labels: Tensor,
        cloud: Tensor,
        truth: GroundTruth | None,
        wanted: Tensor | None = None,
    ) -> Refined:
        """Corrects the boxes twice; or, given `truth`, corrects a sample of boxes to train on."""
        if truth is None:
            # The second look starts from a grid that is nearly square to the object.
            return self(self(boxes, labels, cloud, wanted).boxes, labels, cloud, wanted)
        count = self.settings.training_boxes
        return self(*sample_rois(boxes[:, :count], labels[:, :count], truth, self.settings), cloud)

    def thickened(self, boxes: Tensor) -> Tensor:
        """(..., 7) boxes as its IoU counts them."""
        if not self.settings.any_size:
            return boxes
        center, size, yaw = boxes.split(3, dim=-1)
        # Smoothly, so that a thin side still gets a gradient.
        return torch.cat([center, size.hypot(_THINNEST * margins(size, self.settings)), yaw], dim=-1)

    def losses(self, refined: Refined, truth: GroundTruth) -> dict[str, Tensor]:
        """Each box is matched to the true box that it overlapped most before its correction."""
        before, after, true = (self.thickened(x) for x in (refined.before, refined.boxes, truth.boxes))
        overlaps = ops.paired_iou(before[:, :, None], true[:, None])
        overlap, index = overlaps.masked_fill(truth.labels[:, None] < 0, 0).max(-1)
        true = align_heading(ops.gather_rows(true, index), before)
        is_positive, iou = overlap > _MIN_IOU, ops.paired_iou(after, true)
        center, size, yaw = after.split(3, dim=-1)
        ratios, turn = size / true[..., 3:6].clamp(min=1e-3), wrap_angle(yaw - true[..., 6:])
        shift = (center - true[..., :3]) * (self.settings.margin / margins(true[..., 3:6], self.settings))
        errors = torch.cat([shift, ratios.log() / 2, turn / 2], dim=-1)
        distance = functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.05, reduction="none")
        wrong_iou = functional.binary_cross_entropy_with_logits(
            refined.iou_logits, iou.detach(), reduction="none"
        )
        wrong_class = functional.cross_entropy(
            refined.class_logits.transpose(1, 2), truth.labels.gather(1, index).clamp(min=0), reduction="none"
        )
        is_unknown = truth.is_ignored(refined.before[..., :3]) | truth.is_unlabelled(refined.labels)
        return {
            "refined_box": masked_mean(distance.sum(-1) + 1 - iou, is_positive),
            "refined_fit": masked_mean(wrong_iou, is_positive | ~is_unknown),
            "refined_class": 0.2 * masked_mean(wrong_class, is_positive),
        }


class RefinerAlone(System):
    """Trains a model's refiner on jittered true boxes. It needs neither the first stage nor photos."""

    image = None
    can_capture_training = True

    def __init__(self, model: System, refiner: Refiner) -> None:
        super().__init__(model.settings, model.classes)
        self.refiner, self.needs_photo = refiner, False

    @override
    def forward(self, batch: Batch) -> Refined:
        assert batch.truth is not None
        settings = self.refiner.settings
        count, margin = settings.training_boxes, settings.margin
        anywhere = functional.pad(functional.pad(batch.points[:, :count, :3], (0, 3), value=margin), (0, 1))
        boxes, labels = jittered_truth(
            anywhere, torch.zeros_like(anywhere[..., 0]).long(), batch.truth, settings
        )
        strays = int(_STRAY_SHARE * count)
        boxes[:, :strays, :2] = anywhere[:, :strays, :2]
        return self.refiner(boxes, labels, batch.points)

    @override
    def losses(self, outputs: Refined, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth is not None
        return self.refiner.losses(outputs, batch.truth)

    @override
    def decode(self, outputs: Refined, batch: Batch) -> Detections:
        raise TypeError("Detect with the whole model.")


def margins(sizes: Tensor, settings: RefinerSettings) -> Tensor:
    """(..., 1) metres by which the grids of boxes of (..., 3) sizes are larger than the boxes."""
    longest = sizes.detach().amax(-1, keepdim=True)
    if not settings.any_size:
        return torch.full_like(longest, settings.margin)
    return (_SMALL_MARGIN * longest).clamp(0.01, settings.margin)


def sample_rois(
    boxes: Tensor, labels: Tensor, truth: GroundTruth, settings: RefinerSettings
) -> tuple[Tensor, Tensor]:
    """(B, K, 7) boxes and their classes to train on: the best third of those found, and jittered true ones.

    The found boxes alone are too good, since the first stage has learnt these very frames.
    """
    found = boxes.shape[1] // 3
    true, true_labels = jittered_truth(boxes[:, found:], labels[:, found:], truth, settings)
    return torch.cat([boxes[:, :found], true], 1), torch.cat([labels[:, :found], true_labels], 1)


def jittered_truth(
    boxes: Tensor, labels: Tensor, truth: GroundTruth, settings: RefinerSettings
) -> tuple[Tensor, Tensor]:
    """Replaces each of (B, K, 7) boxes by a random true one, if its frame has any, and jitters it."""
    counts = (truth.labels >= 0).sum(1, keepdim=True)
    index = (torch.rand_like(boxes[..., 0]) * counts).long().minimum((counts - 1).clamp(min=0))
    true = torch.where(counts[..., None] > 0, ops.gather_rows(truth.boxes, index), boxes)
    jittered = jitter_boxes(true, margins(true[..., 3:6], settings))
    return jittered, torch.where(counts > 0, truth.labels.gather(1, index), labels)


def jitter_boxes(boxes: Tensor, margin: Tensor | float) -> Tensor:
    """Adds errors like the first stage's to (..., 7) boxes, for a refiner with this `margin` in metres."""
    center, size, yaw = boxes.split(3, dim=-1)
    strength = 0.2 + 1.4 * torch.rand_like(yaw)
    # Heights are found twice as well as the rest.
    shift, growth = (torch.randn_like(size) * strength for _ in range(2))
    shift, growth = (torch.cat([each[..., :2], each[..., 2:] / 2], dim=-1) for each in (shift, growth))
    # A long object's yaw is found better than a short one's.
    turn = torch.randn_like(yaw) * strength * (0.18 / size[..., :2].amax(-1, keepdim=True).clamp(min=0.5))
    center = center + rotate_z(shift * (0.1 * size + margin / 7.5), yaw)
    # Three boxes in ten get a wrong front.
    quarters = (10 * torch.rand_like(yaw) - 6).floor().clamp(min=0)
    return rotate_heading(torch.cat([center, size * (0.2 * growth).exp(), yaw + turn], dim=-1), quarters)


def _convolution(width_in: int, width: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(width_in, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]


def _place(boxes: Tensor, cloud: Tensor) -> Tensor:
    """(B, K, 7): the size, the height above the floor, and the camera's direction and distance."""
    center, size, yaw = boxes.split(3, dim=-1)
    lift = (center[..., 2:] - size[..., 2:] / 2 - floor_of(cloud)).clamp(-0.5, 1.0)
    away = rotate_z(center, -yaw)[..., :2]
    distance = away.norm(dim=-1, keepdim=True).clamp(min=0.1)
    return torch.cat([2 * size.log(), 4 * lift, away / distance, distance.clamp(max=6) / 3], -1)
