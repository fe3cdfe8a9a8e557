"""Box coding: the ways in which a head writes a box as numbers, each with the losses that go with it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import pi

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import override

from rgbdet import ops
from rgbdet.geometry.batch import GroundTruth
from rgbdet.geometry.box_tensors import min_max_corners, quarter_turns_between, rotate_z, wrap_angle
from rgbdet.models.heads import yaw_bins
from rgbdet.models.heads.targets import Assignment, masked_mean
from rgbdet.models.settings.parts import BoxHeadSettings
from rgbdet.ops.neighbours import squared_distances

_MIN_FACE_DISTANCE_SIZE = 0.1  # metres, as in DeMF's code


class BoxCoding(nn.Module, ABC):
    """How a head's `channels` numbers describe a box. A published coding has its code's loss weights."""

    channels: int
    positives_must_be_inside = True

    @abstractmethod
    def decode(self, code: Tensor, origins: Tensor) -> Tensor:
        """(B, M, 7) boxes from the (B, M, channels) code of candidates at (B, M, 3) origins."""

    @abstractmethod
    def losses(
        self, code: Tensor, origins: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        """The weighted scalar terms by name, for the arguments of `decode` and the candidates' targets."""

    def channel_names(self, classes: Sequence[str]) -> list[str]:
        """A name for each channel. Fine-tuning keeps the weights of the channels that two models share."""
        return [f"{type(self).__name__} {channel}" for channel in range(self.channels)]


class SizeBins(BoxCoding):
    """VoteNet's: centre offset, yaw bins, and a size as a choice among the classes' means with a residual."""

    mean_sizes: Tensor
    positives_must_be_inside = False

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.sections = [3, yaw_bins.CHANNELS, class_count, 3 * class_count]
        self.channels = sum(self.sections)
        self.register_buffer("mean_sizes", torch.ones(class_count, 3))

    @override
    def decode(self, code: Tensor, origins: Tensor) -> Tensor:
        offset, yaw, size_logits, residuals = code.split(self.sections, dim=-1)
        size_bin = size_logits.argmax(-1)
        size = self.mean_sizes[size_bin] * (1 + self._residual(residuals, size_bin))
        return torch.cat([origins + offset, size, yaw_bins.decode(yaw)], dim=-1)

    @override
    def losses(
        self, code: Tensor, origins: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        offset, yaw, size_logits, residuals = code.split(self.sections, dim=-1)
        is_true = truth.labels >= 0
        squared = squared_distances(origins + offset, truth.boxes[..., :3])
        to_truth, to_prediction = squared.masked_fill(~is_true[:, None], torch.inf).min(2), squared.min(1)
        chamfer = assigned.mean_over_positives(to_truth.values) + masked_mean(to_prediction.values, is_true)
        bin_loss = functional.cross_entropy(size_logits.transpose(1, 2), assigned.labels, reduction="none")
        residual = self._residual(residuals, assigned.labels)
        true_residual = assigned.boxes[..., 3:6] / self.mean_sizes[assigned.labels] - 1
        return yaw_bins.losses(yaw, assigned) | {
            "center": 10 * chamfer,
            "size_bin": assigned.mean_over_positives(bin_loss),
            "size": 10 / 3 * _smooth_l1(residual, true_residual, 1, assigned),
        }

    @override
    def channel_names(self, classes: Sequence[str]) -> list[str]:
        shared = super().channel_names(classes)[: 3 + yaw_bins.CHANNELS]
        residuals = [f"{axis} {name}" for name in classes for axis in "xyz"]
        return shared + [f"bin {name}" for name in classes] + residuals

    @staticmethod
    def _residual(residuals: Tensor, size_bin: Tensor) -> Tensor:
        return residuals.unflatten(-1, (-1, 3)).take_along_dim(size_bin[..., None, None], dim=2)[:, :, 0]


class FaceDistances(BoxCoding):
    """The DeMF paper's improved VoteNet: log distances to the faces +x, +y, +z, -x, -y, -z, and yaw bins."""

    channels = 6 + yaw_bins.CHANNELS

    @override
    def decode(self, code: Tensor, origins: Tensor) -> Tensor:
        ahead, behind = code[..., :6].exp().chunk(2, dim=-1)
        yaw = yaw_bins.decode(code[..., 6:])
        center = origins + rotate_z((ahead - behind) / 2, yaw)
        return torch.cat([center, (ahead + behind).clamp(min=_MIN_FACE_DISTANCE_SIZE), yaw], dim=-1)

    @override
    def losses(
        self, code: Tensor, origins: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        center, size, yaw = assigned.boxes.split(3, dim=-1)
        local = rotate_z(origins - center, -yaw)
        true = torch.cat([size / 2 - local, size / 2 + local], dim=-1).clamp(min=0)
        predicted = code[..., :6].exp()
        extents = (torch.cat([-faces[..., 3:], faces[..., :3]], dim=-1) for faces in (predicted, true))
        return yaw_bins.losses(code[..., 6:], assigned) | {
            "size": 10 * _smooth_l1(predicted, true, 0.15, assigned),
            "iou": 4 * assigned.mean_over_positives(1 - ops.aligned_iou(*extents)),
        }


class Direct(BoxCoding):
    """DeMF-VoteNet's: centre offset, size in metres, and yaw bins."""

    channels = 6 + yaw_bins.CHANNELS

    @override
    def decode(self, code: Tensor, origins: Tensor) -> Tensor:
        return torch.cat([origins + code[..., :3], code[..., 3:6], yaw_bins.decode(code[..., 6:])], dim=-1)

    @override
    def losses(
        self, code: Tensor, origins: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        center, size = origins + code[..., :3], code[..., 3:6]
        true_center, true_size = assigned.boxes[..., :3], assigned.boxes[..., 3:6]
        iou = ops.aligned_iou(min_max_corners(center, size), min_max_corners(true_center, true_size))
        return yaw_bins.losses(code[..., 6:], assigned) | {
            "center": 10 * _smooth_l1(center, true_center, 1 / 9, assigned),
            "size": 10 * _smooth_l1(size, true_size, 1 / 16, assigned),
            "iou": 4 * assigned.mean_over_positives(1 - iou),
        }


class Solid(BoxCoding):
    """The box as a solid, in numbers that do not depend on which side is called its front; then the front.

    Doubt about the front, in the model or in the labels, therefore cannot blur the size or the angle.
    The channels are the centre offset; the logs of the footprint's mean side and of the height; the log of
    length over width, as a vector at twice the yaw; and unit vectors at four times the yaw and at the yaw.
    """

    sections = (3, 2, 2, 2, 2)
    channels = sum(sections)
    # Votes seldom land inside thin objects such as screens, which would then never be learnt.
    positives_must_be_inside = False

    @staticmethod
    def encode_shape(boxes: Tensor) -> Tensor:
        """(..., 8): the code of (..., 7) boxes, less the centre."""
        yaw, (length, width, height) = boxes[..., 6:], boxes[..., 3:6].clamp(min=1e-3).log().chunk(3, dim=-1)
        parts = [(length + width) / 2, height, (length - width) * _unit(2 * yaw), _unit(4 * yaw), _unit(yaw)]
        return torch.cat(parts, dim=-1)

    @staticmethod
    def half_diagonal(shapes: Tensor) -> Tensor:
        """(..., 1) metres from the centre to a corner, of boxes as `encode_shape` gives them."""
        side, height, half_ratio = (
            shapes[..., :1],
            shapes[..., 1:2],
            shapes[..., 2:4].norm(dim=-1, keepdim=True) / 2,
        )
        size = torch.cat([side + half_ratio, side - half_ratio, height], dim=-1).clamp(-5, 4).exp()
        return size.norm(dim=-1, keepdim=True) / 2

    @override
    def decode(self, code: Tensor, origins: Tensor) -> Tensor:
        offset, scales, stretch, grid, front = code.split(self.sections, dim=-1)
        yaw = _angle(grid) / 4
        yaw = yaw + quarter_turns_between(yaw, _angle(front)).detach() * (pi / 2)
        half_ratio = (stretch * _unit(2 * yaw)).sum(-1, keepdim=True) / 2
        side, height = scales.chunk(2, dim=-1)
        size = torch.cat([side + half_ratio, side - half_ratio, height], dim=-1).clamp(max=4).exp()
        return torch.cat([origins + offset, size, wrap_angle(yaw)], dim=-1)

    @override
    def losses(
        self, code: Tensor, origins: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        offset, scales, stretch, grid, front = code.split(self.sections, dim=-1)
        true_scales, true_stretch, true_grid, true_front = self.encode_shape(assigned.boxes).chunk(4, dim=-1)
        # The angle's gradient is unbounded where `grid` is short, so the overlap does not train it.
        boxes = self.decode(torch.cat([offset, scales, stretch, grid.detach(), front], dim=-1), origins)
        return {
            "center": 10 * _smooth_l1(origins + offset, assigned.boxes[..., :3], 1 / 9, assigned),
            "size": 10 * _smooth_l1(scales, true_scales, 1 / 9, assigned),
            "stretch": 4 * _smooth_l1(stretch, true_stretch, 1 / 4, assigned),
            "angle": 3 * _smooth_l1(grid, true_grid, 1 / 2, assigned),
            "front": _smooth_l1(front, true_front, 1 / 2, assigned),
            "iou": 4 * assigned.mean_over_positives(1 - ops.paired_iou(boxes, assigned.boxes)),
        }


def make_coding(settings: BoxHeadSettings, class_count: int) -> BoxCoding:
    """The box coding that `settings.coding` names."""
    if settings.coding == "size_bins":
        return SizeBins(class_count)
    return {"face_distances": FaceDistances(), "direct": Direct(), "solid": Solid()}[settings.coding]


def _smooth_l1(predicted: Tensor, true: Tensor, beta: float, assigned: Assignment) -> Tensor:
    return assigned.mean_over_positives(
        functional.smooth_l1_loss(predicted, true, beta=beta, reduction="none")
    )


def _unit(angle: Tensor) -> Tensor:
    return torch.cat([angle.cos(), angle.sin()], dim=-1)


def _angle(vectors: Tensor) -> Tensor:
    return torch.atan2(vectors[..., 1:], vectors[..., :1])
