"""Features within rectangles of an image."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("FM4", "FM")  # F for frames, since the maps would not be shortened with an axis B.
def pool_regions(
    boxes: Tensor, levels: Tensor, pyramid: Sequence[Tensor], strides: Sequence[int], side: int
) -> Tensor:
    """(B, M, C, side, side) RoIAlign of (B, M, 4) corners in pixels, each on one of the (B, C, H, W) maps.

    `levels` is (B, M) which. The result has the maps' type.
    """
    from torchvision.ops import roi_align

    pooled = pyramid[0].new_zeros(*levels.shape, pyramid[0].shape[1], side, side)
    for level, (features, stride) in enumerate(zip(pyramid, strides, strict=True)):
        frames, rows = (levels == level).nonzero().unbind(-1)
        regions = torch.cat([frames[:, None], boxes[frames, rows]], dim=-1)
        cells = roi_align(features.to(boxes.dtype), regions, side, 1 / stride, aligned=True)
        pooled[frames, rows] = cells.to(pooled.dtype)
    return pooled
