"""The second stage alone, on synthetic rooms."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import ops
from rgbdet.data.sample import Sample, collate
from rgbdet.geometry.batch import GroundTruth
from rgbdet.geometry.box_tensors import align_heading
from rgbdet.models.heads.refiner import Refiner, jitter_boxes, sample_rois
from rgbdet.models.settings.parts import RefinerSettings
from tests.scenes import render_room


def rooms(seeds):
    made = [render_room(seed) for seed in seeds]
    drawn = [Sample.draw(room.frame(), 3000, np.random.default_rng(0), with_photo=False) for room in made]
    boxes = torch.tensor(np.array([room.boxes.array for room in made]), dtype=torch.float32)
    labels = torch.tensor(np.array([room.boxes.class_ids for room in made]))
    return collate(drawn, 1).points, GroundTruth(boxes, labels, boxes[..., :4])


def test_it_learns_to_fit_boxes_in_rooms_that_it_has_not_seen():
    torch.manual_seed(0)
    refiner, (cloud, truth) = Refiner(RefinerSettings(), 2), rooms(range(16))
    optimizer = torch.optim.AdamW(refiner.parameters(), 0.002)
    for _ in range(120):
        start = jitter_boxes(truth.boxes, 0.45)
        start[:4, 0, 1] -= 1.5
        optimizer.zero_grad()
        sum(refiner.losses(refiner(start, truth.labels, cloud), truth).values()).backward()
        optimizer.step()

    cloud, truth = rooms(range(100, 116))
    start = jitter_boxes(truth.boxes, 0.45)
    refined = refiner.eval()(start, truth.labels, cloud)
    assert ops.paired_iou(refined.boxes, truth.boxes).mean() > ops.paired_iou(start, truth.boxes).mean() + 0.1
    astray = refiner(start - torch.tensor([0, 1.5, 0, 0, 0, 0, 0]), truth.labels, cloud)
    assert astray.iou_logits.sigmoid().mean() < 0.2 < 0.4 < refined.iou_logits.sigmoid().mean()


@given(st.floats(-3.1, 3.1))
def test_it_turns_with_the_scene(angle):
    torch.manual_seed(0)
    refiner, cloud = Refiner(RefinerSettings(), 1).double().eval(), torch.rand(1, 500, 4).double()
    box, label = torch.tensor([[[0.5, 0.4, 0.5, 0.6, 0.4, 0.7, 0.3]]]).double(), torch.zeros(1, 1).long()

    def turn(rows):
        x, y = rows[..., 0], rows[..., 1]
        rows = rows.clone()
        rows[..., 0], rows[..., 1] = (
            x * np.cos(angle) - y * np.sin(angle),
            x * np.sin(angle) + y * np.cos(angle),
        )
        rows[..., 6:] += angle
        return rows

    expected, turned = refiner(box, label, cloud), refiner(turn(box), label, turn(cloud))
    assert ops.paired_iou(turn(expected.boxes), turned.boxes) > 0.9999
    torch.testing.assert_close(turned.iou_logits, expected.iou_logits)


@given(st.floats(-7, 7), st.floats(-7, 7))
def test_a_box_facing_as_another_is_the_same_solid(yaw, other):
    box = torch.tensor([1, 2, 3, 0.5, 2, 1, yaw], dtype=torch.float64)
    faced = align_heading(box, torch.tensor([0, 0, 0, 1, 1, 1, other], dtype=torch.float64))
    assert ops.paired_iou(faced, box) > 0.9999 and abs(faced[6] - other) <= np.pi / 4 + 1e-9


def test_training_boxes_never_come_from_padding():
    found, true = torch.ones(2, 30, 7), torch.zeros(2, 4, 7)
    true[0, 0] = torch.tensor([9, 9, 0, 1, 1, 1, 0])
    truth = GroundTruth(true, torch.tensor([[5, -1, -1, -1], [-1] * 4]), true[..., :4])
    boxes, labels = sample_rois(found[:, :24], torch.full((2, 24), 2), truth, RefinerSettings())
    assert labels.tolist() == [[2] * 8 + [5] * 16, [2] * 24]
    assert (boxes[0, 8:, :2] > 7).all() and (boxes[..., 3:6] > 0).all()
