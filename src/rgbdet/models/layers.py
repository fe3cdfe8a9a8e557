"""Pointwise layers, on tensors whose last axis is the channels."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet import ops


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class Linear(nn.Linear):
    """`nn.Linear` on the device's fastest matrix product."""

    def forward(self, rows: Tensor, relu: bool = False) -> Tensor:
        return ops.linear(rows, self.weight, self.bias, relu)


class ExactLinear(nn.Linear):
    """A layer that reads or writes metres, and so stays out of mixed precision."""

    def forward(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            return super().forward(rows.to(self.weight.dtype))


class NormedLinear(nn.Module):
    """Linear, batch norm, ReLU."""

    def __init__(self, width_in: int, width: int, *, bias: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(width_in, width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        nn.init.kaiming_normal_(self.linear.weight, mode="fan_out", nonlinearity="relu")
        if bias:
            nn.init.zeros_(self.linear.bias)

    def forward(self, rows: Tensor) -> Tensor:
        if self.norm.training:
            return self.activate(self.linear(rows))
        return ops.linear(rows, *self.folded(), True)

    def activate(self, rows: Tensor) -> Tensor:
        """The norm and ReLU alone."""
        return functional.relu(self.norm(rows.flatten(0, -2)), inplace=True).view_as(rows)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one linear layer that includes the norm's running statistics."""
        mean, variance = self.norm.running_mean, self.norm.running_var
        assert mean is not None and variance is not None
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        offset = -mean if self.linear.bias is None else self.linear.bias - mean
        return self.linear.weight * scale[:, None], self.norm.bias + offset * scale


def normed_mlp(*widths: int, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(*(NormedLinear(a, b, bias=bias) for a, b in pairwise(widths)))
