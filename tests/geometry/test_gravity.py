import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Frame, InputError
from rgbdet.geometry.levelling import degrees_between, upright_from_up
from tests.rooms import CAMERA, render_depth, tilt


def error(frame, rotation):
    return degrees_between(frame.upright_from_camera[2], rotation[2])


@given(st.integers(-10, 50), st.integers(-15, 15), st.integers(-30, 30))
def test_up_is_found_through_noise_and_holes(pitch, roll, heading):
    rng, rotation = np.random.default_rng(0), tilt(pitch, roll)
    depth = render_depth(rotation, heading=heading) / 1000
    depth *= rng.normal(1, 0.003, depth.shape) * (rng.random(depth.shape) > 0.1)
    assert error(Frame(depth, None, CAMERA), rotation) < 1.5


def test_two_walls_are_enough():
    rotation = tilt(4, 6)
    frame = Frame(render_depth(rotation, 1.5, (), heading=40, room=((-1, -1, 0), (2, 1.5, 3))), None, CAMERA)
    assert frame.report()["floor"]["source"] == "lowest points"
    assert error(frame, rotation) < 0.5
    assert not frame.notes


@pytest.mark.parametrize(
    "depth",
    [
        render_depth(tilt(88), blocks=()),
        np.random.default_rng(0).uniform(1, 4, (120, 160)),
    ],
    ids=["straight down", "noise"],
)
def test_a_doubtful_estimate_says_so_and_names_the_cure(depth):
    frame = Frame(depth, None, CAMERA)
    assert frame.report()["up"]["doubtful"]
    assert "--up" in frame.notes[0]


@pytest.mark.parametrize(("pitch", "height"), [(60, 1.3), (72, 1.6), (90, 0.5), (105, 0.45)])
def test_a_steep_view_of_a_floor_and_a_near_one_of_a_table_top_are_levelled(pitch, height):
    rotation, things = tilt(pitch, 4), [((-0.1, 0, 0), (0.05, 0.1, 0.1)), ((0.2, 0.6, 0), (0.6, 0.9, 0.3))]
    rotation = rotation * [[-1], [-1], [1]] if pitch > 90 else rotation
    frame = Frame(render_depth(rotation, height, things), None, CAMERA)
    assert error(frame, rotation) < 1.5
    assert frame.floor == pytest.approx(-height, abs=0.03)
    assert "--up" in frame.notes[0]


@pytest.mark.parametrize("pitch", [-10, 0, 15])
def test_a_wall_that_fills_the_view_stays_a_wall(pitch):
    depth = render_depth(tilt(pitch), blocks=(), room=((-3, -1, 0), (3, 0.9, 3)))
    assert error(Frame(depth, None, CAMERA), tilt(pitch)) < 5


def test_a_real_table_top(shared):
    folder = shared / "data/sensors/graspnet"
    frame = Frame.read(folder / "0.depth.png", camera=folder / "camera.json")
    assert np.mean(np.abs(frame.points[:, 2] - np.median(frame.points[:, 2])) < 0.02) > 0.5


def test_a_camera_looking_straight_down_is_right_when_told():
    frame = Frame(render_depth(tilt(90), blocks=()), None, CAMERA, up=(0, 0, -1))
    np.testing.assert_allclose(frame.points[:, 2], -1.3, atol=1e-3)


@given(st.tuples(*[st.integers(-3, 3)] * 3).filter(any), st.sampled_from([0, 1, 2]))
def test_any_up_gives_a_rotation(up, forward):
    rotation = upright_from_up(np.array(up, float), np.eye(3)[forward])
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(rotation @ up, (0, 0, np.linalg.norm(up)), atol=1e-9)
    assert np.linalg.det(rotation) > 0


def test_gravity_given_for_up_is_refused_but_a_camera_upside_down_is_not():
    with pytest.raises(InputError, match="opposite of gravity"):
        Frame(render_depth(), None, CAMERA, up=-tilt()[2])
    upside_down = tilt(20, 180)
    assert Frame(render_depth(upside_down), None, CAMERA, up=upside_down[2]).notes == ()
