import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import linear, position_terms, relu_convolution, residual_norm, zero_rows_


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


def test_a_fused_relu_in_half_precision(kernel):
    x, weight, bias = torch.randn(2, 16, 5).half().mT, torch.randn(24, 16).half(), torch.randn(24).half()
    expected = linear.definition(x.float(), weight.float(), bias.float(), True)
    assert_close(kernel(linear, x, weight, bias, True).float(), expected, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("channels", "size", "stride", "adds"),
    [(8, 1, 1, False), (16, 1, 1, True), (8, 3, 2, False), (3, 3, 1, True)],
)
def test_relu_convolution_kernel(kernel, channels, size, stride, adds, dtype):
    x, weight = torch.randn(2, 6, 7, channels), torch.randn(16, size, size, channels) / (size * channels**0.5)
    tensors = [x.movedim(-1, 1).to(dtype), weight.movedim(-1, 1).to(dtype), torch.randn(16).to(dtype)]
    shape, shortcut = ((stride,) * 2, (size // 2,) * 2), [torch.randn(2, 16, 6, 7).to(dtype)] * adds
    expected = relu_convolution.definition(*(each.double() for each in tensors), *shape, *shortcut)
    found, tolerance = (
        kernel(relu_convolution, *tensors, *shape, *shortcut),
        max(4 * torch.finfo(dtype).eps, 1e-5),
    )
    assert found.dtype == dtype
    assert_close(found.double(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("channels", "size"), [(16, 4), (64, 3), (256, 3)])
def test_cudnn_does_not_read_the_memory_that_it_fills(channels, size):
    x, weight = (torch.randn(*shape, channels).cuda().half() for shape in ((2, 100, 140), (64, size, size)))
    layer = x.movedim(-1, 1), weight.movedim(-1, 1) / 48, weight[:, 0, 0, 0].clone(), (1, 1), (1, 1)
    expected = relu_convolution.definition(*layer)
    spoilt = [torch.full_like(expected, torch.nan) for _ in range(4)]
    spoilt.clear()
    assert_close(relu_convolution(*layer), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-2)])
@pytest.mark.parametrize("width", [5, 192, 256])
def test_kernels_over_rows(kernel, width, dtype, tolerance, monkeypatch):
    monkeypatch.setattr("rgbdet.ops.dense.cpu._MIN_SUMS", 0)
    rows, update, (weight, bias) = *(torch.randn(2, 2, 11, width) + 1).to(dtype), torch.randn(2, width)
    expected = residual_norm.definition(rows.float(), update.float(), weight, bias, 1e-5).to(dtype)
    assert_close(
        kernel(residual_norm, rows, update, weight, bias, 1e-5), expected, rtol=tolerance, atol=tolerance
    )

    mask = torch.rand(2, 11) < 0.5
    assert torch.equal(kernel(zero_rows_, rows.clone(), mask), rows * ~mask[..., None])

    positions, axes = torch.randn(2, 3, 11).mT, torch.randn(width, 3).T
    assert_close(kernel(position_terms, positions, axes), positions @ axes)
    assert_close(kernel(position_terms, positions, axes, rows), positions @ axes + rows)
