"""Deformable DETR's neck and encoder."""

from collections.abc import Sequence
from math import tau

import torch
from torch import Tensor, nn

from rgbdet.models.attention import DeformableAttention, FeedForward, Residual
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.settings.parts import ImageSettings


class Neck(nn.Module):
    """Projects the backbone's maps to `width` channels, and adds a level at half the size of the last."""

    def __init__(self, widths_in: Sequence[int], width: int) -> None:
        super().__init__()
        convolutions = [nn.Conv2d(width_in, width, 1, bias=False) for width_in in widths_in]
        convolutions.append(nn.Conv2d(widths_in[-1], width, 3, stride=2, padding=1, bias=False))
        self.levels = nn.ModuleList(nn.Sequential(conv, nn.GroupNorm(32, width)) for conv in convolutions)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """(B, width, H, W) levels, finest first, from the backbone's maps."""
        return [level(source) for level, source in zip(self.levels, [*maps, maps[-1]], strict=True)]


class EncoderLayer(nn.Module):
    """Deformable self-attention and a feed-forward network."""

    def __init__(self, settings: ImageSettings, dropout: float) -> None:
        super().__init__()
        self.attention = DeformableAttention(
            settings.width, settings.width, settings.heads, settings.level_count, settings.samples
        )
        self.add = Residual(settings.width, dropout)
        self.feed_forward = FeedForward(settings.width, settings.hidden, dropout)

    def forward(self, image: ImageFeatures, position: Tensor, centres: Tensor) -> Tensor:
        """New (B, T, C) tokens, given their position embeddings and (B, T, 2) `cell_centres`."""
        return self.feed_forward(
            self.add(image.tokens, self.attention(image.tokens + position, centres, image))
        )


class Encoder(nn.Module):
    """The deformable encoder. Each token's reference point is its own cell."""

    def __init__(self, settings: ImageSettings, dropout: float) -> None:
        super().__init__()
        self.level_embedding = nn.Parameter(torch.randn(settings.level_count, settings.width))
        self.layers = nn.ModuleList(EncoderLayer(settings, dropout) for _ in range(settings.encoder_layers))

    def forward(self, image: ImageFeatures) -> ImageFeatures:
        """The same levels, with updated tokens."""
        centres, position = image.cell_centres(), self._position_codes(image)
        for layer in self.layers:
            image = image._replace(tokens=layer(image, position, centres))
        return image

    def _position_codes(self, image: ImageFeatures) -> Tensor:
        """(B, T, C) sine position embeddings plus level embeddings, computed per row and per column."""
        sizes = image.level_sizes
        lines = torch.arange(max(map(max, image.shapes)), dtype=sizes.dtype, device=sizes.device) + 0.5
        places = lines[:, None] / (image.valid_ratios * sizes)[:, :, None]
        codes = _sine_code(places, image.tokens.shape[-1]) + self.level_embedding[:, None]
        of_rows, of_columns = codes.to(image.tokens.dtype).chunk(2, dim=-1)
        halves = (
            torch.broadcast_tensors(of_rows[:, level, :height, None], of_columns[:, level, None, :width])
            for level, (height, width) in enumerate(image.shapes)
        )
        return torch.cat([torch.cat(pair, dim=-1).flatten(1, 2) for pair in halves], dim=1)


def _sine_code(places: Tensor, width: int) -> Tensor:
    """(..., width) from (..., 2) fractions: y and then x, each as pairs of a sine and a cosine."""
    periods = 10000 ** (torch.arange(width // 4, dtype=places.dtype, device=places.device) / (width // 4))
    angles = (tau * places.flip(-1))[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-3)
