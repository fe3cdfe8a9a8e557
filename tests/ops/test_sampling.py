import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgbdet.ops import furthest_points, gather_rows
from tests.ops.inputs import CLOUDS, cloud


@pytest.mark.parametrize(
    ("kind", "size", "count"),
    [*((kind, 1100, 10) for kind in CLOUDS), ("uniform", 5, 9), ("uniform", 1, 2), ("uniform", 9, 1)],
)
def test_kernel_picks_as_the_definition(kernel, kind, size, count):
    points = cloud(kind, size)
    assert torch.equal(kernel(furthest_points, points, count), furthest_points.definition(points, count))


@pytest.mark.parametrize(("size", "count"), [(20_000, 2048), (70_000, 300)])
def test_kernel_picks_as_the_definition_at_full_size(kernel, size, count):
    points, count = cloud("uniform", size, frames=1), 3 if kernel.interpreted else count
    assert torch.equal(kernel(furthest_points, points, count), furthest_points.definition(points, count))


@given(st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 3), min_size=1, max_size=300), st.integers(0, 40))
def test_any_finite_cloud_gives_the_definitions_picks(rows, count):
    points = torch.tensor([rows])
    assert torch.equal(furthest_points(points, count), furthest_points.definition(points, count))


def test_sampling_a_sample_gives_its_prefix():
    points = cloud("uniform", 3000)
    sample = gather_rows(points, furthest_points(points, 256))
    assert torch.equal(furthest_points(sample, 100), torch.arange(100).expand(2, -1))


def test_ties_go_to_the_lowest_index_and_a_spent_cloud_repeats_its_first_point(backend):
    points = torch.tensor([[[0.0, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0]]])
    assert backend(furthest_points, points, 5).tolist() == [[0, 1, 2, 0, 0]]


def test_broken_points_still_give_indices(backend):
    picks = backend(furthest_points, cloud("broken", 300), 6)
    assert 0 <= picks.min() <= picks.max() < 300


@pytest.mark.parametrize(("frames", "count"), [(0, 4), (2, 0)])
def test_nothing_to_pick(backend, frames, count):
    assert backend(furthest_points, cloud("uniform", 9, frames), count).shape == (frames, count)


@pytest.mark.parametrize("name", ["fps", "fps_ties"])
def test_reference_picks(backend, reference, name):
    expected = reference[f"{name}.index"][:, : 16 if backend.interpreted and name == "fps" else None]
    assert torch.equal(backend(furthest_points, reference[f"{name}.points"], expected.shape[1]), expected)
