"""Operations on points, boxes and feature maps: each a plain PyTorch definition with kernels beside it."""

from rgbdet.ops import sparse
from rgbdet.ops.containment import count_points_in_boxes, points_in_boxes
from rgbdet.ops.deformable import deformable_attention
from rgbdet.ops.dense import linear
from rgbdet.ops.neighbours import ball_query, gather_rows, interpolate_three_nearest, three_nearest
from rgbdet.ops.overlap import aligned_iou, paired_iou
from rgbdet.ops.pooling import neighbour_max, pooled_mlp
from rgbdet.ops.sampling import furthest_points
from rgbdet.ops.suppression import suppress

__all__ = [
    "aligned_iou",
    "ball_query",
    "count_points_in_boxes",
    "deformable_attention",
    "furthest_points",
    "gather_rows",
    "interpolate_three_nearest",
    "linear",
    "neighbour_max",
    "paired_iou",
    "points_in_boxes",
    "pooled_mlp",
    "sparse",
    "suppress",
    "three_nearest",
]
