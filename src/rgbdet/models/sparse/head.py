"""The anchor-free head: a box, its classes and its centreness at every location."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.models.layers import FOCAL_PRIOR_BIAS, ExactLinear, at_least_float32

# Distances stop at 22 km, so that no volume overflows.
_MAX_EXPONENT = 10.0


class HeadOutput(NamedTuple):
    """A head's predictions at (B, L) locations."""

    positions: Tensor
    """(B, L, 3) in metres."""
    centreness_logits: Tensor
    """(B, L, 1)"""
    code: Tensor
    """(B, L, 6) metres to the low and high face along x, y and z. Oriented boxes add two for the yaw."""
    class_logits: Tensor
    """(B, L, classes)"""

    @classmethod
    def concatenate(cls, several: Sequence["HeadOutput"]) -> "HeadOutput":
        """Joins several heads' predictions along L."""
        return cls(*(torch.cat(parts, dim=1) for parts in zip(*several, strict=True)))

    def at(self, index: Tensor) -> "HeadOutput":
        """The predictions at a (B, M) index into L."""
        return HeadOutput(*(ops.gather_rows(part, index) for part in self))

    @property
    def scores(self) -> Tensor:
        """(B, L, classes): the class probability times the centreness."""
        return self.class_logits.sigmoid() * self.centreness_logits.sigmoid()

    @property
    def description(self) -> Tensor:
        """(B, L, 9) face distances and positions, which DeMF's next layer embeds."""
        return torch.cat([self.code[..., :6], self.positions], dim=-1)


class AnchorFreeHead(nn.Module):
    """One linear layer each for centreness, box and class. `bias` is for the first two."""

    def __init__(self, width: int, class_count: int, *, oriented: bool, bias: bool) -> None:
        super().__init__()
        self.centreness = ExactLinear(width, 1, bias)
        self.regressor = ExactLinear(width, 8 if oriented else 6, bias)
        self.classifier = ExactLinear(width, class_count)
        for layer in (self.centreness, self.regressor, self.classifier):
            nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(self.classifier.bias, FOCAL_PRIOR_BIAS)

    def forward(self, features: Tensor, positions: Tensor, scale: Tensor | float = 1.0) -> HeadOutput:
        """Predicts from (B, L, C) features at (B, L, 3) positions. `scale` multiplies the log distances."""
        features = at_least_float32(features)
        raw = self.regressor(features)
        distances = (scale * raw[..., :6]).clamp(max=_MAX_EXPONENT).exp()
        code = torch.cat([distances, raw[..., 6:]], dim=-1)
        return HeadOutput(positions, self.centreness(features), code, self.classifier(features))


def decode_boxes(positions: Tensor, code: Tensor) -> Tensor:
    """FCAF3D's box coding: (..., 7) boxes from (..., 3) positions and a `HeadOutput.code`.

    The last two numbers of an oriented code are a vector whose angle is twice the yaw, and whose length is
    the log of the footprint's aspect ratio. Such a box has no front, and is never longer along its x than its
    y.
    """
    low, high, yaw_code = code[..., 0:6:2], code[..., 1:6:2], code[..., 6:]
    centres, sizes = positions + (high - low) / 2, low + high
    if not yaw_code.shape[-1]:
        return torch.cat([centres, sizes, torch.zeros_like(sizes[..., :1])], dim=-1)
    log_ratio, both = yaw_code.norm(dim=-1, keepdim=True), sizes[..., :1] + sizes[..., 1:2]
    # A square has no direction, and the angle no gradient there.
    yaws = torch.atan2(yaw_code[..., :1], torch.where(log_ratio < 1e-12, 1, yaw_code[..., 1:])) / 2
    sides = [both * (-log_ratio).sigmoid(), both * log_ratio.sigmoid(), sizes[..., 2:]]
    return torch.cat([centres, *sides, yaws], dim=-1)
