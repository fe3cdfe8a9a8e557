"""Deformable DETR: the 2D detector whose backbone and encoder become DeMF's image stream."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from typing_extensions import override

from rgbdet.geometry.batch import Batch
from rgbdet.models.attention import DecoderLayer, DeformableAttention
from rgbdet.models.heads.set_loss import corners, set_losses
from rgbdet.models.image.stream import EncodedStream
from rgbdet.models.layers import FOCAL_PRIOR_BIAS, ExactLinear, Linear
from rgbdet.models.settings.architectures import DeformableDetrSettings
from rgbdet.models.system import DETECTIONS_2D, Detections, System


class DetrOutputs(NamedTuple):
    """Each decoder layer's predictions."""

    logits: Tensor
    """(layers, B, queries, classes)"""
    boxes: Tensor
    """(layers, B, queries, 4) centres and sizes, as fractions of the unpadded image."""


class DeformableDetr(System):
    """Deformable DETR (Zhu et al., 2021), in one stage and without iterative box refinement.

    `pretrained` starts the backbone from timm's weights.
    """

    image: EncodedStream
    can_capture_inference = True

    def __init__(
        self, settings: DeformableDetrSettings, classes: Sequence[str], *, pretrained: bool = False
    ) -> None:
        super().__init__(settings, classes)
        image, detr = settings.image, settings.detr
        width = image.width
        self.image = EncodedStream(image, pretrained=pretrained, dropout=detr.dropout)
        self.queries = nn.Parameter(torch.randn(detr.queries, 2 * width))
        self.reference = ExactLinear(width, 2)
        attentions = (
            DeformableAttention(width, width, image.heads, image.level_count, image.samples)
            for _ in range(detr.layers)
        )
        self.layers = nn.ModuleList(
            DecoderLayer(width, image.hidden, detr.dropout, attention) for attention in attentions
        )
        self.classifier = ExactLinear(width, len(classes))
        self.box_mlp = nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, width), nn.ReLU())
        self.regressor = ExactLinear(width, 4)
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        for part in (self.image.neck, self.image.encoder.layers, self.layers, self.reference):
            for name, parameter in part.named_parameters():
                if parameter.ndim > 1 and not name.endswith(("offsets.weight", "weights.weight")):
                    nn.init.xavier_uniform_(parameter)
        self.reference.bias.zero_()
        self.classifier.bias.fill_(FOCAL_PRIOR_BIAS)
        self.regressor.weight.zero_()
        # As in the reference code, boxes start at their reference points, sigmoid(-2) of the image wide.
        self.regressor.bias.copy_(torch.tensor([0, 0, -2, -2]))

    def forward(self, batch: Batch) -> DetrOutputs:
        """Encodes the photos, and decodes a box and class logits for each query after each layer."""
        image = self.image(batch)
        embedding, queries = self.queries.expand(len(batch.images), -1, -1).chunk(2, dim=-1)
        references = self.reference(embedding).sigmoid()
        by_layer = []
        for layer in self.layers:
            queries = layer(queries, embedding, references, image)
            by_layer.append(queries)
        features = torch.stack(by_layer)
        start = torch.cat([references.logit(eps=1e-5), torch.zeros_like(references)], dim=-1)
        return DetrOutputs(
            self.classifier(features), (self.regressor(self.box_mlp(features)) + start).sigmoid()
        )

    @override
    def losses(self, outputs: DetrOutputs, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth is not None
        return set_losses(outputs.logits, outputs.boxes, batch.truth)

    def decode(self, outputs: DetrOutputs, batch: Batch) -> Detections:
        """The last layer's best pairs of a query and a class. DETR needs no NMS."""
        scores = outputs.logits[-1].sigmoid()
        best = scores.flatten(1).topk(min(DETECTIONS_2D, scores[0].numel())).indices
        kept = torch.zeros_like(scores, dtype=torch.bool).flatten(1).scatter(1, best, True)
        return Detections(corners(outputs.boxes[-1]).clamp(0, 1), scores, kept.view_as(scores))

    @override
    def row_names(self) -> dict[str, list[str]]:
        return {f"classifier.{leaf}": list(self.classes) for leaf in ("weight", "bias")}
