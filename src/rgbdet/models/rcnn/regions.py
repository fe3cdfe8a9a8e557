"""The second stage: RoIAlign, and the RoI head that gives a class and a box for each class."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.geometry.batch import GroundTruth
from rgbdet.models.heads.targets import masked_mean
from rgbdet.models.layers import ExactLinear, Linear
from rgbdet.models.rcnn.targets import SampledBoxes, box_loss
from rgbdet.models.settings.parts import RcnnSettings

# RoIAlign's bins along each axis, as in the feature pyramid paper.
_SIDE = 7


class RegionHead(nn.Module):
    """The RoI head, of two fully connected layers, on a pyramid of `width` channels at `strides` pixels."""

    delta_scales: Tensor

    def __init__(self, settings: RcnnSettings, width: int, strides: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.strides, self.finest_size = strides, settings.finest_size or _SIDE * settings.anchor_size
        self.mlp = nn.ModuleList(
            Linear(size, settings.hidden) for size in (width * _SIDE**2, settings.hidden)
        )
        self.classifier = ExactLinear(settings.hidden, class_count + 1)
        self.regressor = ExactLinear(settings.hidden, 4 * class_count)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.normal_(self.regressor.weight, std=0.001)
        # mmdetection's standard deviations of the box coding.
        self.register_buffer("delta_scales", torch.tensor([0.1, 0.1, 0.2, 0.2]), persistent=False)

    def forward(self, pyramid: Sequence[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Pools (B, R, 4) boxes in pixels from (B, C, H, W) levels.

        Returns:
            (B, R, classes + 1) logits with the background last, and (B, R, classes, 4) deltas.
        """
        # The feature pyramid's level assignment: one level coarser each time that a box's size doubles.
        sizes = (boxes[..., 2:] - boxes[..., :2]).prod(-1).sqrt()
        levels = (sizes / self.finest_size + 1e-6).log2().clamp(0, len(pyramid) - 1).long()
        hidden = ops.pool_regions(boxes, levels, pyramid, self.strides, _SIDE).flatten(2)
        for layer in self.mlp:
            hidden = layer(hidden, relu=True)
        return self.classifier(hidden), self.regressor(hidden).unflatten(-1, (-1, 4)) * self.delta_scales

    def losses(
        self, logits: Tensor, deltas: Tensor, samples: SampledBoxes, truth: GroundTruth
    ) -> dict[str, Tensor]:
        """Cross-entropy, and the L1 loss of the true class's deltas, for `forward`'s result on `samples`."""
        labels = samples.labels.where(samples.is_positive, logits.shape[-1] - 1)
        loss = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
        is_known = samples.is_positive | ~truth.is_unlabelled(logits[..., :-1].argmax(-1))
        of_true_class = deltas.take_along_dim(samples.labels[..., None, None], dim=2)[:, :, 0]
        return {
            "class": masked_mean(loss, samples.exists & is_known),
            "box": box_loss(of_true_class, samples, self.delta_scales),
        }
