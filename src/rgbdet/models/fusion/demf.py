"""DeMF: deformable attention from a point stream's candidates to the image."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from torch import Tensor, nn

from rgbdet.geometry.batch import Batch
from rgbdet.models.attention import DecoderLayer, DeformableAttention
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.layers import ExactLinear, Linear
from rgbdet.models.settings.parts import FusionSettings, ImageSettings


class DescribesBoxes(Protocol):
    """What DeMF needs of a head's prediction."""

    @property
    def description(self) -> Tensor:
        """(B, M, description_width) numbers for each candidate's box, which the next layer embeds."""


Predicted = TypeVar("Predicted", bound=DescribesBoxes)


class BoxEmbedding(nn.Module):
    """The MLP that makes a query's position embedding from its last predicted box."""

    def __init__(self, description_width: int, width: int) -> None:
        super().__init__()
        self.first = ExactLinear(description_width, width)
        self.norm = nn.BatchNorm1d(width)
        self.last = Linear(width, width)

    def forward(self, description: Tensor) -> Tensor:
        """(B, M, width) from (B, M, description_width)."""
        hidden = self.norm(self.first(description.flatten(0, 1))).relu()
        return self.last(hidden).unflatten(0, description.shape[:2])


class Demf(nn.Module):
    """DeMF's decoder layers (Yang et al., 2022), for any point stream that gives candidates.

    Args:
        settings: the recipe's `model.fusion`.
        width: the candidates' channels.
        image: the image stream's settings. With None, the layers have self-attention only.
        description_width: the channels of a prediction's `description`.
    """

    def __init__(
        self, settings: FusionSettings, width: int, image: ImageSettings | None, description_width: int = 6
    ) -> None:
        super().__init__()
        self.settings = settings
        self.embeddings = nn.ModuleList(
            BoxEmbedding(description_width, width) for _ in range(settings.layers)
        )
        self.layers = nn.ModuleList(
            DecoderLayer(
                width, settings.hidden, settings.dropout, self._attention(width, image) if image else None
            )
            for _ in range(settings.layers)
        )
        self.reference = ExactLinear(width, 2) if image and settings.reference == "predicted" else None

    def _attention(self, width: int, image: ImageSettings) -> DeformableAttention:
        levels = len(self.settings.levels or range(image.level_count))
        attention = DeformableAttention(
            width, image.width, self.settings.heads, levels, self.settings.samples
        )
        attention.offsets.requires_grad_(self.settings.learn_offsets)
        return attention

    def forward(
        self,
        features: Tensor,
        positions: Tensor,
        heads: Iterable[Callable[[Tensor, Tensor], Predicted]],
        image: ImageFeatures | None,
        batch: Batch,
    ) -> list[Predicted]:
        """Refines the candidates layer by layer.

        Args:
            features: (B, M, width).
            positions: (B, M, 3) in metres. Their projections are the reference points.
            heads: one more than there are layers, each called with features and positions.
            image: the image stream's features, or None.
            batch: gives the projection.

        Returns:
            A prediction from each head: the first before any layer, and then one after each.
        """
        references, is_seen = batch.project(positions)
        if self.reference:
            references = self.reference(features).sigmoid()
        if image and self.settings.levels:
            image = image.select_levels(self.settings.levels)
        visible = is_seen if self.settings.outside == "ignore" else None

        first_head, *later_heads = heads
        predictions = [first_head(features, positions)]
        for embed, layer, head in zip(self.embeddings, self.layers, later_heads, strict=True):
            features = layer(
                features, embed(predictions[-1].description.detach()), references, image, visible
            )
            predictions.append(head(features, positions))
        return predictions
