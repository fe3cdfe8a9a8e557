"""The head that gives each candidate an objectness, a class and a box."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.geometry.batch import GroundTruth
from rgbdet.models.heads.codings import make_coding
from rgbdet.models.heads.targets import Assignment, masked_mean
from rgbdet.models.layers import ExactLinear, normed_mlp
from rgbdet.models.settings.parts import BoxHeadSettings

# VoteNet's weights: of the objectness term, and within it of positive and negative candidates.
_OBJECTNESS_WEIGHT, _POSITIVE_WEIGHT, _NEGATIVE_WEIGHT = 5, 0.8, 0.2


class Prediction(NamedTuple):
    """A head's output for (B, M) candidates."""

    objectness_logits: Tensor
    """(B, M, 2): not an object, an object."""
    class_logits: Tensor
    """(B, M, classes)"""
    code: Tensor
    """(B, M, channels) in the head's box coding."""
    boxes: Tensor
    """(B, M, 7), decoded from `code`."""
    features: Tensor | None = None
    """(B, M, C) vectors that go on to `Detections.features`."""

    @property
    def description(self) -> Tensor:
        """(B, M, 6) each box's centre and size, which DeMF's next layer embeds."""
        return self.boxes[..., :6]


class BoxHead(nn.Module):
    """VoteNet's proposal head: a shared MLP on `width_in` channels, then objectness, class and box."""

    def __init__(self, settings: BoxHeadSettings, width_in: int, class_count: int) -> None:
        super().__init__()
        self.settings, self.coding = settings, make_coding(settings, class_count)
        self.mlp = normed_mlp(width_in, settings.width, settings.width, bias=True)
        self.objectness = ExactLinear(settings.width, 2)
        self.classifier = ExactLinear(settings.width, class_count)
        self.regressor = ExactLinear(settings.width, self.coding.channels)

    def forward(self, features: Tensor, positions: Tensor) -> Prediction:
        """Predicts from (B, M, width_in) features at (B, M, 3) positions in metres."""
        hidden = self.mlp(features)
        code = self.regressor(hidden)
        boxes = self.coding.decode(code.detach(), positions.detach())
        return Prediction(self.objectness(hidden), self.classifier(hidden), code, boxes)

    def losses(
        self, predicted: Prediction, positions: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        """The weighted objectness, class and box terms, for candidates at (B, M, 3) positions."""
        negative, positive = predicted.objectness_logits.log_softmax(-1).unbind(-1)
        objectness = -torch.where(
            assigned.is_positive, _POSITIVE_WEIGHT * positive, _NEGATIVE_WEIGHT * negative
        )
        class_loss = functional.cross_entropy(
            predicted.class_logits.transpose(1, 2), assigned.labels, reduction="none"
        )
        is_negative = assigned.is_negative & ~truth.is_unlabelled(predicted.class_logits.argmax(-1))
        return {
            "objectness": _OBJECTNESS_WEIGHT * masked_mean(objectness, assigned.is_positive | is_negative),
            "class": assigned.mean_over_positives(class_loss),
            **self.coding.losses(predicted.code, positions, assigned, truth),
        }


def box_heads(owner: nn.Module) -> dict[str, BoxHead]:
    """Every `BoxHead` within `owner`, by its dotted name."""
    return {name: module for name, module in owner.named_modules() if isinstance(module, BoxHead)}
