"""Batch norm in training, fused with the ReLU and the max pooling after it."""

from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op
from rgbdet.ops.pooling import group_max


@op("MKC", "C", "C", "C", "C")
def batch_norm_relu_max(
    groups: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Tensor:
    """Normalises by the batch's statistics, applies a ReLU, and takes the maximum of each group.

    Args:
        groups: (M, K, C). With K = 1 nothing is pooled.
        weight, bias: (C,), as in `nn.BatchNorm1d`.
        running_mean, running_var: (C,), updated in place.
        momentum, eps: as in `nn.BatchNorm1d`.

    Returns:
        (M, C).
    """
    rows = groups.flatten(0, 1)
    normed = functional.batch_norm(rows, running_mean, running_var, weight, bias, True, momentum, eps)
    return normed.relu_() if groups.shape[1] == 1 else group_max(normed.view(1, *groups.shape))[0].relu()
