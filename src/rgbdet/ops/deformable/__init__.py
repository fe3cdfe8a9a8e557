"""The sampling core of multi-scale deformable attention."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op


@op("BTHC", "BQHLS2", "BQHLS")
def deformable_attention(
    values: Tensor, level_shapes: Sequence[tuple[int, int]], places: Tensor, weights: Tensor
) -> Tensor:
    """Weighted sums of bilinear samples, as in Deformable DETR. Samples outside the maps are zero.

    Args:
        values: (B, tokens, heads, C), the cells of each level in turn, row by row. May be half precision.
        level_shapes: each level's height and width in cells.
        places: (B, Q, heads, levels, samples, 2) x and y, as fractions of the level's width and height.
        weights: (B, Q, heads, levels, samples), of the places' type.

    Returns:
        (B, Q, heads * C), in the values' type.
    """
    sizes = [height * width for _, height, width in level_table(values, level_shapes, places)]
    levels = values.to(places.dtype).split(sizes, dim=1)
    sums = []
    for level, (cells, shape) in enumerate(zip(levels, level_shapes, strict=True)):
        maps = cells.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, shape)
        grid = places[:, :, :, level].transpose(1, 2).flatten(0, 1) * 2 - 1
        samples = functional.grid_sample(maps, grid, align_corners=False)
        sums.append((samples * weights[:, :, :, level].transpose(1, 2).flatten(0, 1)[:, None]).sum(-1))
    total = torch.stack(sums).sum(0)
    return total.unflatten(0, (len(values), values.shape[2])).flatten(1, 2).transpose(1, 2).to(values.dtype)


def sample_places(
    level_sizes: Tensor, references: Tensor, offsets: Tensor, logits: Tensor
) -> tuple[Tensor, Tensor]:
    """The sampling locations and attention weights that `deformable_attention` takes.

    Args:
        level_sizes: (levels, 2) widths and heights in cells.
        references: (B, Q, levels, 2) reference points, as fractions of those. The results have their type.
        offsets: (B, Q, heads, levels, samples, 2) from the reference points, in cells.
        logits: (B, Q, heads, levels, samples). The softmax is over levels and samples together.
    """
    # Both are written out for each sample, as broadcasting along a short axis is slow.
    cell_sizes = (1 / level_sizes)[:, None].expand(offsets.shape[2:]).contiguous()
    starts = torch.cat([references] * offsets.shape[4], dim=-1).unflatten(-1, (-1, 2))
    places = torch.addcmul(starts[:, :, None], offsets.to(references.dtype), cell_sizes)
    return places, logits.to(references.dtype).flatten(3).softmax(-1).view_as(logits)


@op("BTHC", "L2", "BQL2", "BQHLS2", "BQHLS")
def attend_around(
    values: Tensor,
    level_shapes: Sequence[tuple[int, int]],
    level_sizes: Tensor,
    references: Tensor,
    offsets: Tensor,
    logits: Tensor,
) -> Tensor:
    """`deformable_attention` at `sample_places`, which the GPU's kernel never writes to memory."""
    places, weights = sample_places(level_sizes, references, offsets, logits)
    return deformable_attention(values, level_shapes, places, weights)


def level_table(
    values: Tensor, level_shapes: Sequence[tuple[int, int]], places: Tensor
) -> tuple[tuple[int, ...], ...]:
    """Each level's first token, height and width. Raises if the levels do not fit the tensors."""
    shapes = [(int(height), int(width)) for height, width in level_shapes]
    *firsts, tokens = accumulate((height * width for height, width in shapes), initial=0)
    if tokens != values.shape[1] or len(shapes) != places.shape[3] or min(map(min, shapes)) < 1:
        raise ValueError(f"levels {shapes} do not fit values of {values.shape} and places of {places.shape}")
    return tuple((first, *shape) for first, shape in zip(firsts, shapes, strict=True))
