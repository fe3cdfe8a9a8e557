"""Layers on sparse tensors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbdet.ops import sparse
from rgbdet.ops.sparse import Sparse


class Convolution(nn.Module):
    """A sparse convolution with no bias. `is_generative` makes it transposed, which halves the stride."""

    def __init__(
        self, width_in: int, width: int, size: int = 3, stride: int = 1, *, is_generative: bool = False
    ) -> None:
        super().__init__()
        self.stride, self.is_generative = stride, is_generative
        bound = (size**3 * (width if is_generative else width_in)) ** -0.5
        self.kernel = nn.Parameter(torch.empty(size**3, width_in, width).uniform_(-bound, bound))

    def forward(self, x: Sparse) -> Sparse:
        """`width` channels from `width_in`."""
        if self.is_generative:
            return sparse.generate(x, self.kernel)
        return sparse.convolve(x, self.kernel, self.stride)


class BatchNorm(nn.BatchNorm1d):
    """Batch norm over all voxels of the batch."""

    def forward(self, rows: Tensor) -> Tensor:
        """Normalises (N, C) rows. A single row has no variance, so it uses the running statistics."""
        if len(rows) > 1:
            return super().forward(rows)
        return functional.batch_norm(rows, self.running_mean, self.running_var, self.weight, self.bias)


class InstanceNorm(nn.Module):
    """Instance norm, with a learnt scale and bias for each of `width` channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Sparse) -> Sparse:
        """Normalises each channel over each scene's voxels."""
        return sparse.instance_norm(x, self.weight, self.bias)


class ConvNorm(nn.Module):
    """A convolution, batch norm, and an activation that may work in place."""

    def __init__(self, convolution: Convolution, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, BatchNorm(convolution.kernel.shape[2])
        self.activation = activation or nn.Identity()

    def forward(self, x: Sparse) -> Sparse:
        """The activated features, on the convolution's output voxels."""
        x = self.convolution(x)
        return x.with_features(self.activation(self.norm(x.features)))
