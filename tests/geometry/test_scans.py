"""A scan's boxes follow the scan, wherever its origin is and however many storeys it has."""

import numpy as np
import pytest

from rgbdet import Detector, Frame, InputError
from rgbdet.geometry.levelling import LEVEL_CAMERA, rotation_about_z
from rgbdet.geometry.tiling import VIEW_CENTRE
from tests.rooms import FURNITURE, ROOM, scan

BED = ((-1.9, -0.9, 0), (-0.3, 1.1, 0.55))
SCAN = scan((ROOM, BED, *FURNITURE), 0.06)


def random_motion(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-np.pi, np.pi), rng.normal(0, 6, 3)


@pytest.mark.parametrize(
    ("yaw", "shift"),
    [(0, (0, 0, 10)), (0, (0, 20, 0)), (0, (5, 5, 5)), (2, (5e5, 5.3e6, 90)), *map(random_motion, range(6))],
)
def test_moving_or_turning_a_scan_moves_its_boxes_with_it(tiny_model, yaw, shift):
    detector, turn = Detector.load(tiny_model), rotation_about_z(yaw)
    boxes, moved = (detector(Frame.from_points(each)) for each in (SCAN, SCAN @ turn.T + shift))
    assert len(boxes) > 3
    assert moved.labels == boxes.labels
    np.testing.assert_allclose(moved.corners(), boxes.corners() @ turn.T + shift, rtol=0, atol=1e-3)


def test_a_scan_has_the_same_tiles_in_single_and_double_precision():
    singles = (SCAN @ rotation_about_z(0.4).T + (3, 20, 0)).astype(np.float32)
    first, second = (Frame.from_points(each).tiles() for each in (singles, singles.astype(np.float64)))
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one.frame.points, other.frame.points)


def test_a_scan_without_a_ceiling_is_not_a_view_from_above_or_below():
    for height in (-6, -4, 3, 10):
        frame = Frame.from_points(SCAN[SCAN[:, 2] < 1.6] + (0, 0, height))
        np.testing.assert_array_equal(frame.upright_from_camera, np.eye(3))
        assert frame.tiles()[0].frame is not frame


@pytest.mark.parametrize("floors", [(0,), (0, 2.85), (0, 3.2, 7)])
@pytest.mark.parametrize("axes", [np.eye(3), LEVEL_CAMERA], ids=["z up", "y up"])
def test_each_storey_is_tiled_on_its_own_floor(floors, axes):
    axes = axes if axes[2, 2] else axes.T
    tiles = Frame.from_points(np.concatenate([SCAN + np.array([0, 0, z]) for z in floors]) @ axes).tiles()
    found = np.unique([tile.offset[2] + VIEW_CENTRE[2] for tile in tiles])
    np.testing.assert_allclose(found, floors, atol=0.03)


def test_doubles_on_a_map_keep_their_detail_and_singles_are_refused():
    far = SCAN + np.array([5e5, 5.3e6, 90])
    np.testing.assert_allclose(Frame.from_points(far).points, far, rtol=0, atol=1e-6)
    for rounded in (far.astype(np.float32), far.astype(np.float32).astype(np.float64)):
        with pytest.raises(InputError, match="float32"):
            Frame.from_points(rounded)
    assert Frame.from_points((SCAN + 3000).astype(np.float32)).floor == pytest.approx(3000, abs=0.02)


@pytest.mark.parametrize("metres", [0.3048, 0.0254])
def test_feet_and_inches_are_refused_until_they_are_stated(metres):
    with pytest.raises(InputError, match=str(metres)):
        Frame.from_points(SCAN / metres)
    np.testing.assert_allclose(Frame.from_points(SCAN / metres, depth_unit=metres).points, SCAN, atol=1e-4)


def test_a_high_hall_in_metres_is_not_taken_for_feet():
    tables = [((x, y, 0), (x + 2, y + 1, 0.75)) for x in (1, 5, 9) for y in (2, 6, 10)]
    assert Frame.from_points(scan([((0, 0, 0), (13, 14, 8.5)), *tables], 0.12), up=(0, 0, 1)).point_count
