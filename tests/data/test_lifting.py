"""From clicks to 3D boxes."""

import numpy as np
import pytest

from rgbdet import Boxes, Frame, box_iou
from rgbdet.data.lifting import Lifter, Missed
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.geometry.camera import project
from rgbdet.io.clicks import make_click
from tests.scenes import render_room


def lift(frame, proposals, points):
    return Lifter(frame, proposals).lift(make_click("thing", points, "the test"))


@pytest.mark.parametrize("seed", range(4))
def test_a_click_or_a_rectangle_takes_its_own_proposal(seed):
    room = render_room(seed)
    frame, true = room.frame(), room.boxes.array
    # A surer box that holds both objects, and a doubtful one on a part of each.
    whole = [0, 3.3, -0.6, 3.5, 2.5, 1.6, 0]
    parts = true * [1, 1, 1, 1, 1, 0.4, 1]
    rows, scores = [whole, *parts, *true], [0.9, 0.1, 0.1, 0.7, 0.7]
    proposals = Boxes.from_labels(rows, ["any"] * 5, scores)
    for box, rectangle in zip(true, with_boxes_2d(room.boxes, frame).boxes_2d, strict=True):
        assert lift(frame, proposals, project(frame.projection, box[:3])) == pytest.approx(box)
        assert lift(frame, proposals, rectangle) == pytest.approx(box)


@pytest.mark.parametrize("seed", range(4))
def test_a_rectangle_with_no_proposal_is_fitted_to_the_depth(seed):
    room = render_room(seed, objects=1)
    rectangle = with_boxes_2d(room.boxes, room.frame()).boxes_2d[0]
    assert box_iou(lift(room.frame(), room.boxes[:0], rectangle), room.boxes.array) > 0.5


def test_a_click_that_hits_nothing_says_why():
    room = render_room()
    with pytest.raises(Missed, match="on nothing that the model sees"):
        lift(room.frame(), room.boxes, [64, 2])
    depth = room.depth * (np.arange(128) > 30)
    holed = Frame(depth, room.color, room.camera)
    for points in ([10, 50], [5, 40, 20, 60]):
        with pytest.raises(Missed, match="no depth"):
            lift(holed, room.boxes, points)
    with pytest.raises(Missed, match="no depth"):
        lift(Frame(0 * depth, room.color, room.camera), room.boxes, [64, 48])
