"""Pointwise layers, on tensors whose last axis is the channels."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from math import log
from typing import Any

import torch
from torch import Tensor, nn

from rgbdet import ops

FOCAL_PRIOR_BIAS = -log(99)
"""A classifier's first bias under focal loss, so that each score starts at 0.01 (Lin et al., 2017)."""


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widens half precision to float32, and leaves float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def no_autocast(device: torch.device) -> AbstractContextManager:
    """Keeps matrix products of metres out of mixed precision."""
    is_on = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


class Linear(nn.Linear):
    """`nn.Linear` on the device's fastest matrix product."""

    def forward(self, rows: Tensor, relu: bool = False) -> Tensor:
        """(..., out) from (..., in), with a fused ReLU if `relu` is set."""
        return ops.linear(rows, self.weight, self.bias, relu)


class ExactLinear(nn.Linear):
    """A layer that reads or writes metres, and so stays out of mixed precision."""

    def forward(self, rows: Tensor) -> Tensor:
        """(..., out) in the weights' type, from (..., in) of any type."""
        with no_autocast(rows.device):
            return super().forward(rows.to(self.weight.dtype))


class NormedLinear(nn.Module):
    """Linear, batch norm, ReLU."""

    fused_weights: tuple[Tensor, Tensor] | None = None
    """The cached result of `folded`, set only in an inference copy."""

    def __init__(self, width_in: int, width: int, *, bias: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(width_in, width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        nn.init.kaiming_normal_(self.linear.weight, mode="fan_out", nonlinearity="relu")
        if bias:
            nn.init.zeros_(self.linear.bias)

    def forward(self, rows: Tensor) -> Tensor:
        """(..., width) from (..., width_in)."""
        if self.norm.training:
            return self.activate(self.linear(rows))
        weight, bias = self.folded()
        if weight.dtype == torch.float16:  # A fused ReLU might hide an overflow.
            return ops.linear(rows, weight, bias).relu_()
        return ops.linear(rows, weight, bias, True)

    def activate(self, rows: Tensor) -> Tensor:
        """Applies only the norm and the ReLU, in training, to (..., width) rows."""
        return self._norm_relu_max(rows.reshape(-1, 1, rows.shape[-1])).view_as(rows)

    def pooled(self, pairs: Tensor) -> Tensor:
        """The layer and max pooling over K, in training: (B, M, width) from (B, M, K, width_in)."""
        return self._norm_relu_max(self.linear(pairs.flatten(0, 1))).unflatten(0, pairs.shape[:2])

    def _norm_relu_max(self, groups: Tensor) -> Tensor:
        norm: Any = self.norm
        statistics = (norm.running_mean, norm.running_var, norm.momentum, norm.eps)
        norm.num_batches_tracked += 1
        return ops.batch_norm_relu_max(groups, norm.weight, norm.bias, *statistics)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one linear layer that includes the norm's running statistics."""
        if self.fused_weights:
            return self.fused_weights
        scale, bias = scale_and_bias(self.norm, self.linear.bias)
        return self.linear.weight * scale[:, None], bias


def scale_and_bias(norm: nn.BatchNorm1d | nn.BatchNorm2d, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """Folds a batch norm into the layer before it, whose (C,) `bias` may be None.

    Returns:
        The (C,) factors for that layer's output channels, and its new (C,) bias.
    """
    mean, variance = norm.running_mean, norm.running_var
    assert mean is not None and variance is not None
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias + (-mean if bias is None else bias - mean) * scale


def normed_mlp(*widths: int, bias: bool = False) -> nn.Sequential:
    """A shared MLP: a `NormedLinear` from each of `widths` to the next."""
    return nn.Sequential(*(NormedLinear(a, b, bias=bias) for a, b in pairwise(widths)))
