"""Deformable attention, and the transformer layers built on it."""

from math import tau

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.layers import Linear
from rgbdet.ops.deformable import sample_places

# The hidden activations of this many rows fit in a CPU's cache.
_ROWS_IN_CACHE = 2048
# Deformable DETR's values. DeMF raises only the attention's dropout.
_SELF_ATTENTION_HEADS, _MAX_FEED_FORWARD_DROPOUT = 8, 0.1


class DeformableAttention(nn.Module):
    """Multi-scale deformable attention (Zhu et al., 2021).

    Each query samples a few learnt locations around its reference point, on every level of the image.

    Args:
        width, image_width: the channels of the queries and of the image.
        heads, levels: the numbers of attention heads and of image levels.
        samples: the locations for each head and level.
    """

    def __init__(self, width: int, image_width: int, heads: int, levels: int, samples: int) -> None:
        super().__init__()
        self.layout = (heads, levels, samples)
        self.offsets = Linear(width, heads * levels * samples * 2)
        self.weights = Linear(width, heads * levels * samples)
        self.values = Linear(image_width, width)
        self.output = Linear(width, width)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.xavier_uniform_(self.values.weight)
        nn.init.xavier_uniform_(self.output.weight)
        # Each head starts by looking along its own direction, one cell further with each sample.
        angles = torch.arange(heads) * (tau / heads)
        directions = functional.normalize(
            torch.stack([angles.cos(), angles.sin()], dim=-1), p=torch.inf, dim=-1
        )
        grid = directions[:, None, None] * torch.arange(1, samples + 1)[:, None]
        self.offsets.bias.detach().copy_(grid.expand(-1, levels, -1, -1).flatten())

    def forward(self, queries: Tensor, references: Tensor, image: ImageFeatures) -> Tensor:
        """(B, Q, C) from (B, Q, C) queries and (B, Q, 2) reference points in fractions of the photo."""
        values = ops.zero_rows_(self.values(image.tokens), image.is_padding)
        by_head = values.unflatten(-1, (self.layout[0], -1))
        return self.output(
            ops.attend_around(by_head, image.shapes, *self._predict(queries, references, image))
        )

    def samples(self, queries: Tensor, references: Tensor, image: ImageFeatures) -> tuple[Tensor, Tensor]:
        """The sampling locations and weights of `forward`, as `ops.deformable_attention` takes them."""
        return sample_places(*self._predict(queries, references, image))

    def _predict(
        self, queries: Tensor, references: Tensor, image: ImageFeatures
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        offsets = self.offsets(queries).unflatten(-1, (*self.layout, 2))
        logits = self.weights(queries).unflatten(-1, self.layout)
        return image.level_sizes, image.on_levels(references), offsets, logits


class Residual(nn.Module):
    """A transformer's "add and norm", with dropout on the update."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, rows: Tensor, update: Tensor) -> Tensor:
        """The layer norm of `rows + update`, all (B, N, width)."""
        return ops.residual_norm(rows, self.dropout(update), self.norm.weight, self.norm.bias, self.norm.eps)


class FeedForward(nn.Module):
    """A transformer's feed-forward network, with its residual connection and norm."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.widen, self.narrow = Linear(width, hidden), Linear(hidden, width)
        self.dropout, self.add = nn.Dropout(dropout), Residual(width, dropout)

    def forward(self, rows: Tensor) -> Tensor:
        """(B, N, width) from the same."""
        if rows.is_cpu and rows.shape[1] > _ROWS_IN_CACHE and not self.training:
            return torch.cat([self.forward(some) for some in rows.split(_ROWS_IN_CACHE, dim=1)], dim=1)
        return self.add(rows, self.narrow(self.dropout(self.widen(rows, relu=True))))


class DecoderLayer(nn.Module):
    """Self-attention among queries, deformable attention to the image, and a feed-forward step."""

    def __init__(
        self, width: int, hidden: int, dropout: float, cross_attention: DeformableAttention | None
    ) -> None:
        super().__init__()
        self.self_attention = nn.MultiheadAttention(width, _SELF_ATTENTION_HEADS, dropout, batch_first=True)
        self.add_self = Residual(width, dropout)
        self.cross_attention = cross_attention
        self.add_cross = Residual(width, dropout) if cross_attention else nn.Identity()
        self.feed_forward = FeedForward(width, hidden, min(dropout, _MAX_FEED_FORWARD_DROPOUT))

    def forward(
        self,
        queries: Tensor,
        embedding: Tensor,
        references: Tensor,
        image: ImageFeatures | None,
        visible: Tensor | None = None,
    ) -> Tensor:
        """Updates the queries.

        Args:
            queries, embedding: (B, Q, C) features and their position embeddings.
            references: (B, Q, 2) reference points, as fractions of the unpadded image.
            image: with None, cross-attention adds zeros.
            visible: (B, Q) which queries attend to the image; None for all.

        Returns:
            (B, Q, C).
        """
        placed = queries + embedding
        queries = self.add_self(queries, self.self_attention(placed, placed, queries, need_weights=False)[0])
        if self.cross_attention:
            sampled = (
                self.cross_attention(queries + embedding, references, image)
                if image
                else torch.zeros_like(queries)
            )
            queries = self.add_cross(queries, sampled if visible is None else sampled * visible[..., None])
        return self.feed_forward(queries)
