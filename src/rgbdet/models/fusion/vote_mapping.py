"""TSFF's vote mapping: the image features at each seed's pixel join the seed before it votes."""

import torch
from torch import Tensor, nn

from rgbdet import ops
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.layers import NormedLinear
from rgbdet.models.points.pointnet import PointSet


class VoteMapping(nn.Module):
    """Concatenates seed and image features, applies one layer, and adds the result to the seed's."""

    def __init__(self, width: int, image_width: int) -> None:
        super().__init__()
        self.image_width = image_width
        self.fuse = NormedLinear(width + image_width, width)

    def forward(self, seeds: PointSet, image: ImageFeatures | None, batch: Batch) -> PointSet:
        """The (B, N) seeds with updated features. With no `image`, its features are zeros."""
        if image:
            sampled = read_pixels(image, *batch.project(seeds.positions)).to(seeds.features.dtype)
        else:
            sampled = seeds.features.new_zeros(*seeds.features.shape[:2], self.image_width)
        return seeds._replace(
            features=seeds.features + self.fuse(torch.cat([seeds.features, sampled], dim=-1))
        )


def read_pixels(image: ImageFeatures, places: Tensor, is_seen: Tensor) -> Tensor:
    """Samples the image bilinearly, and averages over its levels.

    Args:
        image: with C channels.
        places: (B, N, 2) fractions of the photo.
        is_seen: (B, N). The others get zeros.

    Returns:
        (B, N, C).
    """
    # Clamped to the outer cells' centres, so that the edge is not blended with the zeros beyond it.
    half_cell = 0.5 / image.level_sizes
    on_levels = image.on_levels(places).minimum(image.valid_ratios[:, None] - half_cell).maximum(half_cell)
    weights = (is_seen.to(places.dtype) / len(image.shapes))[..., None].expand(on_levels.shape[:-1])
    return ops.deformable_attention(
        image.tokens[:, :, None], image.shapes, on_levels[:, :, None, :, None], weights[:, :, None, :, None]
    )
