"""Operations on points, boxes and feature maps: each a plain PyTorch definition with kernels beside it."""

from rgbdet.ops import sparse
from rgbdet.ops.batch_norm import batch_norm_relu_max
from rgbdet.ops.containment import count_points_in_boxes, points_in_boxes
from rgbdet.ops.deformable import attend_around, deformable_attention
from rgbdet.ops.dense import linear, position_terms, relu_convolution, residual_norm, zero_rows_
from rgbdet.ops.neighbours import ball_query, gather_rows, interpolate_three_nearest, three_nearest
from rgbdet.ops.occupancy import occupancy
from rgbdet.ops.overlap import aligned_iou, paired_iou, suppress_overlapping
from rgbdet.ops.pooling import group_max, neighbour_max, pair_sums, pooled_mlp
from rgbdet.ops.regions import pool_regions
from rgbdet.ops.sampling import furthest_points
from rgbdet.ops.suppression import suppress

__all__ = [
    "aligned_iou",
    "attend_around",
    "ball_query",
    "batch_norm_relu_max",
    "count_points_in_boxes",
    "deformable_attention",
    "furthest_points",
    "gather_rows",
    "group_max",
    "interpolate_three_nearest",
    "linear",
    "neighbour_max",
    "occupancy",
    "pair_sums",
    "paired_iou",
    "points_in_boxes",
    "pool_regions",
    "pooled_mlp",
    "position_terms",
    "relu_convolution",
    "residual_norm",
    "sparse",
    "suppress",
    "suppress_overlapping",
    "three_nearest",
    "zero_rows_",
]
