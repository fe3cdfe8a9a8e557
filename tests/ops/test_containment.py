import pytest
import torch

from rgbdet.ops import count_points_in_boxes, points_in_boxes
from tests.ops.inputs import cloud, random_boxes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("kind", "size", "count"), [("strided", 1500, 5), ("broken", 90, 5), ("uniform", 0, 3), ("uniform", 9, 0)]
)
def test_kernel_counts_as_the_definition(kernel, kind, size, count, dtype):
    points, boxes = cloud(kind, size).to(dtype), random_boxes(2, count).to(dtype)
    boxes[0, :1, 3], boxes[1, :1, 6] = -1, torch.nan
    expected = count_points_in_boxes.definition(points, boxes)
    assert torch.equal(kernel(count_points_in_boxes, points, boxes), expected)


def test_top_and_bottom_belong_to_a_box_and_its_sides_do_not(backend):
    faces = torch.cat([torch.eye(3), -torch.eye(3)])[:, None]
    cubes = torch.tensor([0.0, 0, 0, 2, 2, 2, 0]).expand(6, 1, 7)
    assert backend(count_points_in_boxes, faces, cubes).flatten().tolist() == [0, 0, 1, 0, 0, 1]


def test_yaw_runs_counter_clockwise():
    points, rod = (
        torch.tensor([[[1.0, 1, 0], [1, -1, 0]]]),
        torch.tensor([[[0, 0, 0, 4, 0.1, 1, torch.pi / 4]]]),
    )
    assert points_in_boxes(points, rod).flatten().tolist() == [True, False]


def test_reference_points(backend, reference):
    points, boxes, expected = (
        reference["fps.points"][:1],
        reference["inside.boxes"][None],
        reference["inside.mask"].T,
    )
    assert torch.equal(points_in_boxes(points, boxes)[0], expected)
    assert torch.equal(backend(count_points_in_boxes, points, boxes)[0], expected.sum(1))
