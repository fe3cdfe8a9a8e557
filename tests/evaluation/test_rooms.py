from dataclasses import replace

import numpy as np

from rgbdet import Boxes
from rgbdet.evaluation.rooms import COUNTS, score_room


def row_of(*things):
    """Boxes along x, from a label, a position and a length."""
    rows = [(x, 0, 0, length, 1, 1, 0) for _, x, length in things]
    return Boxes.from_labels(rows, [label for label, *_ in things], upright_from_camera=np.eye(3))


def test_each_listed_box_has_one_outcome():
    truth = row_of(("garbagebin", 0, 1), ("table", 3, 2), ("sofa", 6, 2), ("bed", 9, 1), ("window", 12, 1))
    listed = row_of(
        *[("garbage_bin", 0, 1), ("desk", 3, 2), ("sofa", 6, 2)],
        *[("sofa", 6.5, 0.3), ("pillow", 5.5, 0.3), ("picture", 12, 1)],
    )
    scores = score_room(listed, truth := truth.ignoring(np.arange(5) == 4))
    outcomes = [each["outcome"] for each in scores["objects"]]
    assert outcomes == ["named", "misnamed", "named", "duplicate", "unmatched", "ignored"]
    assert [scores[key] for key in COUNTS] == [4, 3, 2, 6, 1, 1] and scores["mAP@0.25"] == 50
    assert score_room(listed, truth, {"table": ["desk"]})["named"] == 3


def test_as_many_objects_are_matched_as_can_be():
    truth, listed = row_of(("chair", 0, 1), ("chair", 0.6, 1)), row_of(("chair", 0.1, 1), ("chair", -0.5, 1))
    assert score_room(listed, truth)["found"] == 2


def test_a_thin_thing_may_be_off_by_its_thickness():
    door = row_of(("door", 0, 0.02))
    assert score_room(replace(door, array=door.array + np.eye(7)[0] * 0.05), door)["found"] == 1


def test_an_empty_room_finds_nothing():
    assert [score_room(row_of(), row_of(("bed", 0, 1)))[key] for key in COUNTS] == [1, 0, 0, 0, 0, 0]
