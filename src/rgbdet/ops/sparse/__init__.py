"""Sparse tensors and their layers, with MinkowskiEngine's conventions. An absent voxel adds to no sum."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rgbdet.ops.indexed import find_keys, gathered_outer_product, gathered_product
from rgbdet.ops.pooling import neighbour_max
from rgbdet.ops.sparse.voxels import REACH, Neighbours, Voxels, floored, kernel_offsets, kernel_steps, keys_of

# A coordinate that a key can hold, and that no voxel is near.
_FAR = REACH + 2048


class Sparse(NamedTuple):
    """A sparse tensor: the occupied voxels of a batch, and their features."""

    voxels: Voxels
    features: Tensor
    """(N, C), a row for each voxel."""

    def with_features(self, features: Tensor) -> "Sparse":
        """The same voxels with other (N, C) features."""
        return Sparse(self.voxels, features)


def voxelize(points: Tensor, features: Tensor, size: float) -> Sparse:
    """Quantises points to voxels. Each voxel takes the features of its first point.

    Args:
        points: (B, N, 3) in metres. Those that are not finite or lie beyond `REACH` voxels are left out,
            so NaN can pad a scene.
        features: (B, N, C).
        size: a voxel's edge in metres.
    """
    # Divided by a tensor, since a GPU would multiply by a number's reciprocal and round otherwise.
    cells = (points / points.new_full((1,), size)).floor()
    scenes, index = (cells.abs() < REACH).all(-1).nonzero().unbind(1)
    keys, order = keys_of(scenes, cells[scenes, index]).sort(stable=True)
    firsts = keys.diff(prepend=keys.new_full((1,), -1)).nonzero()[:, 0]
    chosen = order[firsts]
    return Sparse(Voxels(keys[firsts], 1, len(points)), features[scenes[chosen], index[chosen]])


def convolve(x: Sparse, weights: Tensor, stride: int = 1) -> Sparse:
    """Sparse convolution, which is submanifold if the stride is 1.

    Args:
        x: with I channels.
        weights: (size ** 3, I, O), in the order of `kernel_offsets`.
        stride: a power of two.

    Returns:
        The cells of the new stride that hold an input. Each one's window is placed on its lowest corner.
    """
    voxels, neighbours = x.voxels.convolution_map(_size(weights), stride)
    return Sparse(voxels, _product(x.features, weights, neighbours))


def generate(x: Sparse, weights: Tensor) -> Sparse:
    """Generative transposed convolution of stride 2, with (size ** 3, I, O) weights.

    It creates every voxel that its kernel reaches.
    """
    voxels, neighbours = x.voxels.transposed_map(_size(weights))
    return Sparse(voxels, _product(x.features, weights, neighbours))


def max_pool(x: Sparse) -> Sparse:
    """The largest features in each cell of twice the stride."""
    voxels, neighbours = x.voxels.convolution_map(2, 2)
    if not len(voxels):
        return Sparse(voxels, x.features)
    index = torch.where(neighbours.inputs < 0, neighbours.inputs.amax(0), neighbours.inputs)
    return Sparse(voxels, neighbour_max(x.features[None], index.T[None].long())[0])


def instance_norm(x: Sparse, weight: Tensor, bias: Tensor, eps: float = 1e-8) -> Sparse:
    """Each channel normalised over each scene's voxels, in float32 at least."""
    normed = []
    for rows in x.features.to(torch.promote_types(x.features.dtype, torch.float32)).split(x.voxels.counts):
        count = max(len(rows), 1)
        centred = rows - rows.sum(0) / count
        normed.append(torch.addcmul(bias, centred, weight * (centred.square().sum(0) / count + eps).rsqrt()))
    return x.with_features(torch.cat(normed))


def union(a: Sparse, b: Sparse) -> Sparse:
    """The sum on the voxels of either. If `a` has them all, the result keeps its tables."""
    if a.voxels.stride != b.voxels.stride:
        raise ValueError(f"strides {a.voxels.stride} and {b.voxels.stride} cannot be added")
    keys, rows = torch.cat([a.voxels.keys, b.voxels.keys]).unique(return_inverse=True)
    if len(keys) > len(a.voxels):
        blank = a.features.new_zeros(len(keys), a.features.shape[1])
        voxels = Voxels(keys, a.voxels.stride, a.voxels.scene_count)
        a = Sparse(voxels, blank.index_copy(0, rows[: len(a.voxels)], a.features))
    b_rows = rows[len(rows) - len(b.voxels) :]
    return a.with_features(a.features.index_add(0, b_rows, b.features.to(a.features.dtype)))


def prune(x: Sparse, keep: Tensor) -> Sparse:
    """The rows that an (N,) mask selects."""
    return Sparse(Voxels(x.voxels.keys[keep], x.voxels.stride, x.voxels.scene_count), x.features[keep])


def interpolate(x: Sparse, scenes: Tensor, places: Tensor) -> Tensor:
    """(M, C) trilinear samples at (M, 3) coordinates in (M,) scenes. Absent corners count as zero."""
    stride, device = x.voxels.stride, places.device
    keys = floored(keys_of(scenes, places.nan_to_num(0).floor().clamp(-_FAR, _FAR)), stride)
    rows = find_keys(x.voxels.keys, keys, kernel_steps(2, stride, device))
    shares = places / stride % 1
    weights = torch.where(torch.tensor(kernel_offsets(2), device=device)[:, None] == 1, shares, 1 - shares)
    # The row -1 is the one of zeros.
    features = torch.cat([x.features, x.features.new_zeros(1, x.features.shape[1])])
    return (features[rows] * weights.prod(-1, keepdim=True)).sum(0)


def _size(weights: Tensor) -> int:
    size = round(len(weights) ** (1 / 3))
    if weights.ndim != 3 or size**3 != len(weights):
        raise ValueError(f"weights are (size ** 3, in, out), unlike {tuple(weights.shape)}")
    return size


def _product(features: Tensor, weights: Tensor, neighbours: Neighbours) -> Tensor:
    # Only a GPU gains from half precision: the CPU's kernel is float32.
    is_mixed = features.is_cuda and torch.is_autocast_enabled("cuda")
    dtype = torch.get_autocast_dtype("cuda") if is_mixed else weights.dtype
    return _Product.apply(features.to(dtype), weights.to(dtype), neighbours)


class _Product(torch.autograd.Function):
    """Keeps only its inputs for the backward pass, and no gathered copy of them."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, neighbours: Neighbours) -> Tensor:
        ctx.save_for_backward(features, weights)
        ctx.neighbours = neighbours
        return gathered_product(features, weights, neighbours.inputs)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, weights), (for_features, for_weights, _) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            gathered_product(grads, weights.mT, ctx.neighbours.outputs) if for_features else None,
            gathered_outer_product(features, grads, ctx.neighbours.inputs) if for_weights else None,
            None,
        )
