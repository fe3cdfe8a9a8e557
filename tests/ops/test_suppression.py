import pytest
import torch

from rgbdet.ops import aligned_iou, paired_iou, suppress, suppress_overlapping
from tests.ops.inputs import random_boxes


@pytest.mark.parametrize(
    ("frames", "count", "density"), [(3, 30, 0.1), (1, 600, 0.3), (2, 1, 1), (2, 9, 0), (2, 0, 1), (0, 4, 1)]
)
def test_kernel_keeps_as_the_definition(kernel, frames, count, density):
    conflicts = (torch.rand(frames, count, count) < density).mT
    scores = torch.randint(8, (frames, count)).float()
    scores[:, 3:4] = torch.nan
    eligible = (torch.rand(count, frames) < 0.8).T
    before = eligible.clone()
    assert torch.equal(
        kernel(suppress, conflicts, scores, eligible), suppress.definition(conflicts, scores, eligible)
    )
    assert torch.equal(eligible, before)


def test_only_kept_boxes_suppress(backend):
    chain = torch.ones(3).diag(1).bool()[None]
    scores, eligible = torch.tensor([[4.0, 3, 2, 1]]), torch.tensor([[False, True, True, True]])
    assert backend(suppress, chain, scores, eligible).tolist() == [[False, True, False, True]]


def test_reference_survivors(backend, reference):
    hulls, scores, classes = (reference[f"nms.{name}"] for name in ("hulls", "scores", "classes"))
    conflicts = (aligned_iou(hulls[:, None], hulls) > 0.25) & (classes[:, None] == classes)
    kept = backend(suppress, conflicts[None], scores[None], torch.ones(1, len(scores), dtype=torch.bool))
    assert torch.equal(kept[0].nonzero()[:, 0], reference["nms.kept"].sort().values)


@pytest.mark.parametrize(("rows", "count"), [(3, 40), (2, 1), (2, 0), (0, 4)])
def test_overlapping_boxes_are_suppressed_as_by_their_matrix(backend, monkeypatch, rows, count):
    if backend.name == "gpu":
        monkeypatch.setattr("rgbdet.ops.overlap.gpu._BOXES_AT_ONCE", 16)
    boxes, scores = random_boxes(rows, count), torch.randint(8, (count, rows)).float().T
    boxes[:, 2:3, 0] = torch.nan
    eligible = (torch.rand(count, rows) < 0.8).T
    eligible[2:] = False
    conflicts = paired_iou.definition(boxes[:, :, None], boxes[:, None]) > 0.05
    before, expected = eligible.clone(), suppress.definition(conflicts, scores, eligible)
    assert torch.equal(backend(suppress_overlapping, boxes, scores, eligible, 0.05), expected)
    assert torch.equal(eligible, before)
