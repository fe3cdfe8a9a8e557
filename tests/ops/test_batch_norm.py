import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import batch_norm_relu_max


def results(function, groups, weight, bias, d_pooled):
    """The output, the running statistics and the three gradients."""
    inputs = [each.clone().requires_grad_() for each in (groups, weight, bias)]
    statistics = torch.zeros_like(weight), torch.ones_like(weight)
    pooled = function(*inputs, *statistics, 0.1, 1e-5)
    pooled.backward(d_pooled)
    return [pooled, *statistics, *(each.grad for each in inputs)]


@pytest.mark.parametrize(("count", "size", "width"), [(1001, 1, 37), (130, 9, 40)])
def test_the_kernel_and_its_gradients_are_the_definition_s(count, size, width):
    torch.manual_seed(0)
    # A mean far above the spread, a repeated neighbour, and scales of both signs.
    groups = torch.randn(count, width, size).mT + 30
    groups[:, -1] = groups[:, 0].clone()
    arguments = groups, torch.randn(width), torch.randn(width), torch.randn(count, width)
    found = results(batch_norm_relu_max, *arguments)
    assert "NormReluMax" in found[0].grad_fn.name()
    expected = results(batch_norm_relu_max.definition, *(each.double() for each in arguments))
    assert_close([each.double() for each in found], expected, rtol=1e-3, atol=1e-3)


def test_a_nan_is_passed_on():
    groups, ones = torch.randn(200, 8, 32), torch.ones(32)
    groups[7, 3, 5] = torch.nan
    pooled = batch_norm_relu_max(groups, ones, ones, ones.clone(), ones.clone(), 0.1, 1e-5)
    assert pooled.isnan().all(0).nonzero().tolist() == [[5]]
