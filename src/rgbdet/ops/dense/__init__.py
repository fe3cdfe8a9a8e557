"""The linear layer."""

from torch import Tensor
from torch.nn import functional

from rgbdet.ops.dispatch import op


@op()
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`functional.linear`, then a ReLU if asked. Its kernel serves float32 inference on the CPU."""
    y = functional.linear(x, weight, bias)
    return y.relu() if relu else y
