"""Other vendors' files, in the layouts that their own writers and readers define."""

import json
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbdet import Camera, Frame, InputError, Recording, read_camera
from rgbdet.geometry.calibration import fit_camera
from rgbdet.io.other_formats import UNREAD_FORMATS
from rgbdet.io.recordings.index import pair_in_time
from tests.walks import CAMERA, Bag, box_walk, encode, write_walk

WALK = box_walk(3)
ZED = {"2K": (1400, 1160, 646), "HD": (700, 666, 371), "VGA": (350, 348, 193)}
BOP = {"cam_K": CAMERA.matrix.ravel().tolist()}


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture
def zed(tmp_path):
    sections = [
        f"[{side}_CAM_{mode}]\r\nfx={f + shift}\r\nfy={f}\r\ncx={cx - shift}\r\ncy={cy}\r\nk1=-0.17\r\n\r\n"
        for mode, (f, cx, cy) in ZED.items()
        for side, shift in (("LEFT", 0), ("RIGHT", 9))
    ]
    return read_camera(saved(tmp_path / "SN1.conf", "".join(sections) + "[STEREO]\r\nBaseline=120\r\n"))


@pytest.mark.parametrize(("mode", "size"), [("2K", (2208, 1242)), ("HD", (1280, 720)), ("VGA", (672, 376))])
def test_a_zed_gives_the_left_camera_of_the_images_mode_with_no_lens(zed, mode, size):
    f, cx, cy = ZED[mode]
    assert fit_camera(zed, size, size) == Camera(*size, f, f, cx, cy)


def test_a_resized_zed_image_does_not_show_its_mode(zed):
    with pytest.raises(InputError, match=r"640 x 360.*2208 x 1242, 1280 x 720"):
        fit_camera(zed, (640, 360))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ini", "[left]\nfx=80\nfy=81\ncx=47\ncy=36\n[right]\nfx=90\n"),
        ("a.txt", "fx 80\nfy 81\ncx 47\ncy 36\nfx 90\n"),
        ("a.yaml", "fx: 80\nfy: 81\ncx: 47\ncy: 36\nfx: 90\n"),
        ("a.json", '{"fx": 80, "fy": 81, "cx": 47, "cy": 36, "fx": 90}'),
    ],
)
def test_the_last_of_two_values_never_wins(tmp_path, name, text):
    with pytest.raises(InputError, match="several values of fx"):
        read_camera(saved(tmp_path / name, text))
    assert read_camera(saved(tmp_path / name, text.replace("90", "80"))).fx == 80


def test_the_calibration_that_ros_saves_as_ost_txt(tmp_path):
    text = "# oST\n\n[image]\n\nwidth\n96\n\nheight\n72\n\n[narrow_stereo]\n\ncamera matrix\n80 0 47.5\n"
    text += "0 81 36\n0 0 1\n\ndistortion\n0 0 0 0 0\n\nprojection\n70 0 48 0\n0 70 36 0\n0 0 1 0\n"
    assert read_camera(saved(tmp_path / "ost.txt", text)) == CAMERA


@pytest.mark.parametrize(
    ("content", "per_metre"),
    [
        (BOP | {"depth_scale": 0.1}, 10_000),
        (BOP | {"depth_scale": 1.0}, 1000),
        (BOP | {"depth_scale": 2}, 500),
        ({"fx": 80, "fy": 81, "cx": 47.5, "cy": 36, "depth_scale": 0.1}, 10_000),
    ],
)
def test_bops_depth_scale_is_in_millimetres(tmp_path, content, per_metre):
    assert (
        read_camera(saved(tmp_path / "camera.json", json.dumps(content))).depth_units_per_metre == per_metre
    )


def test_a_bop_scene_has_a_camera_and_a_unit_for_each_image(tmp_path):
    cameras = {}
    for index, factor in enumerate((1, 2, 10)):
        saved(tmp_path / f"depth/{index:06}.png", encode(WALK.depths[index] * factor))
        saved(tmp_path / f"rgb/{index:06}.png", encode(WALK.photos[index]))
        cameras[index] = {"cam_K": [80, 0, 47 + index, 0, 81, 36, 0, 0, 1], "depth_scale": 1 / factor}
    saved(tmp_path / "scene_camera.json", json.dumps(cameras))
    frames = list(Recording(tmp_path))
    assert [(frame.camera.cx, frame.color[0, 0, 0]) for frame in frames] == [(47, 0), (48, 20), (49, 40)]
    np.testing.assert_allclose([frame.depth for frame in frames], np.array(WALK.depths) / 1000, atol=1e-6)


@pytest.mark.parametrize(
    "header", ["", "x, y, z, qx, qy, qz, qw\n", 'Title\n"X";"Y";"Z";"QX";"QY";"QZ";"QW"\n']
)
def test_stray_scanners_first_versions(tmp_path, header):
    folder = write_walk("Stray Scanner", tmp_path, WALK)
    expected = list(Recording(folder))
    rows = [line.split(", ", 2)[2] for line in (folder / "odometry.csv").read_text().splitlines()[1:]]
    saved(folder / "odometry.csv", header + "\n".join(rows))
    for index, depth in enumerate(WALK.depths):
        (folder / f"depth/{index:06}.png").unlink()
        np.save(folder / f"depth/{index:06}.npy", depth)
    for frame, same in zip(Recording(folder), expected, strict=True):
        np.testing.assert_equal((frame.depth, frame.pose), (same.depth, same.pose))


def test_arkitscenes_camera_files_may_be_a_millisecond_off(tmp_path):
    rows = []
    for index, pose in enumerate(np.linalg.inv(WALK.poses)):
        time = 305.377 + index / 10
        saved(tmp_path / f"lowres_depth/42_{time:.3f}.png", encode(WALK.depths[index]))
        saved(tmp_path / f"lowres_wide/42_{time:.3f}.png", encode(WALK.photos[index]))
        name = f"lowres_wide_intrinsics/42_{time + (index - 1) / 1000:.3f}.pincam"
        saved(tmp_path / name, f"96 72 {80 + index} 81 47.5 36")
        rows.append([time, *Rotation.from_matrix(pose[:3, :3]).as_rotvec(), *pose[:3, 3]])
    np.savetxt(tmp_path / "lowres_wide.traj", rows)
    frames = list(recording := Recording(tmp_path))
    assert ([frame.camera.fx for frame in frames], recording.left_out) == ([80, 81, 82], {})
    np.testing.assert_allclose([frame.pose for frame in frames], WALK.poses, atol=1e-6)
    assert recording.world.up.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("photos", "depths", "expected"),
    [
        ([359.898], [360, 360.167], [0, -1]),  # As in Intel's sample at 6 frames a second.
        ([0, 0.1], [0, 0.033, 0.067, 0.1], [0, -1, -1, 1]),
        ([0.5, 1.5], [0, 1], [-1, -1]),
        ([0.15], [0, 0.033, 0.067], [-1, -1, -1]),
        ([], [0], [-1]),
    ],
)
def test_a_photo_is_paired_within_a_frames_time(photos, depths, expected):
    assert pair_in_time(np.array(photos), np.array(depths)).tolist() == expected


@pytest.mark.parametrize("suffix", UNREAD_FORMATS)
def test_a_format_that_is_not_read_is_named_and_not_called_damaged(tmp_path, suffix):
    file = saved(tmp_path / f"scan{suffix}", b"content")
    for path in (file, tmp_path):
        with pytest.raises(InputError, match=rf"scan\{suffix}: It is a.*a format that is not read\. [A-Z]"):
            list(Recording(path))


def test_other_layouts_that_are_not_read_are_not_called_damaged(tmp_path):
    bag = next(Bag("mcap").walk(WALK).save(tmp_path).glob("*.mcap"))
    saved(bag, bag.read_bytes().replace(b"ros2", b"ros1", 1))
    with pytest.raises(InputError, match=r"kind of bag that is not read \(Profile is not ros2\)"):
        Recording(bag)
    header = "ply\nformat ascii 1.0\nelement face 0\nproperty list uchar int corners\nend_header\n"
    with pytest.raises(InputError, match=r"a list \(corners\).*not read"):
        Frame.read(saved(tmp_path / "a.ply", header))
    with pytest.raises(InputError, match=r"\(\.xml\) are not read\. Give --camera"):
        read_camera(saved(tmp_path / "camera.xml", "<opencv_storage/>"))


def test_a_mesh_beside_a_recording_is_named_and_keeps_its_poses(tmp_path):
    folder = write_walk("ScanNet", tmp_path, WALK)
    shutil.copy(folder / "pose/0.txt", mesh := folder / "scene_vh_clean.ply")
    recording = Recording(folder)
    assert (len(recording), list(recording.left_out)) == (3, [mesh]) and recording.world is not None


@pytest.mark.parametrize(
    ("path", "options", "unit", "median", "floor", "has_photo"),
    [
        ("realsense-2021/viewer.bag", {}, 0.001, 2.3, -0.85, True),
        ("realsense-2018/viewer2018.bag", {}, 0.0005, 2.3, -0.85, True),
        ("realsense-db3/viewer.db3", {}, 0.00025, 3.5, -1.4, True),
        ("realsense-snapshot", {}, 0.001, 2.3, -0.85, False),
        (
            "zed/VGA.depth.png",
            {"color": "zed/VGA.color.jpg", "camera": "zed/SN0000.conf"},
            0.001,
            2.3,
            -0.85,
            True,
        ),
        (
            "zed/HD.depth.png",
            {"color": "zed/HD.color.jpg", "camera": "zed/SN0000.conf"},
            0.001,
            2.3,
            -0.85,
            True,
        ),
        ("bop", {}, 0.0001, 2.3, -0.85, True),
        ("record3d-exr", {}, 1, 2.3, -0.85, True),
    ],
)
def test_files_rebuilt_from_vendors_sources(shared, path, options, unit, median, floor, has_photo):
    folder = shared / "cases/files"
    frame = next(iter(Recording(folder / path, **{key: folder / name for key, name in options.items()})))
    stated = frame.report()["depth_unit"]
    assert (stated["metres"], stated["median_distance"]) == (unit, pytest.approx(median, abs=0.05))
    assert (frame.floor, frame.color is not None) == (pytest.approx(floor, abs=0.05), has_photo)
