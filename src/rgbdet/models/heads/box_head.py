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


class Prediction(NamedTuple):
    objectness_logits: Tensor
    """(B, M, 2): not an object, an object."""
    class_logits: Tensor
    code: Tensor
    boxes: Tensor
    """(B, M, 7), decoded from `code`."""
    features: Tensor | None = None
    """(B, M, C) vectors that go on to `Detections.features`."""

    @property
    def description(self) -> Tensor:
        """What DeMF's next layer is told of each box: its centre and size."""
        return self.boxes[..., :6]


class BoxHead(nn.Module):
    def __init__(self, settings: BoxHeadSettings, width_in: int, class_count: int) -> None:
        super().__init__()
        self.settings, self.coding = settings, make_coding(settings, class_count)
        self.mlp = normed_mlp(width_in, settings.width, settings.width, bias=True)
        self.objectness = ExactLinear(settings.width, 2)
        self.classifier = ExactLinear(settings.width, class_count)
        self.regressor = ExactLinear(settings.width, self.coding.channels)

    def forward(self, features: Tensor, positions: Tensor) -> Prediction:
        hidden = self.mlp(features)
        code = self.regressor(hidden)
        boxes = self.coding.decode(code.detach(), positions.detach())
        return Prediction(self.objectness(hidden), self.classifier(hidden), code, boxes)

    def losses(
        self, predicted: Prediction, positions: Tensor, assigned: Assignment, truth: GroundTruth
    ) -> dict[str, Tensor]:
        not_object, is_object = predicted.objectness_logits.log_softmax(-1).unbind(-1)
        objectness = -torch.where(assigned.is_positive, 0.8 * is_object, 0.2 * not_object)
        wrong_class = functional.cross_entropy(
            predicted.class_logits.transpose(1, 2), assigned.labels, reduction="none"
        )
        is_negative = assigned.is_negative & ~truth.is_unlabelled(predicted.class_logits.argmax(-1))
        return {
            "objectness": 5 * masked_mean(objectness, assigned.is_positive | is_negative),
            "class": assigned.mean_over_positives(wrong_class),
            **self.coding.losses(predicted.code, positions, assigned, truth),
        }


def box_heads(owner: nn.Module) -> dict[str, BoxHead]:
    return {name: module for name, module in owner.named_modules() if isinstance(module, BoxHead)}
