"""Layers on sparse tensors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.ops import sparse
from rgbdet.ops.sparse import Sparse


class Convolution(nn.Module):
    """With no bias. `is_generative` makes it the transposed one that halves the stride."""

    def __init__(
        self, width_in: int, width: int, size: int = 3, stride: int = 1, *, is_generative: bool = False
    ) -> None:
        super().__init__()
        self.stride, self.is_generative = stride, is_generative
        bound = (size**3 * (width if is_generative else width_in)) ** -0.5
        self.kernel = nn.Parameter(torch.empty(size**3, width_in, width).uniform_(-bound, bound))

    def forward(self, x: Sparse) -> Sparse:
        if self.is_generative:
            return sparse.generate(x, self.kernel)
        return sparse.convolve(x, self.kernel, self.stride)


class BatchNorm(nn.BatchNorm1d):
    """Over all voxels of the batch. A single voxel has no statistics, and takes the running ones."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return functional.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias)


class InstanceNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Sparse) -> Sparse:
        return sparse.instance_norm(x, self.weight, self.bias)


class ConvNorm(nn.Module):
    """A convolution, batch norm, and an activation that may work in place."""

    def __init__(self, convolution: Convolution, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, BatchNorm(convolution.kernel.shape[2])
        self.activation = activation or nn.Identity()

    def forward(self, x: Sparse) -> Sparse:
        x = self.convolution(x)
        return x.with_features(self.activation(self.norm(x.features)))
