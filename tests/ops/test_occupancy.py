import pytest
import torch

from rgbdet.ops import count_points_in_boxes, occupancy
from tests.ops.inputs import cloud, random_boxes


@pytest.mark.parametrize(
    ("kind", "size", "count"), [("strided", 1500, 5), ("broken", 90, 5), ("uniform", 0, 3), ("uniform", 9, 0)]
)
def test_kernel_counts_as_the_definition(kernel, kind, size, count):
    points, boxes = cloud(kind, size), random_boxes(2, count)
    boxes[0, :1, 3], boxes[1, :1, 6] = 0, torch.nan
    assert torch.equal(kernel(occupancy, points, boxes, 6, 4), occupancy.definition(points, boxes, 6, 4))


def test_the_cells_together_hold_what_the_box_holds(backend):
    points, boxes = cloud("uniform", 3000), random_boxes(2, 8)
    held = count_points_in_boxes(points, boxes)
    assert held.any()
    assert torch.equal(backend(occupancy, points, boxes, 16, 12).sum((2, 3, 4)).long(), held)


def test_cells_follow_the_box_s_own_axes(backend):
    point, box = torch.tensor([[[0.1, 1.9, 0.4]]]), torch.tensor([[[0, 0, 0, 4, 1, 1, torch.pi / 2]]])
    assert backend(occupancy, point, box, 4, 2)[0, 0].nonzero().tolist() == [[3, 1, 1]]
