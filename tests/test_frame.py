import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from rgbdet import Camera, Frame, InputError
from rgbdet.geometry.camera import project
from rgbdet.geometry.lens import Lens
from rgbdet.geometry.levelling import LEVEL_CAMERA, degrees_between
from rgbdet.io.cameras import write_camera
from rgbdet.io.folders import find_frames
from tests.rooms import CAMERA, coded_photo, render_depth, tilt, view_cloud

DEPTH, PHOTO = render_depth(), coded_photo()


def turn_camera(camera, turns):
    """The camera of `np.rot90(image, turns)`."""
    for _ in range(turns):
        camera = Camera(
            camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.width - 1 - camera.cx
        )
    return camera


def sorted_points(frame):
    return np.sort(frame.points, axis=0)


def test_a_given_gravity_places_a_point():
    frame = Frame(DEPTH, None, CAMERA, up=(0, -0.939693, -0.342020))
    np.testing.assert_allclose(
        frame.upright_from_camera @ (0.5, 0.2, 3), (0.5, 2.750674, -1.213999), atol=1e-4
    )


def test_a_camera_that_looks_down_is_levelled_and_says_so():
    frame = Frame(DEPTH, PHOTO, CAMERA)
    report = json.loads(json.dumps(frame.report()))
    assert degrees_between(frame.upright_from_camera[2], tilt()[2]) < 0.5
    assert frame.floor == pytest.approx(-1.3, abs=0.02)
    assert (report["up"]["source"], report["up"]["doubtful"], frame.notes) == ("estimated", False, ())
    assert report["depth_unit"]["metres"] == 0.001
    assert report["depth_unit"]["median_distance"] == pytest.approx(np.median(DEPTH) / 1000, rel=0.05)


def test_up_comes_from_the_option_then_the_camera_and_auto_estimates():
    camera = replace(CAMERA, upright_from_camera=LEVEL_CAMERA)
    for up, source, pitch in [(None, "camera", 0), ("auto", "estimated", 20), (tilt(5), "option", 5)]:
        frame = Frame(DEPTH, None, camera, up=up)
        assert frame.report()["up"]["source"] == source
        np.testing.assert_allclose(frame.upright_from_camera, tilt(pitch), atol=0.01)
    np.testing.assert_allclose(Frame(DEPTH, None, camera, up="0, -2, 0").upright_from_camera, LEVEL_CAMERA)


@pytest.mark.parametrize("camera", [CAMERA.matrix, torch.tensor(CAMERA.matrix), (140, 142, 81.5, 58)])
def test_tensors_matrices_and_numbers_give_the_same_frame(camera):
    depth = torch.tensor(DEPTH / 1000, dtype=torch.float32, requires_grad=True)[None]
    frame = Frame(depth, torch.tensor(PHOTO).permute(2, 0, 1) / 255, camera)
    expected = Frame(DEPTH, PHOTO, CAMERA)
    for name in ("points", "color", "projection"):
        np.testing.assert_array_equal(getattr(frame, name), getattr(expected, name))


def test_a_drivers_buffers_are_neither_kept_nor_changed():
    depth, photo, cloud = (DEPTH / 1000).astype(np.float32), PHOTO.copy(), view_cloud() * 1000
    depth[0, 0] = np.nan
    frame, from_cloud = Frame(depth, photo, CAMERA), Frame.from_points(cloud)
    assert np.isnan(depth[0, 0])
    np.testing.assert_array_equal(cloud, view_cloud() * 1000)
    depth[:], photo[:], cloud[:] = 0, 0, 0
    assert (frame.point_count, from_cloud.point_count) == (DEPTH.size - 1, DEPTH.size)
    np.testing.assert_array_equal(frame.color, PHOTO)


@pytest.mark.parametrize("count", [500, DEPTH.size, 30_000])
def test_drawn_points_are_the_frames_own_and_repeat_only_when_they_must(count):
    frame = Frame(DEPTH, None, CAMERA)
    drawn = frame.draw_points(count, np.random.default_rng(1))
    assert (drawn.shape, drawn.dtype) == ((count, 3), np.float32)
    distinct = {tuple(point) for point in drawn.tolist()}
    assert len(distinct) == min(count, DEPTH.size)
    assert distinct <= {tuple(point) for point in frame.points.tolist()}
    np.testing.assert_array_equal(
        drawn, pickle.loads(pickle.dumps(frame)).draw_points(count, np.random.default_rng(1))
    )


def test_drawn_colours_go_with_the_same_draw():
    coloured_cloud = Frame.from_points(view_cloud(), point_colors=PHOTO.reshape(-1, 3))
    for frame in (Frame(DEPTH, PHOTO, CAMERA), coloured_cloud):
        points, colors = frame.draw_colored_points(500, np.random.default_rng(1))
        np.testing.assert_array_equal(points, frame.draw_points(500, np.random.default_rng(1)))
        np.testing.assert_allclose(
            CAMERA.project(points @ frame.upright_from_camera), colors[:, :2], atol=0.01
        )
    with pytest.raises(InputError, match="no colours"):
        Frame(DEPTH, None, CAMERA).draw_colored_points(500, np.random.default_rng(1))


def test_the_order_of_a_file_does_not_reach_the_model():
    cloud = view_cloud()
    frame = Frame.from_points(cloud[np.argsort(cloud[:, 0])])
    drawn = frame.draw_points(len(cloud), np.random.default_rng(0))
    assert abs(np.corrcoef(np.arange(len(cloud)), drawn[:, 0])[0, 1]) < 0.05


@pytest.mark.parametrize("scale", [1, 3])
def test_each_point_takes_its_own_pixels_colour_at_any_photo_size(scale):
    frame = Frame(DEPTH, PHOTO.repeat(scale, 0).repeat(scale, 1), CAMERA)
    np.testing.assert_array_equal(frame.point_colors, PHOTO.reshape(-1, 3))
    assert Frame(DEPTH, None, CAMERA).point_colors is None


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("told_by", ["rotate", "up", "pose"])
def test_a_turned_frame_gives_the_upright_frames_points_and_photo(turns, told_by):
    turned_tilt = tilt() @ np.linalg.matrix_power([[0, -1, 0], [1, 0, 0], [0, 0, 1]], turns)
    pose = np.eye(4)
    pose[:3, :3] = turned_tilt
    told = {"rotate": 90 * turns, "up": turned_tilt[2], "pose": pose}[told_by]
    frame = Frame(
        np.rot90(DEPTH, turns), np.rot90(PHOTO, turns), turn_camera(CAMERA, turns), **{told_by: told}
    )
    expected = Frame(DEPTH, PHOTO, CAMERA, up=tilt())
    np.testing.assert_array_equal(frame.color, PHOTO)
    np.testing.assert_allclose(sorted_points(frame), sorted_points(expected), atol=0.02)
    np.testing.assert_array_equal(frame.point_colors, np.rot90(PHOTO, turns).reshape(-1, 3))


@pytest.mark.parametrize("world", [np.eye(3), tilt(48), np.diag([-1.0, 1, -1]) @ LEVEL_CAMERA.T @ tilt()])
def test_a_pose_whose_world_is_not_upright_is_not_taken_for_gravity(world):
    pose = np.eye(4)
    pose[:3, :3] = world
    frame = Frame(render_depth(heading=0), None, CAMERA, pose=pose, timestamp=2.5)
    np.testing.assert_allclose(frame.upright_from_camera, tilt(), atol=0.01)
    np.testing.assert_array_equal(frame.pose, pose)


@pytest.mark.parametrize(
    ("orientation", "turns", "depth_too"), [(6, 1, True), (6, 1, False), (8, 3, True), (3, 2, True)]
)
def test_exif_stands_the_frame_up_whichever_way_its_depth_is_stored(tmp_path, orientation, turns, depth_too):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(PHOTO, turns)).save(tmp_path / "photo.png", exif=exif)
    Image.fromarray(np.rot90(DEPTH, turns * depth_too)).save(tmp_path / "depth.png")
    frame = Frame.read(tmp_path / "depth.png", tmp_path / "photo.png", turn_camera(CAMERA, turns * depth_too))
    np.testing.assert_array_equal(frame.color, PHOTO)
    np.testing.assert_allclose(sorted_points(frame), sorted_points(Frame(DEPTH, None, CAMERA)), atol=0.02)


def test_distortion_is_removed_from_depth_and_photo():
    camera = replace(CAMERA, lens=Lens((0.2, -0.05, 0.004, -0.003)))
    depth = render_depth(camera=camera, blocks=(), heading=0)
    frame, naive = Frame(depth, PHOTO, camera, up=tilt()), Frame(depth, PHOTO, CAMERA, up=tilt())
    np.testing.assert_allclose(frame.points[-160:, 2], -1.3, atol=0.002)
    assert np.abs(naive.points[-160:, 2] + 1.3).max() > 0.03
    np.testing.assert_allclose(frame.point_colors.astype(int), PHOTO.reshape(-1, 3), atol=1)


def test_a_second_camera_is_applied_and_passed_over_for_aligned_depth():
    second, transform = Camera(240, 135, 200.0, 200.0, 120.0, 67.0), np.eye(4)
    transform[:3, 3] = 0.05, 0, 0.01
    rig = replace(CAMERA, color_camera=second, color_from_depth=transform)
    frame = Frame(DEPTH, coded_photo(second), rig)
    optical = frame.points @ frame.upright_from_camera
    expected = second.project(optical + transform[:3, 3])
    np.testing.assert_allclose(project(frame.projection, frame.points), expected, atol=1e-3)
    assert Frame(render_depth(camera=second), coded_photo(second), rig).camera == second


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_empty_depth_has_no_points_and_says_why(value):
    frame = Frame(np.full(DEPTH.shape, value), PHOTO, CAMERA)
    assert (frame.point_count, frame.points.shape, frame.point_colors.shape) == (0, (0, 3), (0, 3))
    assert "no points" in frame.notes[0]
    assert [tile.frame for tile in frame.tiles()] == [frame]
    json.dumps(frame.report(), allow_nan=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"up": (0, 0, 0)}, "not a direction"),
        ({"up": "down"}, "not a direction"),
        ({"up": np.diag([1.0, 1, -1])}, "mirror"),
        ({"rotate": 45}, "quarter turn"),
        ({"camera_height": 130}, "metres above the floor"),
        ({"camera_height": -1.3}, "metres above the floor"),
        ({"depth_unit": "feet"}, "not a unit"),
        ({"depth_unit": 1000}, "not a unit"),
        ({"pose": np.full((4, 4), -np.inf)}, "finite"),
        ({"color": PHOTO[:, :100]}, "not the same view"),
        ({"color": np.zeros((4, 120, 160, 3))}, "one RGB image"),
        ({"camera": (900, 900, 640, 360)}, "about 1280 x 720"),
        ({"camera": Camera(1280, 720, 900, 900, 640, 360)}, "cannot be rescaled"),
        ({"camera": Camera(160, 120, 0.9, 1.2, 0.5, 0.5)}, "in pixels"),
        ({"camera": (140, -140, 80, 60)}, "positive"),
        ({"camera": None}, "array of numbers"),
        ({"depth": "depth.png"}, "array of numbers"),
        ({"depth": PHOTO}, "picture of depth"),
    ],
)
def test_wrong_arguments_are_refused_with_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        Frame(**{"depth": DEPTH, "color": PHOTO, "camera": CAMERA, **options})


def test_intrinsics_for_another_resolution_are_rescaled():
    large = CAMERA.resized(640, 480)
    photo = np.zeros((480, 640, 3), np.uint8)
    for frame in (Frame(DEPTH, None, large), Frame(DEPTH, photo, large.matrix)):
        np.testing.assert_allclose(frame.camera.matrix, CAMERA.matrix)


def test_read_names_the_file_at_fault(tmp_path):
    folder = tmp_path / "pièce à vivre"
    write_camera(folder / "camera.json", Camera(1280, 720, 900, 900, 640, 360))
    Image.fromarray(DEPTH).save(folder / "vue 1.PNG")
    assert Frame.read(folder / "vue 1.PNG", camera="140,142,81.5,58").name == "vue 1"
    for arguments, message in [
        ((None, None), "vue 1.PNG.*--camera"),
        ((None, folder / "camera.json"), "camera.json are for 1280 x 720"),
        ((folder / "vue 1.PNG", CAMERA), "both depth and photo"),
        ((folder / "gone.jpg", CAMERA), "gone.jpg: There is no such file"),
        ((None, str(folder / "gone.json")), "gone.json: There is no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            Frame.read(folder / "vue 1.PNG", *arguments)


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 12), st.integers(1, 12)),
        elements=st.floats(width=32) | st.floats(0.5, 5, width=32),
    )
)
def test_any_depth_gives_finite_points_or_a_refusal(depth):
    height, width = depth.shape
    try:
        frame = Frame(depth, None, Camera(width, height, 10, 10, width / 2, height / 2))
    except InputError as error:
        assert "--depth-unit" in str(error)
    else:
        assert np.isfinite(frame.points).all()
        json.dumps(frame.report(), allow_nan=False)


@given(
    arrays(np.float64, st.tuples(st.integers(0, 150), st.just(3)), elements=st.floats() | st.floats(-5, 5))
)
def test_any_cloud_gives_finite_points_or_a_refusal(points):
    try:
        frame = Frame.from_points(points)
    except InputError as error:
        assert "--depth-unit" in str(error)
    else:
        assert all(np.isfinite(tile.frame.points).all() for tile in frame.tiles())
        json.dumps(frame.report(), allow_nan=False)


def test_real_sensors_are_found_read_and_floored(shared):
    heights = {"7scenes": (1.3, 1.7), "arkit": (1.1, 1.5), "sun3d": (1.2, 1.6), "tum-fr2": (1.4, 1.8)}
    frames = {
        folder.name: [Frame.read(each.depth, each.color, each.camera) for each in find_frames(folder)]
        for folder in (shared / "data/sensors").iterdir()
    }
    assert sum(map(len, frames.values())) == 22
    assert all(frame.color is not None for name in frames if name != "clouds" for frame in frames[name])
    for name, (low, high) in heights.items():
        assert all(low < -frame.floor < high and not frame.notes for frame in frames[name])
    assert frames["graspnet"][0].report()["up"]["doubtful"]


def test_up_agrees_with_official_tilts(shared):
    for folder in (shared / "data/sunrgbd-samples/raw").iterdir():
        [files] = find_frames(folder)
        stated, estimate = (
            Frame.read(files.depth, files.color, files.camera, up=up) for up in (None, "auto")
        )
        assert (stated.report()["up"]["source"], stated.report()["depth_unit"]["source"]) == (
            "camera",
            "format",
        )
        assert degrees_between(stated.upright_from_camera[2], estimate.upright_from_camera[2]) < 4
