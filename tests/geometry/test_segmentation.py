from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbdet import Boxes, Frame
from rgbdet.io.clouds import read_cloud
from rgbdet.workflows.export import Exporter
from tests.walks import CAMERA, camera_pose, cast_depth, true_boxes

POSE, LENS = camera_pose(0, (0, 1.2, 1.5), pitch=35), CAMERA.resized(192, 144)


def solids(*rows):
    return Boxes.from_labels(
        [(*row, 0) for row in rows], ["thing"] * len(rows), upright_from_camera=np.eye(3)
    )


TOP, SEAT, BACK = (
    (0, 2.9, 0.73, 1.2, 0.8, 0.04),
    (-0.3, 2.45, 0.225, 0.45, 0.5, 0.45),
    (-0.3, 2.225, 0.675, 0.45, 0.05, 0.45),
)
BOOK, CUPBOARD = (0.3, 2.8, 0.85, 0.2, 0.2, 0.2), (1, 3.45, 0.5, 0.6, 0.5, 1)
SCENE = solids(TOP, SEAT, BACK, BOOK, CUPBOARD)
# A table, a chair that is pushed under it, a book on it, and a cupboard against the wall.
PARTS = [0], [1, 2], [3], [4]
OBJECTS = solids((0, 2.9, 0.375, 1.2, 0.8, 0.75), (-0.3, 2.45, 0.45, 0.45, 0.5, 0.9), BOOK, CUPBOARD)


@pytest.fixture(scope="module")
def frame():
    return Frame(cast_depth(POSE, SCENE, LENS), None, LENS, up=POSE[2, :3])


@pytest.fixture(scope="module")
def boxes(frame):
    found = true_boxes(POSE, frame.upright_from_camera, OBJECTS, LENS)
    # A little too large, so that they reach into what they touch.
    return replace(found, array=found.array + np.r_[0, 0, 0, 0.03, 0.03, 0.03, 0])


def test_a_mask_has_no_floor_table_wall_or_neighbour(frame, boxes):
    segmentation, whole = frame.segment(boxes), cast_depth(POSE, SCENE, LENS)
    for index, parts in enumerate(PARTS):
        true = cast_depth(POSE, SCENE[~np.isin(np.arange(len(SCENE)), parts)], LENS) != whole
        mask = segmentation.mask(index)
        assert (mask & true).sum() / (mask | true).sum() > 0.9
        assert len(segmentation.points(index)) == mask.sum()


def test_the_table_is_left_out_even_if_it_has_no_box(frame, boxes):
    np.testing.assert_allclose(np.ptp(frame.segment(boxes[2:3]).points(0), axis=0), BOOK[3:], atol=0.02)


def test_a_cloud_has_the_same_points(frame, boxes):
    cloud = Frame.from_points(frame.points, up=(0, 0, 1))
    segmentation = cloud.segment(replace(boxes, upright_from_camera=cloud.upright_from_camera))
    assert segmentation.image is None
    assert np.mean(segmentation.mask(2) == (frame.segment(boxes).owners == 2)) > 0.999


def test_no_boxes_and_boxes_on_nothing(frame, boxes):
    for empty in (boxes[:0], replace(boxes, array=boxes.array + np.eye(7)[0] * 50)):
        assert (frame.segment(empty).image == -1).all()


def test_the_files_number_the_boxes_from_one(frame, boxes, tmp_path):
    Exporter(tmp_path, ["mask", "points"]).save(frame, boxes)
    image = cv2.imread(str(tmp_path / "frame.mask.png"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(image, frame.segment(boxes).image + 1)
    rows, columns = np.nonzero(image)
    expected = LENS.unproject(columns, rows, frame.depth[rows, columns])
    np.testing.assert_allclose(read_cloud(tmp_path / "frame.points.ply")[0], expected, atol=1e-5)
    body = (tmp_path / "frame.points.ply").read_bytes().partition(b"property int box\nend_header\n")[2]
    np.testing.assert_array_equal(np.frombuffer(body, "<i4")[3::4], image[rows, columns])


def test_nothing_is_segmented_unless_asked_for(frame, boxes, tmp_path, monkeypatch):
    monkeypatch.delattr(Frame, "segment")
    Exporter(tmp_path, ["json", "csv", "ply"]).save(frame, boxes)
    assert (tmp_path / "frame.json").exists()
