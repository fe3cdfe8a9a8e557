"""Dense layers, fused with the steps around them to save passes over memory."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op


@op()
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`functional.linear` of (..., I) `x`, an (O, I) weight and an (O,) bias, then a ReLU if asked."""
    y = functional.linear(x, weight, bias)
    return y.relu_() if relu else y


@op("BIHW", "OIYX", "O", "BOUV")
def relu_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    shortcut: Tensor | None = None,
) -> Tensor:
    """`relu(conv2d(x) + shortcut)`. The kernels are fastest with channels last.

    Args:
        x: (B, I, H, W).
        weight, bias: (O, I, height, width) and (O,).
        stride, padding: in pixels, for rows and columns.
        shortcut: of the result's shape.

    Returns:
        (B, O, H', W').
    """
    y = functional.conv2d(x, weight, bias, stride, padding)
    return (y if shortcut is None else y + shortcut).relu_()


@op("BNC", "BNC", "C", "C")
def residual_norm(rows: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Layer norm of `rows + update`, both (B, N, C), with a (C,) weight and bias.

    The GPU's kernel keeps the sum's type, which autocast would widen.
    """
    return functional.layer_norm(rows + update, weight.shape, weight, bias, eps)


@op("BNC", "BN")
def zero_rows_(rows: Tensor, mask: Tensor) -> Tensor:
    """Sets to zero, in place, the (B, N, C) rows at which a (B, N) mask holds."""
    return rows.masked_fill_(mask[..., None], 0)


@op("BN3", "3C", "BNC")
def position_terms(positions: Tensor, axes: Tensor, terms: Tensor | None = None) -> Tensor:
    """`positions @ axes + terms`, never rounded by autocast or TF32.

    A set abstraction subtracts two such results to get a small offset, so rounding them would spoil it.

    Args:
        positions: (B, N, 3) in metres.
        axes: (3, C) weights.
        terms: (B, N, C) to add.

    Returns:
        (B, N, C).
    """
    terms = axes.new_zeros(1) if terms is None else terms
    for axis in range(3):
        terms = torch.addcmul(terms, positions[..., axis, None], axes[axis].contiguous())
    return terms
