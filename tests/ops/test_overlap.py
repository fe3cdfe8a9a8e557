import json
import math

import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity
from torch.testing import assert_close

from rgbdet.ops import aligned_iou, paired_iou
from tests.ops.inputs import random_boxes, with_gradients

both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@both_precisions
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((200,), (200,)),
        ((), ()),
        ((9, 1), (20,)),
        ((2, 5, 1), (2, 1, 6)),
        ((3, 1, 2, 1), (2, 1, 4)),
        ((0, 1), (4,)),
    ],
)
def test_kernel_overlaps_as_the_definition(kernel, a_shape, b_shape, dtype):
    a, b = random_boxes(*a_shape).to(dtype), random_boxes(*b_shape, 2).to(dtype)[..., 0, :]
    assert_close(kernel(paired_iou, a, b), paired_iou.definition(a, b))


def shapely_iou(a, b):
    def footprint(x, y, _, dx, dy, __, yaw):
        upright = shapely.box(x - dx / 2, y - dy / 2, x + dx / 2, y + dy / 2)
        return affinity.rotate(upright, yaw, origin=(x, y), use_radians=True)

    # On a grid, shapely is robust where edges all but coincide.
    area = footprint(*a).intersection(footprint(*b), grid_size=1e-11).area
    shared = area * max(min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2), 0)
    return shared / (math.prod(a[3:6]) + math.prod(b[3:6]) - shared)


# Round values make edges and corners coincide.
places = st.floats(-0.75, 0.75) | st.sampled_from([-0.5, 0.0, 0.5])
sizes = st.floats(0.05, 3) | st.sampled_from([1.0, 2.0])
yaws = st.floats(-7, 7) | st.sampled_from([0.0, 1e-7, 1e-4, math.pi / 4, math.pi / 2, math.pi])
boxes = st.tuples(places, places, places, sizes, sizes, sizes, yaws)


@given(st.lists(boxes, min_size=2, max_size=6))
def test_overlap_is_shapelys(rows):
    expected = torch.tensor([[shapely_iou(a, b) for b in rows] for a in rows], dtype=torch.float64)
    for dtype, tolerance in ((torch.float64, 1e-8), (torch.float32, 1e-4)):
        both = torch.tensor(rows, dtype=dtype)
        for iou in (paired_iou, paired_iou.definition):
            assert_close(iou(both[:, None], both).double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("sizes", [(0, 1, 1), (1, 1, 0), (0, 0, 0), (-1, -1, 1), (1, 1, -1)])
def test_a_box_without_volume_overlaps_nothing(backend, sizes):
    both = torch.tensor([[0, 0, 0, *sizes, 0.3], [0, 0, 0, 1, 1, 1, 0]])
    assert backend(paired_iou, both[:, None], both).tolist() == [[0, 0], [0, 1]]


def test_a_broken_box_leaves_other_pairs_alone(kernel):
    a, b = random_boxes(16), random_boxes(16)
    a[:7].diagonal().fill_(torch.nan), b[7:14].diagonal().fill_(torch.inf)
    assert_close(kernel(paired_iou, a, b)[14:], paired_iou.definition(a[14:], b[14:]))


def test_gradients_are_the_slopes():
    torch.manual_seed(0)
    a, b = (
        random_boxes(4).double().add(torch.tensor([0, 0, 0, 1, 1, 1, 0])).requires_grad_() for _ in range(2)
    )
    assert torch.autograd.gradcheck(paired_iou, (a, b))


def test_aligned_overlap_is_that_of_unturned_boxes():
    unturned = random_boxes(30) * torch.tensor([1, 1, 1, 1, 1, 1, 0])
    hulls = torch.cat([unturned[:, :3] + side * unturned[:, 3:6] for side in (-0.5, 0.5)], dim=1)
    assert_close(
        aligned_iou(hulls[:, None], hulls), paired_iou(unturned[:, None], unturned), rtol=0, atol=1e-4
    )


@both_precisions
def test_hard_cases_in_both_orders(backend, shared, dtype):
    record = json.loads((shared / "cases/iou-cases.json").read_text())
    a, b, expected = (
        torch.tensor([case[key] for case in record["cases"]], dtype=dtype) for key in ("a", "b", "iou_3d")
    )
    tolerance = record["tolerance"][str(dtype).removeprefix("torch.")]
    for pair in ((a, b), (b, a)):
        assert_close(backend(paired_iou, *pair), expected, rtol=0, atol=tolerance)
        _, *gradients = with_gradients(lambda *pair: backend(paired_iou, *pair), pair, torch.ones(len(a)))
        assert torch.cat(gradients).isfinite().all()


@both_precisions
@pytest.mark.parametrize("name", ["iou", "iou_edge"])
def test_reference_overlaps(backend, reference, name, dtype):
    iou = backend(paired_iou, reference[f"{name}.a"].to(dtype), reference[f"{name}.b"].to(dtype))
    assert_close(iou.double(), reference[f"{name}.exact"], rtol=0, atol=1e-5)
