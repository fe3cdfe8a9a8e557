import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import linear


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("shape", [(2, 300), (600,), (2, 20, 15), (3,), (), (0,)])
def test_kernel_multiplies_as_the_definition(shape, biased, relu):
    torch.manual_seed(0)
    x, weight = torch.randn(67, *shape).movedim(0, -1), torch.randn(64, 70)[:, 3:] / 8
    bias = torch.randn(128)[::2] if biased else None
    assert_close(linear(x, weight, bias, relu=relu), linear.definition(x, weight, bias, relu=relu))


def test_autocast_and_gradients_behave_as_usual():
    x, layer = torch.randn(600, 64), torch.nn.Linear(64, 64)
    linear(x, layer.weight, layer.bias).sum().backward()
    assert_close(layer.bias.grad, torch.full([64], 600.0))
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_close(linear(x, layer.weight, layer.bias), layer(x))
