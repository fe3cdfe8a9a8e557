from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rgbdet.ops import ball_query, gather_rows, interpolate_three_nearest, three_nearest
from tests.ops.inputs import CLOUDS, cloud, with_gradients


@pytest.mark.parametrize(
    ("kind", "size", "radius", "count"),
    [
        *((kind, 700, 0.25, 8) for kind in CLOUDS),
        ("uniform", 2100, 0.17, 40),
        ("uniform", 100, 0.0, 4),
        ("uniform", 5, float("inf"), 8),
        ("broken", 100, 0.4, 8),
    ],
)
def test_ball_query_kernel_finds_as_the_definition(kernel, kind, size, radius, count):
    points = cloud(kind, size)
    centres = torch.cat([points[:, -4:], cloud("uniform", 1) + 6.4], dim=1)
    expected = ball_query.definition(points, centres, radius, count)
    assert torch.equal(kernel(ball_query, points, centres, radius, count), expected)


@given(
    st.floats(1e-3, 30),
    st.floats(-1e4, 1e4),
    st.floats(0.01, 40),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_ball_query_misses_nothing_at_any_scale(radius, shift, extent, dtype):
    torch.manual_seed(0)
    points = (cloud("uniform", 400).to(dtype) * extent + shift).requires_grad_()
    # These centres have a point just at the radius along an axis, where a grid is likeliest to lose it.
    centres = points[:, :60] + radius * torch.cat([torch.eye(3), -torch.eye(3)]).repeat(10, 1)
    assert torch.equal(
        ball_query(points, centres, radius, 6), ball_query.definition(points, centres, radius, 6)
    )


@pytest.mark.parametrize(
    ("kind", "size"), [*((kind, 150) for kind in CLOUDS), ("uniform", 3), ("uniform", 2)]
)
def test_three_nearest_kernel_finds_as_the_definition(kernel, kind, size):
    sources, targets = cloud(kind, size), cloud(kind, 11)
    assert torch.equal(kernel(three_nearest, sources, targets), three_nearest.definition(sources, targets))


def test_the_radius_is_squared_in_the_points_precision(backend):
    # The squared distance is float32(0.04), one step below float32(0.2) squared.
    points = torch.tensor([[[9, 9, 9], [0.19999999, 0.00007, 0], [0.2, 0, 0]]])
    assert points[0, 1].square().sum() == torch.tensor(0.04)
    assert backend(ball_query, points, torch.zeros(1, 1, 3), 0.2, 2).tolist() == [[[1, 1]]]


def test_three_nearest_of_broken_points_are_still_indices(backend):
    index = backend(three_nearest, cloud("broken", 30), cloud("broken", 8))
    assert 0 <= index.min() <= index.max() < 30


@pytest.mark.parametrize(("frames", "size", "queries"), [(0, 5, 4), (2, 5, 0), (2, 0, 4)])
def test_empty_inputs(backend, frames, size, queries):
    points, centres = cloud("uniform", size, frames), cloud("uniform", queries, frames)
    assert torch.equal(backend(ball_query, points, centres, 0.5, 6), torch.zeros(frames, queries, 6).long())
    assert backend(three_nearest, points, centres).shape == (frames, queries, min(size, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gathering_has_the_same_gradient_on_every_run(dtype, two_threads):
    rows, index = torch.randn(2, 50, 32).to(dtype), torch.randint(50, (2, 300, 16))
    gather, upstream = partial(gather_rows, index=index), torch.randn(2, 300, 16, 32).to(dtype)
    gathered, gradient = with_gradients(gather, [rows], upstream)
    assert torch.equal(gathered[1, 7, 3], rows[1, index[1, 7, 3]])
    assert torch.equal(gradient, with_gradients(gather, [rows], upstream)[1])
    assert_close(
        gradient, with_gradients(gather, [rows.double()], upstream)[1].to(dtype), rtol=1e-2, atol=1e-4
    )


@pytest.mark.parametrize(
    ("points", "name", "radius"), [("fps", "ball", 0.2), ("fps_ties", "ball_edges", 0.5)]
)
def test_reference_balls(backend, reference, points, name, radius):
    some = slice(4 if backend.interpreted else None)
    centres, expected = reference[f"{name}.centres"][:, some], reference[f"{name}.index"][:, some]
    assert torch.equal(
        backend(ball_query, reference[f"{points}.points"], centres, radius, expected.shape[2]), expected
    )


def test_reference_groups(reference):
    index, centres = reference["ball.index"], reference["ball.centres"]
    offsets = (gather_rows(reference["fps.points"], index) - centres[:, :, None]) / 0.2
    groups = torch.cat([offsets, gather_rows(reference["group.features"], index)], dim=-1)
    assert_close(groups, reference["group.out"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 40])
def test_interpolation_without_a_gradient(count):
    torch.manual_seed(0)
    sources, features = torch.rand(2, count, 3), torch.randn(2, count, 5)
    arguments = sources, features, torch.cat([sources, torch.rand(2, 9, 3)], dim=1)
    assert_close(interpolate_three_nearest(*arguments), interpolate_three_nearest.definition(*arguments))


def test_reference_interpolation(backend, reference):
    some = slice(16 if backend.interpreted else None)
    sources, targets = reference["interp.sources"], reference["interp.targets"][:, some]
    assert torch.equal(backend(three_nearest, sources, targets), reference["interp.index"][:, some])
    out, gradient = with_gradients(
        lambda features: backend(interpolate_three_nearest, sources, features, targets),
        [reference["interp.features"]],
        reference["interp.grad_out"][:, some],
    )
    assert_close(out, reference["interp.out"][:, some], rtol=1e-4, atol=1e-4)
    if not backend.interpreted:
        assert_close(gradient, reference["interp.grad_features"], rtol=1e-4, atol=1e-4)
