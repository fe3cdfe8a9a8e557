"""Geometry that cannot be right is refused with its likely cause, and what only resembles it is not."""

import numpy as np
import pytest

from rgbdet import Frame, InputError
from rgbdet.geometry.levelling import degrees_between, rotation_about_z
from rgbdet.geometry.world import estimate_world
from tests.rooms import CAMERA, render_depth, tilt, view_cloud
from tests.test_frame import turn_camera

DEPTH = render_depth()


@pytest.mark.parametrize("top", [1.0, 255.0])
def test_depth_divided_by_its_maximum_is_refused(top):
    with pytest.raises(InputError, match="divided by its own maximum"):
        Frame(DEPTH / DEPTH.max() * top, None, CAMERA)


def test_metres_cut_off_at_one_are_accepted():
    near = np.minimum(render_depth(tilt(45), 0.5, ()), 1000).astype(np.float32) / 1000
    assert Frame(near, None, CAMERA).depth.max() == 1


def test_a_world_axis_given_for_a_level_cameras_up_is_refused():
    with pytest.raises(InputError, match="looks at the ceiling"):
        Frame(DEPTH, None, CAMERA, up="0,0,1")
    with pytest.raises(InputError, match="looks at the ceiling"):
        Frame.from_points(view_cloud(), up="0,0,1")


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_frame_is_stood_upright_with_a_note_unless_told_otherwise(turns):
    depth, camera = np.rot90(DEPTH, turns), turn_camera(CAMERA, turns)
    frame = Frame(depth, None, camera)
    up = tilt()[2] @ np.linalg.matrix_power([[0, -1, 0], [1, 0, 0], [0, 0, 1]], turns)
    assert degrees_between(frame.upright_from_camera[2], up) < 1
    assert f"--rotate {90 * turns}" in frame.notes[0]
    assert Frame(depth, None, camera, rotate=0).upright_from_camera[2, 1] < -0.5


def surveys(metres):
    for step in range(8):
        x, y, heading, pose = 0.3 * step - 1, 0.1 * step, 10 * step - 30, np.eye(4)
        pose[:3, :3] = rotation_about_z(np.radians(heading)) @ tilt()
        pose[:3, 3] = np.array([x, y, 1.3]) / metres
        room = ((-2 - x, -1 - y, 0), (2 - x, 4 - y, 2.6))
        yield Frame(render_depth(blocks=(), heading=heading, room=room), None, CAMERA, pose=pose).survey()


@pytest.mark.parametrize(
    ("metres", "name"), [(0.01, "centimetres"), (0.001, "millimetres"), (0.3048, "feet")]
)
def test_poses_in_another_unit_are_refused_even_with_up(metres, name):
    assert estimate_world(list(surveys(metres))) is None
    with pytest.raises(InputError, match=f"from {name}"):
        estimate_world(list(surveys(metres)), np.array([0, 0, 1.0]), "option")


def test_poses_in_metres_are_accepted():
    assert estimate_world(list(surveys(1)), np.array([0, 0, 1.0]), "option").floor == pytest.approx(
        0, abs=0.02
    )
