"""The arithmetic of sparse convolution: kernel maps, and gather-GEMM through them."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("N", "M", "K")
def find_keys(keys: Tensor, queries: Tensor, steps: Tensor) -> Tensor:
    """Builds a kernel map by looking up each query plus each step.

    Args:
        keys: (N,) int64, sorted and distinct.
        queries: (M,) int64.
        steps: (K,) int64.

    Returns:
        (K, M) int32 indices into `keys`, or -1 where the key is absent.
    """
    wanted = steps[:, None] + queries
    if not len(keys):
        return torch.full_like(wanted, -1, dtype=torch.int32)
    rows = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
    return rows.masked_fill_(keys[rows] != wanted, -1)


@op("NI", "KIO", "KM")
def gathered_product(features: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """Sparse convolution's forward pass: the sum over k of `features[table[k]] @ weights[k]`.

    Args:
        features: (N, I).
        weights: (K, I, O).
        table: (K, M) rows of `features`, from `find_keys`. An entry of -1 adds nothing.

    Returns:
        (M, O).
    """
    sums = features.new_zeros(table.shape[1], weights.shape[2])
    for weight, (outputs, inputs) in zip(weights, map(_pairs, table), strict=True):
        sums.index_add_(0, outputs, (features.index_select(0, inputs) @ weight).to(sums.dtype))
    return sums


@op("NI", "MO", "KM")
def gathered_outer_product(features: Tensor, others: Tensor, table: Tensor) -> Tensor:
    """The weights' gradient in `gathered_product`: `features[table[k]].T @ others` for each k.

    It takes (N, I) features, (M, O) others and a (K, M) table, and gives (K, I, O).
    """
    return torch.stack(
        [
            features.index_select(0, inputs).T @ others.index_select(0, outputs)
            for outputs, inputs in map(_pairs, table)
        ]
    )


def _pairs(rows: Tensor) -> tuple[Tensor, Tensor]:
    present = (rows >= 0).nonzero()[:, 0]
    return present, rows.index_select(0, present)
