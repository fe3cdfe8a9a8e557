from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from rgbdet.ops import group_max, neighbour_max, pair_sums, pooled_mlp
from tests.ops.inputs import with_gradients


def balls(points, centres, neighbours):
    """An index whose rows end in repeats of their first entry, as a ball query's do."""
    index = torch.randint(points, (2, centres, neighbours))
    return index.where(torch.arange(neighbours) <= torch.randint(neighbours, (2, centres, 1)), index[..., :1])


def mlp_inputs(centres, neighbours, widths):
    layers = [(torch.randn(out, into) / into**0.5, torch.randn(out)) for into, out in pairwise(widths)]
    terms = torch.randn(2, widths[0], 50).mT, torch.randn(2, centres, widths[0])
    return *terms, balls(50, centres, neighbours), layers


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize(("centres", "neighbours", "channels"), [(9, 5, 130), (3, 1, 1), (0, 4, 8)])
def test_neighbour_max_kernel_pools_as_the_definition(kernel, centres, neighbours, channels, dtype):
    # Small whole numbers tie often, and add up exactly in every type.
    features, index = torch.randint(-9, 3, (2, channels, 20)).to(dtype).mT, balls(20, centres, neighbours)
    upstream = torch.randint(-4, 5, (2, centres, channels))
    found = with_gradients(lambda features: kernel(neighbour_max, features, index), [features], upstream)
    expected = with_gradients(
        lambda features: neighbour_max.definition(features, index), [features], upstream
    )
    assert_close(found, expected, rtol=0, atol=0)


def test_neighbour_max_passes_on_nan(backend):
    features = torch.tensor([[[torch.nan, 1, -torch.inf], [5, torch.nan, -torch.inf], [9, 9, -torch.inf]]])
    largest = backend(neighbour_max, features, torch.tensor([[[0, 1, 2]]]))
    assert_close(largest, torch.tensor([[[torch.nan, torch.nan, -torch.inf]]]), equal_nan=True)


@pytest.mark.parametrize("wrong", [-1, 50])
def test_an_index_out_of_range_is_refused_on_the_cpu(wrong):
    point_terms, centre_terms, index, layers = mlp_inputs(3, 4, (8, 8))
    index[1, 2, 3] = wrong
    with pytest.raises(IndexError):
        neighbour_max(point_terms, index)
    with pytest.raises(IndexError):
        pooled_mlp(point_terms, centre_terms, index, layers)


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    ("centres", "neighbours", "widths"),
    [(5, 16, (32, 64, 128)), (3, 64, (64, 32, 32)), (200, 20, (24, 300, 10)), (4, 3, (8,)), (0, 4, (8, 8))],
)
def test_pooled_mlp_kernel_pools_as_the_definition(kernel, centres, neighbours, widths, half):
    inputs = mlp_inputs(centres, neighbours, widths)
    dtype = torch.float16 if kernel.name == "gpu" else torch.bfloat16
    with torch.autocast(kernel.device, dtype, enabled=half):
        found = kernel(pooled_mlp, *inputs)
    assert found.dtype == (dtype if half and len(widths) > 1 else torch.float32)
    tolerance = 4 * torch.finfo(dtype).eps if half else 1e-5
    assert_close(found.float(), pooled_mlp.definition(*inputs), rtol=tolerance, atol=tolerance)


def test_pooled_mlp_gives_a_gradient_when_one_is_wanted(kernel):
    *inputs, [(weight, bias)] = mlp_inputs(3, 4, (8, 8))
    kernel(pooled_mlp, *inputs, [(weight.requires_grad_(), bias)]).sum().backward()
    assert weight.grad.any()


def test_pooled_mlp_passes_on_nan(kernel):
    point_terms, centre_terms, index, layers = mlp_inputs(2, 4, (32, 32, 32))
    index[0, 0], index[0, 1], point_terms[0, 7, 0] = torch.tensor([1, 2, 7, 1]), 3, torch.nan
    with torch.autocast(kernel.device, torch.float16):
        pooled = kernel(pooled_mlp, point_terms, centre_terms, index, layers)
    assert pooled[0, 0].isnan().all() and pooled[0, 1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("centres", "neighbours", "channels"), [(9, 5, 130), (40, 2, 32)])
def test_pairs_are_summed_and_pooled_as_by_the_definitions(kernel, centres, neighbours, channels, dtype):
    terms = [torch.randint(-9, 9, (2, channels, rows)).float().mT for rows in (20, centres)]
    index, upstream = balls(20, centres, neighbours), torch.randint(-4, 5, (2, centres, channels))

    def pooled(call):
        return lambda *terms: call(group_max, call(pair_sums, *terms, index, dtype))

    expected = with_gradients(pooled(lambda op, *given: op.definition(*given)), terms, upstream)
    assert_close(with_gradients(pooled(kernel), terms, upstream), expected, rtol=0, atol=0)
