"""Pooling features over each centre's neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op
from rgbdet.ops.neighbours import gather_rows


@op("BNC", "BMK")
def neighbour_max(features: Tensor, index: Tensor) -> Tensor:
    """Max pooling of (B, N, C) features over each row of a (B, M, K) index. Gives (B, M, C)."""
    return gather_rows(features, index).max(dim=2).values


@op("BMKC")
def group_max(pairs: Tensor) -> Tensor:
    """Max pooling of (B, M, K, C) features over K. Gives (B, M, C). On ties the first gets the gradient."""
    return pairs.max(dim=2).values


@op("BNC", "BMC", "BMK")
def pair_sums(point_terms: Tensor, centre_terms: Tensor, index: Tensor, dtype: torch.dtype) -> Tensor:
    """A set abstraction's first layer, for each pair of a centre and a neighbour.

    Args:
        point_terms: (B, N, C), the part of that linear layer which depends on the point.
        centre_terms: (B, M, C), the part which depends on the centre.
        index: (B, M, K) each centre's neighbours.
        dtype: the sums are rounded to this, and the terms are not.

    Returns:
        (B, M, K, C).
    """
    return (gather_rows(point_terms, index) + centre_terms[:, :, None]).to(dtype)


@op("BNC", "BMC", "BMK")
def pooled_mlp(
    point_terms: Tensor, centre_terms: Tensor, index: Tensor, layers: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """A set abstraction at inference: `pair_sums`, a shared MLP, and max pooling over the neighbours.

    Args:
        point_terms, centre_terms, index: as for `pair_sums`. A ReLU follows the sums.
        layers: the (out, in) weight and (out,) bias of each further layer. A ReLU follows each.

    Returns:
        (B, M, out). The kernels give no gradient.
    """
    pairs = (gather_rows(point_terms, index) + centre_terms[:, :, None]).relu()
    for weight, bias in layers:
        pairs = functional.linear(pairs, weight, bias).relu()
    return pairs.amax(dim=2)
