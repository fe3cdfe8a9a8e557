"""Comparing a GPU kernel with its definition, on a small case that is cut from a real call.

The case keeps the call's types and widths, so it runs the binary that the model will run.
"""

from collections.abc import Callable
from inspect import BoundArguments
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

# Frames (B) and queries (M, Q) are computed independently, so a few of them make a valid call.
_MAX_SIZES = {"B": 2, "M": 64, "Q": 64}
# The definition of furthest point sampling takes a dozen launches for each pick.
_MAX_COUNT = 64
# Five times bfloat16's rounding error of 0.4%.
_KERNEL_TOLERANCE = 0.02
# Results near zero, such as the IoU of boxes that barely touch, are mostly rounding error.
_ABSOLUTE_TOLERANCE = 1e-6


def agree(found: Any, expected: Any, tolerance: float) -> bool:
    """Whether two nests of tensors are the same but for rounding.

    Integers and masks must be equal. Floats are compared where `expected` is finite, and the norm of their
    difference may be `tolerance` times its norm.
    """
    for a, b in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if not isinstance(b, Tensor):
            continue
        if a.shape != b.shape or not (b.is_floating_point() or a.equal(b)):
            return False
        a, b = (each.detach().float().where(b.isfinite(), 0) for each in (a, b))
        if not (a - b).norm() <= tolerance * b.norm() + _ABSOLUTE_TOLERANCE * b.numel() ** 0.5:
            return False
    return True


def check_kernel(
    kernel: Callable[..., Any], definition: Callable[..., Any], shapes: tuple[str, ...], call: BoundArguments
) -> bool:
    """Raises if the kernel's result or gradients differ from the definition's on a part of `call`.

    Args:
        kernel, definition: the two forms of an op. If its name ends in "_", it works in place.
        shapes: the letters of each leading tensor's axes, as given to `op`.
        call: the arguments. They are left as they are, and so is the random generator.

    Returns:
        False if the kernel declines such a call, so that nothing was compared.
    """
    letters = iter(shapes)
    case = tree_map_only(Tensor, lambda tensor: _small(tensor, next(letters, "")), dict(call.arguments))
    if "count" in case:
        case["count"] = min(case["count"], _MAX_COUNT)
    inputs = [leaf for leaf in tree_leaves(case) if isinstance(leaf, Tensor)]

    def run(function: Callable[..., Any]) -> list[Any]:
        is_in_place = definition.__name__.endswith("_")
        result = function(**tree_map_only(Tensor, torch.clone, case) if is_in_place else case)
        if result is NotImplemented or not result.requires_grad:
            return [result]
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        return [result, *torch.autograd.grad(result, leaves, _random_like(result), materialize_grads=True)]

    if (found := run(kernel))[0] is NotImplemented:
        return False
    # The two are only promised to agree on finite input.
    is_finite = all(tensor.isfinite().all() for tensor in inputs)
    if is_finite and not agree(found, run(definition), _KERNEL_TOLERANCE):
        raise ArithmeticError("the kernel and its definition give different results")
    return True


def _small(tensor: Tensor, shape: str) -> Tensor:
    sizes = zip(shape, tensor.shape, strict=False)
    steps = [-(-size // _MAX_SIZES.get(letter, size)) for letter, size in sizes]
    part = tensor.detach()[tuple(slice(None, None, step) for step in steps)]
    # An untrained attention samples cells' exact centres, where rounding decides the gradient.
    return _random_like(part).requires_grad_() if tensor.requires_grad and torch.is_grad_enabled() else part


def _random_like(tensor: Tensor) -> Tensor:
    generator = torch.Generator(tensor.device).manual_seed(0)
    return torch.rand(tensor.shape, generator=generator, dtype=tensor.dtype, device=tensor.device)
