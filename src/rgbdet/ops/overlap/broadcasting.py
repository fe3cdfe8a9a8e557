"""Pairs of boxes in the form that the kernels take."""

import numpy as np
import torch
from torch import Tensor


def pair_up(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Both sets of boxes as (I or 1, J or 1, K or 1, 7), an empty result, and its view as (I, J, K).

    The kernels broadcast over those three axes without copying. Any more are merged into the first.
    """
    if a.shape[-1] != 7 or b.shape[-1] != 7:
        raise ValueError(f"boxes have seven numbers each, unlike {a.shape} and {b.shape}")
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    iou = a.new_empty(shape, dtype=torch.promote_types(a.dtype, b.dtype))
    a, b = (boxes.to(iou.dtype)[(None,) * (4 - boxes.ndim)] for boxes in (a, b))
    if len(shape) > 3:
        a, b = (boxes.expand(*shape[:-2], -1, -1, 7).flatten(0, -4) for boxes in (a, b))
    return a, b, iou, iou.view(-1, *(1, 1, *shape)[-2:])
