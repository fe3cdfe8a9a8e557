import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import pool_regions

# Within the image, on its edges, beyond them, empty, and of exactly two cells a bin.
BOXES = [[3.3, 2.1, 20, 30.5], [0, 0, 48, 32], [-9, -11, 60, 45], [0, 0, 0, 0], [4, 4, 28, 28]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 2e-3)])
def test_kernel_pools_as_the_definition(kernel, dtype, tolerance):
    strides, boxes = (4, 8), torch.tensor([BOXES, BOXES[::-1]])
    levels = torch.tensor([[0, 1, 1, 0, 0], [1, 1, 0, 0, 1]])
    pyramid = [torch.randn(2, 5, 32 // stride, 48 // stride).to(dtype) for stride in strides]
    expected = pool_regions.definition(boxes, levels, pyramid, strides, 3)
    assert_close(kernel(pool_regions, boxes, levels, pyramid, strides, 3), expected, atol=tolerance, rtol=0)
