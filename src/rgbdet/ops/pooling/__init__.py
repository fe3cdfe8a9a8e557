"""Pooling features over each centre's neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op
from rgbdet.ops.neighbours import gather_rows


@op("BNC", "BMK")
def neighbour_max(features: Tensor, index: Tensor) -> Tensor:
    """(B, M, C): the largest of the (B, N, C) features over each row of a (B, M, K) index."""
    return gather_rows(features, index).max(dim=2).values


@op("BMKC")
def group_max(pairs: Tensor) -> Tensor:
    """(B, M, C): the largest of each centre's own (B, M, K, C) rows. Only the first gets the gradient."""
    return pairs.max(dim=2).values


@op("BNC", "BMC", "BMK")
def pair_sums(point_terms: Tensor, centre_terms: Tensor, index: Tensor, dtype: torch.dtype) -> Tensor:
    """(B, M, K, C): the (B, N, C) terms at a (B, M, K) index plus their centres', and only then rounded."""
    return (gather_rows(point_terms, index) + centre_terms[:, :, None]).to(dtype)


@op("BNC", "BMC", "BMK")
def pooled_mlp(
    point_terms: Tensor, centre_terms: Tensor, index: Tensor, layers: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """(B, M, C'): a set abstraction at inference, from the point where its first layer needs the pairs.

    Each pair of a centre and a neighbour in the (B, M, K) index starts as the sum of its (B, N, C) point term
    and its (B, M, C) centre term. A ReLU follows that and each (weight, bias) layer, and then the maximum
    over the neighbours. The kernels give no gradient.
    """
    pairs = (gather_rows(point_terms, index) + centre_terms[:, :, None]).relu()
    for weight, bias in layers:
        pairs = functional.linear(pairs, weight, bias).relu()
    return pairs.amax(dim=2)
