"""Tables of rows, and matrix products through them: the arithmetic of sparse convolution."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import op


@op("N", "M", "K")
def find_keys(keys: Tensor, queries: Tensor, steps: Tensor) -> Tensor:
    """(K, M) int32: where each query plus each step stands among (N,) rising int64 keys, or -1."""
    wanted = steps[:, None] + queries
    if not len(keys):
        return torch.full_like(wanted, -1, dtype=torch.int32)
    rows = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
    return rows.masked_fill_(keys[rows] != wanted, -1)


@op("NI", "KIO", "KM")
def gathered_product(features: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """(M, O): the sum over k of `features[table[k]] @ weights[k]`, to which an entry of -1 adds nothing."""
    sums = features.new_zeros(table.shape[1], weights.shape[2])
    for weight, (outputs, inputs) in zip(weights, map(_pairs, table), strict=True):
        sums.index_add_(0, outputs, (features.index_select(0, inputs) @ weight).to(sums.dtype))
    return sums


@op("NI", "MO", "KM")
def gathered_outer_product(features: Tensor, others: Tensor, table: Tensor) -> Tensor:
    """(K, I, O): each `features[table[k]].T @ others`, which is the gradient of those weights."""
    return torch.stack(
        [
            features.index_select(0, inputs).T @ others.index_select(0, outputs)
            for outputs, inputs in map(_pairs, table)
        ]
    )


def _pairs(rows: Tensor) -> tuple[Tensor, Tensor]:
    present = (rows >= 0).nonzero()[:, 0]
    return present, rows.index_select(0, present)
