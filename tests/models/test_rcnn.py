"""Faster R-CNN's box arithmetic."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import batched_nms as torchvision_nms

from rgbdet.models.rcnn.boxes import apply_deltas, batched_nms, encode_deltas

seeds = st.integers(0, 10_000)


def rectangles(*shape):
    """Within a photo of 96 x 64, and often touching its edges."""
    corners = (1.4 * torch.rand(*shape, 2, 2) - 0.2).clamp(0, 1).sort(dim=-2).values
    return (corners * torch.tensor([96, 64])).flatten(-2)


@given(seeds, st.sampled_from([0.3, 0.7]), st.sampled_from([5, 90]))
def test_the_batched_nms_boxes_are_those_of_batched_nms(seed, max_overlap, count):
    torch.manual_seed(seed)
    boxes, scores = rectangles(2, 3, 30), torch.rand(2, 3, 30)
    found = batched_nms(boxes, scores, 0.2, max_overlap, count)
    for these, values, rows, exists in zip(boxes.flatten(1, 2), scores.flatten(1), *found, strict=True):
        index = ((values > 0.2) & (these[:, 2:] > these[:, :2]).all(1)).nonzero()[:, 0]
        expected = index[torchvision_nms(these[index], values[index], index // 30, max_overlap)]
        assert rows[exists].tolist() == expected[:count].tolist()


def test_deltas_move_a_box_to_its_target():
    box, target = torch.tensor([[10.0, 20, 30, 60], [5, 25, 80, 40]])
    assert_close(apply_deltas(box, encode_deltas(box, target), torch.tensor(100.0)), target)
