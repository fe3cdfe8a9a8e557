"""RoIAlign on the GPU. Each program computes one row of a box's bins, for all channels."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from rgbdet.ops.dispatch import SINGLE_AND_HALF, kernel
from rgbdet.ops.gpu_runtime import launch


@kernel(*SINGLE_AND_HALF, inference_only=True)
def pool_regions(
    boxes: Tensor, levels: Tensor, pyramid: Sequence[Tensor], strides: Sequence[int], side: int
) -> Tensor:
    (frames, count), channels = levels.shape, pyramid[0].shape[1]
    if any(features.shape[:-2] != (frames, channels) for features in pyramid):
        return NotImplemented
    out, boxes = pyramid[0].new_zeros(frames, count, side, side, channels), boxes.float()
    sizes = (side, channels, triton.next_power_of_2(channels))
    for level, (features, stride) in enumerate(zip(pyramid, strides, strict=True)):
        given = (boxes, levels, features.permute(0, 2, 3, 1), out, level, count, *features.shape[2:])
        launch(_roi_align_row, (frames * count, side), *given, 1 / stride, *sizes, num_warps=1)
    return out.permute(0, 1, 4, 2, 3)


@triton.jit
def _cells_around(place: tl.tensor, length: int) -> tuple[tl.tensor, ...]:
    """The two cells around a sample, and their weights. Samples over a cell outside the map get zero."""
    is_read = tl.where((place >= -1) & (place <= length), 1.0, 0.0)
    place = tl.minimum(tl.maximum(place, 0.0), length - 1)
    low = place.to(tl.int32)
    return low, tl.minimum(low + 1, length - 1), (1 - (place - low)) * is_read, (place - low) * is_read


@triton.jit(do_not_specialize=["level", "count", "height", "width"])
def _roi_align_row(
    boxes: tl.tensor,
    levels: tl.tensor,
    cells: tl.tensor,
    out: tl.tensor,
    level: int,
    count: int,
    height: int,
    width: int,
    scale: float,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    box, row = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if tl.load(levels + box) == level:
        channel = tl.arange(0, BLOCK)
        exists = channel < CHANNELS
        frame = cells + box // count * height * width * CHANNELS + channel
        left, top = tl.load(boxes + 4 * box) * scale - 0.5, tl.load(boxes + 4 * box + 1) * scale - 0.5
        bin_width = tl.div_rn(tl.load(boxes + 4 * box + 2) * scale - 0.5 - left, 1.0 * SIDE)
        bin_height = tl.div_rn(tl.load(boxes + 4 * box + 3) * scale - 0.5 - top, 1.0 * SIDE)
        across, down = tl.ceil(bin_width).to(tl.int32), tl.ceil(bin_height).to(tl.int32)
        for column in range(SIDE):
            total = tl.zeros([BLOCK], tl.float32)
            for i in range(down):
                y0, y1, upper, lower = _cells_around(top + (row + (i + 0.5) / down) * bin_height, height)
                above, below = frame + y0 * width * CHANNELS, frame + y1 * width * CHANNELS
                for j in range(across):
                    x0, x1, near, far = _cells_around(left + (column + (j + 0.5) / across) * bin_width, width)
                    total += upper * near * tl.load(above + x0 * CHANNELS, exists, 0.0).to(tl.float32)
                    total += upper * far * tl.load(above + x1 * CHANNELS, exists, 0.0).to(tl.float32)
                    total += lower * near * tl.load(below + x0 * CHANNELS, exists, 0.0).to(tl.float32)
                    total += lower * far * tl.load(below + x1 * CHANNELS, exists, 0.0).to(tl.float32)
            mean = total / tl.maximum(across * down, 1)
            tl.store(out + ((box * SIDE + row) * SIDE + column) * CHANNELS + channel, mean, exists)
