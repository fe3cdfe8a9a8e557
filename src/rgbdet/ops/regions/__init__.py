"""RoIAlign on a feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("FM4", "FM")  # F for frames, since the maps would not be shortened with an axis B.
def pool_regions(
    boxes: Tensor, levels: Tensor, pyramid: Sequence[Tensor], strides: Sequence[int], side: int
) -> Tensor:
    """RoIAlign (He et al., Mask R-CNN) of each box on its own level, with aligned pixel centres.

    Args:
        boxes: (B, M, 4) left, top, right and bottom, in the image's pixels.
        levels: (B, M) index into `pyramid` for each box.
        pyramid: (B, C, H, W) feature maps.
        strides: each map's image pixels per cell.
        side: the output's bins along each axis.

    Returns:
        (B, M, C, side, side), in the maps' type.
    """
    from torchvision.ops import roi_align

    pooled = pyramid[0].new_zeros(*levels.shape, pyramid[0].shape[1], side, side)
    for level, (features, stride) in enumerate(zip(pyramid, strides, strict=True)):
        frames, rows = (levels == level).nonzero().unbind(-1)
        regions = torch.cat([frames[:, None], boxes[frames, rows]], dim=-1)
        cells = roi_align(features.to(boxes.dtype), regions, side, 1 / stride, aligned=True)
        pooled[frames, rows] = cells.to(pooled.dtype)
    return pooled
