import json
from dataclasses import replace

import numpy as np
import pytest

from rgbdet import Camera, InputError
from rgbdet.geometry.calibration import fit_camera
from rgbdet.geometry.lens import Lens
from rgbdet.geometry.levelling import LEVEL_CAMERA
from rgbdet.io.cameras import read_camera, write_camera
from tests.rooms import tilt

EXPECTED = Camera(1280, 720, 900, 905, 640.5, 360)
BY_ROWS, BY_COLUMNS = EXPECTED.matrix.ravel().tolist(), EXPECTED.matrix.T.ravel().tolist()
SIZE = {"width": 1280, "height": 720}
REALSENSE = {
    **SIZE,
    "fx": 900,
    "fy": 905,
    "ppx": 640.5,
    "ppy": 360,
    "model": "distortion.inverse_brown_conrady",
    "coeffs": [0] * 5,
}
ROS = f"""image_width: 1280
image_height: 720
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: {BY_ROWS}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [0, 0, 0, 0, 0]
projection_matrix:
  rows: 3
  cols: 4
  data: [890, 0, 640, 0, 0, 890, 360, 0, 0, 0, 1, 0]
"""
MESSAGE = f"""header:
  frame_id: "camera_color_optical_frame"
height: 720
width: 1280
distortion_model: "plumb_bob"
D: []
K: {BY_ROWS}
R: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
binning_x: 0
roi:
  x_offset: 0
  y_offset: 0
  height: 0
  width: 0
---
"""
OPENCV = """%YAML:1.0
---
image_width: 1280
image_height: 720
board_width: 9
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 9.0e+02, 0., 6.405e+02, 0., 905.,
       360., 0., 0., 1. ]
"""
FILES = {
    "own.json": json.dumps({**SIZE, "fx": 900, "fy": 905, "cx": 640.5, "cy": 360, "note": "x"}, indent="\t"),
    "typed.json": '{"Width": "1280", "Height": 720.0, "FX": "900", "FY": 905, "Cx": 640.5, "Cy": 360}',
    "realsense.json": json.dumps({"device": {"color_intrinsics": REALSENSE}}),
    "viewer_metadata.csv": "Frame Info: \nType,Depth\nResolution x,1280\nResolution y,720\n\n"
    "Intrinsic:,\nFx,900\nFy,905\nPPx,640.5\nPPy,360\nDistorsion,Brown Conrady\n",
    "table.json": json.dumps(
        {
            f"rectified.{index}.{key}": str(value / (2 - index))
            for index in (0, 1)
            for key, value in list(REALSENSE.items())[:6]
        }
    ),
    "open3d.json": json.dumps({**SIZE, "intrinsic_matrix": BY_COLUMNS}),
    "parameters.json": json.dumps(
        {"extrinsic": np.eye(4).ravel().tolist(), "intrinsic": {**SIZE, "intrinsic_matrix": BY_COLUMNS}}
    ),
    "metadata": json.dumps(
        {"w": 1280, "h": 720, "dw": 256, "dh": 144, "K": BY_COLUMNS, "poses": [[0] * 7] * 500}
    ),
    "ros.yaml": ROS,
    "echo1.txt": MESSAGE * 2,
    "echo2.YAML": MESSAGE.lower(),
    "opencv.yml": OPENCV,
    "opencv5.yml": OPENCV.replace("%YAML:1.0", "%YAML 1.2").replace("camera_matrix", "M1"),
    "slam.yaml": "%YAML:1.0\n# Camera\nCamera.fx: 900\nCamera.fy: 905\n"
    "Camera.cx: 640.5\nCamera.cy: 360\nCamera.RGB: 1\n",
    "intrinsic_depth.txt": "900 0 640.5 0\n0 905 360 0\n0 0 1 0\n0 0 0 1\n",
    "scene.txt": "fx_depth = 900\nfy_depth = 905\nmx_depth = 640.5\nmy_depth = 360\n",
    "matrix.csv": "900,0,640.5\n0,905,360\n0,0,1\n",
    "printed.txt": "# K\n[[900.    0.  640.5]\n [  0.  905.  360. ]\n [  0.    0.    1. ]]",
    "matrix.json": json.dumps(EXPECTED.matrix.tolist()),
    "four.txt": "900; 905; 640.5; 360",
    "named.txt": "fx=900\nfy = 905\ncx 640.5\ncy\t360",
    "header.csv": "cx,cy,fx,fy,remark\npx,px,px,px,\n640.5,360,900,905,front\n",
    "frame.pincam": "1280 720 900 905 640.5 360",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return read_camera(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_camera_however_it_is_saved(read, name):
    for text in (FILES[name], "\ufeff\r\n" + FILES[name].replace("\n", " \r\n\r\n")):
        assert fit_camera(read(name, text), (1280, 720)) == EXPECTED


def test_numbers_and_arrays(tmp_path):
    np.save(tmp_path / "K.npy", EXPECTED.matrix)
    for source in ("900,905,640.5,360", " 900, 905, 640.5, 360", tmp_path / "K.npy"):
        assert fit_camera(read_camera(source), (1280, 720)) == EXPECTED


def test_our_own_file_keeps_everything(tmp_path):
    transform = np.r_[np.c_[tilt(3) @ LEVEL_CAMERA.T, (0.03, 0, 0.01)], [(0, 0, 0, 1)]]
    second = Camera(640, 480, 500, 501, 320, 240, lens=Lens((0.1, 0, 0, 0), "fisheye"))
    camera = replace(
        EXPECTED, depth_units_per_metre=4000, upright_from_camera=tilt(), lens=Lens((0.1, 1e-5, 0, 0, 0))
    )
    camera = replace(camera, color_camera=second, color_from_depth=transform)
    write_camera(tmp_path / "camera.json", camera)
    back = read_camera(tmp_path / "camera.json")
    assert back == camera
    np.testing.assert_array_equal(back.upright_from_camera, tilt())
    np.testing.assert_array_equal(back.color_from_depth, transform)
    assert json.loads((tmp_path / "camera.json").read_text())["version"] == 1


@pytest.mark.parametrize(
    "stated",
    [
        {"depth_scale": 0.0002500000118},
        {"depth_scale": 4000},
        {"DepthMapFactor": "4000"},
        {"depth_units_per_metre": 4000},
    ],
)
def test_a_depth_scale_is_read_either_way_up(read, stated):
    assert read("camera.json", {**REALSENSE, **stated}).depth_units_per_metre == 4000


def test_a_depth_unit_may_be_named(read):
    assert read("camera.json", {**REALSENSE, "depth_unit": "cm"}).depth_units_per_metre == 100


def test_opencvs_rotation_between_two_cameras_goes_by_rows(read):
    turn, matrix = tilt(88) @ np.diag([1, -1, -1]), {"rows": 3, "cols": 3, "data": BY_ROWS}
    content = {"depth_k": matrix, "color_k": matrix, "T": {"data": [0.02, 0, 0]}}
    camera = read("stereo.json", content | {"R": {**matrix, "data": turn.ravel().tolist()}})
    np.testing.assert_allclose(camera.color_from_depth[:3], np.c_[turn, [0.02, 0, 0]])


def test_distortion(read):
    assert read("ros.yaml", ROS.replace("[0, 0, 0, 0, 0]", "[0.1, 1e-05, 0, 0, 0]")).lens == Lens(
        (0.1, 1e-5, 0, 0, 0)
    )
    assert read("rs.json", {**REALSENSE, "coeffs": [0.1] * 5}).lens == Lens(
        (0.1,) * 5, "modified_brown_conrady"
    )
    assert read("slam.yaml", FILES["slam.yaml"] + "Camera.k1: 0.2\nCamera.p2: 0.01").lens.coefficients[
        :4
    ] == (0.2, 0, 0, 0.01)


def test_a_ros_region_of_interest_moves_the_principal_point(read):
    cropped = (
        MESSAGE.replace("x_offset: 0", "x_offset: 280")
        .replace("height: 0", "height: 720")
        .replace("width: 0", "width: 720")
    )
    assert read("echo.yaml", cropped) == replace(EXPECTED, width=720, cx=360.5)


def test_two_realsense_cameras(read):
    rotation, depth = tilt(2) @ LEVEL_CAMERA.T, {**REALSENSE, "fx": 640, "fy": 640}
    both = {"depth": depth, "color": REALSENSE}
    stated = {"rotation": rotation.T.ravel().tolist(), "translation": [0.015, 0, 0]}
    expected = np.r_[np.c_[rotation, (0.015, 0, 0)], [(0, 0, 0, 1)]]
    for key, transform in [
        ("extrinsics", expected),
        ("depth_to_color", expected),
        ("colorToDepth", np.linalg.inv(expected)),
    ]:
        camera = fit_camera(read("rig.json", {**both, key: stated}), (1280, 720), (1280, 720))
        assert (camera.fx, camera.color_camera) == (640, EXPECTED)
        np.testing.assert_allclose(camera.color_from_depth, transform)
    assert read("rig.json", {**both, "extrinsics": stated, "aligned": True}) == EXPECTED
    with pytest.raises(InputError, match="no transform"):
        fit_camera(read("rig.json", both), (1280, 720))


def test_azure_kinects_mode_follows_from_the_images(read):
    def camera(location, intrinsics, translation):
        parameters = [*intrinsics, 1, 2, 3, 4, 5, 6, 0, 0, 0.002, 0.001]
        transform = {"Rotation": np.eye(3).ravel().tolist(), "Translation": translation}
        return {
            "Location": f"CALIBRATION_CameraLocation{location}",
            "Intrinsics": {"ModelParameters": parameters},
            "Rt": transform,
        }

    cameras = [
        camera("D0", (0.5, 0.5, 0.49, 0.48), [0, 0, 0]),
        camera("PV0", (0.5, 0.5, 0.47, 0.63), [-0.032, 0, 0]),
    ]
    factory = read("calibration.json", {"CalibrationInformation": {"Cameras": cameras}})
    raw = fit_camera(factory, (320, 288), (2048, 1536))
    assert (raw.fx, raw.fy, raw.cx, raw.cy) == (0.49 * 512, 0.48 * 512, 159.5, 165.5)
    assert raw.lens == Lens((1, 2, 0.001, 0.002, 3, 4, 5, 6))
    assert (raw.color_camera.fy, raw.color_camera.cy, raw.color_from_depth[0, 3]) == (
        0.63 * 1536,
        767.5,
        -0.032,
    )
    aligned = fit_camera(factory, (1920, 1080), (1920, 1080))
    assert (aligned.fy, aligned.cy, aligned.color_camera) == (0.63 * 1440, 539.5, None)


def test_iphone_apps_give_the_photos_intrinsics_and_gravity(read):
    matrix, pose = [1500, 0, 959.5, 0, 1500, 719.5, 0, 0, 1], np.eye(4)
    pose[:3, :3] = LEVEL_CAMERA @ tilt(20, 90) @ np.diag([1, -1, -1])
    scanner = read("frame_00000.json", {"intrinsics": matrix, "cameraPoseARFrame": pose.ravel().tolist()})
    np.testing.assert_allclose(scanner.upright_from_camera, tilt(20, 90), atol=1e-9)
    for camera in (scanner, read("camera_matrix.csv", str(matrix)[1:-1])):
        np.testing.assert_allclose(
            fit_camera(camera, (256, 192)).matrix, Camera(256, 192, 200, 200, 127.5, 95.5).matrix
        )


def test_sun_rgbd_counts_pixels_from_one(read, tmp_path):
    rtilt = tilt() @ LEVEL_CAMERA.T
    (tmp_path / "extrinsics").mkdir()
    np.savetxt(tmp_path / "extrinsics/20140915.txt", np.c_[LEVEL_CAMERA.T @ tilt(), np.zeros(3)])
    for name, numbers in [("000001.txt", [*rtilt.T.ravel(), *BY_COLUMNS]), ("intrinsics.txt", BY_ROWS)]:
        camera = read(name, " ".join(map(str, numbers)))
        assert (camera.cx, camera.cy) == (639.5, 359)
        np.testing.assert_allclose(camera.upright_from_camera, tilt(), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", FILES["own.json"][:40], "cut short"),
        ("a.json", {**REALSENSE, "version": 2}, "upgrade rgbdet"),
        ("a.json", {"fx": 900, "cx": 640, "cy": 360}, "no fy"),
        ("a.json", {**REALSENSE, "fx": "wide"}, "fx is 'wide'"),
        ("a.json", {**REALSENSE, "fx": "900,5"}, "not a comma"),
        ("a.json", {**REALSENSE, "height": 0}, "both width and height"),
        ("a.json", {**REALSENSE, "depth_units_per_metre": 0}, "depth scale"),
        ("a.json", {**REALSENSE, "upright_from_camera": [[1] * 3] * 3}, "rotation"),
        ("a.json", {**REALSENSE, "model": "ftheta", "coeffs": [1] * 5}, "not supported"),
        ("a.json", {"left": REALSENSE, "right": {**REALSENSE, "fx": 800}}, "several values"),
        ("a.json", {"boxes": []}, "no intrinsics"),
        ("a.yaml", MESSAGE.replace(str(BY_ROWS), str([0] * 9)), "not calibrated"),
        ("a.txt", "900,5 900,5 640,0 360,0", "not a comma"),
        ("a.csv", "fx;fy;cx;cy\n900,5;900;640;360", "not a comma"),
        ("a.txt", "", "no intrinsics"),
    ],
)
def test_a_bad_file_is_refused_by_name(read, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(name, content)
