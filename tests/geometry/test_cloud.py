import numpy as np
import pytest

from rgbdet import Frame, InputError
from rgbdet.geometry.levelling import LEVEL_CAMERA, degrees_between
from tests.rooms import CAMERA, coded_photo, scan, tilt, view_cloud

OPTICAL = view_cloud()
Y_UP = LEVEL_CAMERA.T
FROM_OPTICAL = {
    "camera": np.eye(3),
    "RealSense export": np.diag([1.0, -1, -1]),
    "z up": tilt(),
    "y up": Y_UP.T @ tilt(),
    "robot body": np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]) @ LEVEL_CAMERA,
}


@pytest.mark.parametrize("axes", FROM_OPTICAL)
@pytest.mark.parametrize("scale", [1, 1000])
def test_one_view_gives_the_same_upright_points_in_any_axes_and_unit(axes, scale):
    points = OPTICAL @ FROM_OPTICAL[axes].T
    frame = Frame.from_points(points * scale)
    np.testing.assert_allclose(frame.points, OPTICAL @ tilt().T, atol=0.04)
    np.testing.assert_allclose(points @ frame.upright_from_camera.T, frame.points, atol=1e-5)
    assert [tile.frame for tile in frame.tiles()] == [frame]
    assert not frame.report()["up"]["doubtful"]


@pytest.mark.parametrize("rotation", [np.eye(3), Y_UP, tilt(15, 5)], ids=["z up", "y up", "first camera"])
@pytest.mark.parametrize("origin", [(0, 0, 0), (1, 1, 1.4), (-8, 3, -6), (0, 0, -9)])
def test_a_scan_is_stood_up_wherever_its_origin_is(rotation, origin):
    frame = Frame.from_points((scan() - origin) @ rotation)
    assert degrees_between(frame.upright_from_camera[2], rotation[2]) < 0.5
    assert frame.floor == pytest.approx(-origin[2], abs=0.06)


def test_a_given_up_wins():
    frame = Frame.from_points(scan() * (1, -1, -1), up=(0, 0, -1))
    np.testing.assert_allclose(frame.points[:, 2], scan()[:, 2], atol=1e-5)


@pytest.mark.parametrize("axes", ["camera", "RealSense export"])
def test_a_cloud_projects_into_its_photo(axes):
    frame = Frame.from_points(OPTICAL @ FROM_OPTICAL[axes].T, color=coded_photo(), camera=CAMERA)
    np.testing.assert_array_equal(frame.point_colors, coded_photo().reshape(-1, 3))


def test_a_levelled_cloud_needs_its_tilt_to_use_a_photo():
    given = {"points": OPTICAL @ tilt().T, "color": coded_photo(), "camera": CAMERA}
    with pytest.raises(InputError, match="upright_from_camera"):
        Frame.from_points(**given)
    frame = Frame.from_points(**given, camera_from_points=tilt().T)
    np.testing.assert_array_equal(frame.point_colors, coded_photo().reshape(-1, 3))


def test_colours_as_bytes_and_as_floats_are_the_same_and_dark_bytes_stay_dark():
    for stored, expected in [
        ((255, 128, 0),) * 2,
        ((1, 0.501961, 0), (255, 128, 0)),
        ((255.0, 128, 0), (255, 128, 0)),
        ((1, 0, 1),) * 2,
    ]:
        frame = Frame.from_points(OPTICAL, point_colors=np.tile(stored, (len(OPTICAL), 1)))
        assert frame.point_colors[0].tolist() == list(expected)


def test_missing_points_are_dropped_with_their_colours():
    points, colors = OPTICAL.copy(), coded_photo().reshape(-1, 3)
    points[0], points[1, 2], points[2] = 0, np.nan, np.inf
    np.testing.assert_array_equal(Frame.from_points(points, point_colors=colors).point_colors, colors[3:])


def test_normalised_coordinates_draw_a_warning():
    points = scan()
    [note, *_] = Frame.from_points((points - points.min(0)) / np.ptp(points, axis=0)).notes
    assert "1 m across" in note
    assert "real metres" in note


def test_centimetres_are_refused_until_they_are_stated():
    with pytest.raises(InputError, match="--depth-unit cm"):
        Frame.from_points(scan() * 100)
    np.testing.assert_allclose(Frame.from_points(scan() * 100, depth_unit="cm").points, scan(), atol=1e-5)
