"""The multi-scale features that an image stream gives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rgbdet.models.layers import at_least_float32


class ImageFeatures(NamedTuple):
    """Maps at several scales, as one list of cells: row by row, finest level first."""

    tokens: Tensor
    """(B, T, C)"""
    is_padding: Tensor
    """(B, T)"""
    shapes: list[tuple[int, int]]
    """Each level's height and width."""
    level_sizes: Tensor
    """(L, 2) the same on the device, as width and height."""
    valid_ratios: Tensor
    """(B, L, 2) the share of each level's width and height that the photo takes."""

    @classmethod
    def from_maps(cls, maps: Sequence[Tensor], photo_shares: Tensor, *, whole_cells: bool) -> "ImageFeatures":
        """Flattens feature maps into tokens.

        Args:
            maps: (B, C, H, W) for each level, of padded images.
            photo_shares: (B, 2) the share of the padded width and height that each photo takes.
            whole_cells: round the photo's extent up to whole cells, as Deformable DETR does.
        """
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        tokens = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], dim=1)
        shares = photo_shares.to(at_least_float32(tokens[:0]).dtype)
        # Filled on the device, because a copy from the host would make it wait.
        sides = [shares.new_full((), side) for shape in shapes for side in shape[::-1]]
        sizes = torch.stack(sides).view(-1, 2)
        # The small margin keeps rounding error from adding a cell.
        valid_cells = (shares[:, None] * sizes - 1e-4).ceil()
        is_padding = (_cells(shapes, shares) >= _per_token(valid_cells, shapes)).any(-1)
        ratios = valid_cells / sizes if whole_cells else shares[:, None].expand_as(valid_cells)
        return cls(tokens, is_padding, shapes, sizes, ratios)

    def maps(self) -> list[Tensor]:
        """Each level as a (B, C, H, W) map again."""
        levels = self.tokens.split([height * width for height, width in self.shapes], dim=1)
        return [
            level.transpose(1, 2).unflatten(2, shape)
            for level, shape in zip(levels, self.shapes, strict=True)
        ]

    def on_levels(self, references: Tensor) -> Tensor:
        """(B, Q, L, 2) fractions of each padded level, from (B, Q, 2) fractions of the photo."""
        return references[:, :, None] * self.valid_ratios[:, None]

    def cell_centres(self) -> Tensor:
        """(B, T, 2) each token's place, as fractions of the photo."""
        photo_cells = _per_token(self.valid_ratios * self.level_sizes, self.shapes)
        return (_cells(self.shapes, self.level_sizes) + 0.5) / photo_cells

    def select_levels(self, levels: Sequence[int]) -> "ImageFeatures":
        """The features of the levels with these indices, in this order."""
        counts = [height * width for height, width in self.shapes]

        def pick(joined: Tensor, sections: list[int] | int, dim: int) -> Tensor:
            parts = joined.split(sections, dim)
            return torch.cat([parts[level] for level in levels], dim)

        return ImageFeatures(
            pick(self.tokens, counts, 1),
            pick(self.is_padding, counts, 1),
            [self.shapes[level] for level in levels],
            pick(self.level_sizes, 1, 0),
            pick(self.valid_ratios, 1, 1),
        )


def _cells(shapes: Sequence[tuple[int, int]], like: Tensor) -> Tensor:
    """(T, 2) each token's column and row."""
    sides = ([torch.arange(side, dtype=like.dtype, device=like.device) for side in shape] for shape in shapes)
    return torch.cat([torch.cartesian_prod(rows, columns).flip(-1) for rows, columns in sides])


def _per_token(per_level: Tensor, shapes: Sequence[tuple[int, int]]) -> Tensor:
    """(B, T, C) from (B, L, C)."""
    return torch.cat(
        [per_level[:, level, None].expand(-1, h * w, -1) for level, (h, w) in enumerate(shapes)], dim=1
    )
