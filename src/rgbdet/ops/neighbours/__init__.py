"""Finding neighbouring points, and reading their features."""

import numpy as np
import torch
from torch import Tensor

from rgbdet.ops.dispatch import op

# The definitions pair queries with all points in chunks, whose float32 temporaries then take 8 MiB each.
_MAX_PAIRS = 2**21
# In metres. It keeps the weight finite where a target lies on a source.
DISTANCE_EPSILON = 1e-8


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(B, M, N) from (B, M, 3) and (B, N, 3). Expanding the square instead would change selections."""
    dx, dy, dz = (a[:, :, None, axis] - b[:, None, :, axis] for axis in range(3))
    return dx * dx + dy * dy + dz * dz


def squared_radius(radius: float, dtype: torch.dtype) -> float:
    """Rounded to the points' precision before squaring, as the published models' kernel does."""
    return (radius if dtype == torch.float64 else float(np.float32(radius))) ** 2


def split_against(queries: Tensor, points: Tensor) -> tuple[Tensor, ...]:
    """Splits (B, M, ...) queries along M, so that each chunk has few pairs with the (B, N, 3) points."""
    return queries.split(1 + _MAX_PAIRS // (1 + len(points) * points.shape[1]), dim=1)


def gather_rows(rows: Tensor, index: Tensor) -> Tensor:
    """Gathers (B, N, C) rows at a (B, ...) index into N, and gives (B, ..., C)."""
    flat = index.flatten(1)
    if len(rows) > 1:
        flat = flat.add(torch.arange(len(rows), device=rows.device)[:, None], alpha=rows.shape[1])
    return rows.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, index.shape)


@op("BN3", "BM3")
def ball_query(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Ball query, as in PointNet++: the first points, by index, that are strictly within a radius.

    Args:
        points: (B, N, 3) in metres.
        centres: (B, M, 3) in metres.
        radius: in metres.
        count: the neighbours to give for each centre.

    Returns:
        (B, M, count) int64 indices into N. Spare slots repeat the first hit, and an empty ball is all zeros.
    """
    parts, limit = [], squared_radius(radius, points.dtype)
    for some in split_against(centres, points):
        hits_so_far = (squared_distances(some, points) < limit).cumsum(dim=-1)
        wanted = torch.arange(1, count + 1, device=points.device).repeat(*some.shape[:2], 1)
        parts.append(torch.searchsorted(hits_so_far, wanted))
    index = torch.cat(parts, dim=1)
    return torch.where(index < points.shape[1], index, index[..., :1] % max(points.shape[1], 1))


@op("BN3", "BM3")
def three_nearest(sources: Tensor, targets: Tensor) -> Tensor:
    """(B, M, 3) indices of the (B, N, 3) sources nearest to (B, M, 3) targets; the lowest index on ties."""
    orders = (
        squared_distances(some, sources).argsort(stable=True) for some in split_against(targets, sources)
    )
    return torch.cat([order[..., :3].clone() for order in orders], dim=1)


@op("BN3", "BNC", "BM3")
def interpolate_three_nearest(sources: Tensor, features: Tensor, targets: Tensor) -> Tensor:
    """PointNet++'s feature propagation: the three nearest sources, weighted by inverse distance.

    Args:
        sources: (B, N, 3) in metres.
        features: (B, N, C) at the sources. Only these get a gradient.
        targets: (B, M, 3) in metres.

    Returns:
        (B, M, C) features at the targets.
    """
    sources, targets = sources.detach(), targets.detach()
    index = three_nearest(sources, targets)
    distances = (gather_rows(sources, index) - targets[:, :, None]).norm(dim=-1, keepdim=True)
    weights = 1 / (distances + DISTANCE_EPSILON)
    return (gather_rows(features, index) * (weights / weights.sum(2, keepdim=True)).to(features.dtype)).sum(2)
