import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from rgbdet import Boxes, Camera, Frame, InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.camera import project
from rgbdet.geometry.lens import Lens
from rgbdet.io.clouds import read_cloud
from rgbdet.workflows.export import Exporter

CAMERA = Camera(80, 60, 70, 70, 39.5, 29.5)
UP = np.array([0.05, -0.94, -0.34])
ROWS, COLUMNS = np.mgrid[:60, :80]
DEPTH = 2 + 0.01 * COLUMNS - 0.005 * ROWS
PHOTO = np.dstack([3 * COLUMNS, 4 * ROWS, 0 * ROWS]).astype(np.uint8)
BOX = [0.2, 2, -0.6, 0.5, 0.6, 0.9, 0.03]


def plain():
    return Frame(DEPTH, PHOTO, CAMERA, up=UP)


def sideways_with_a_lens_and_an_odd_unit():
    camera = replace(CAMERA, lens=Lens((0.2, 0, 0, 0, 0)))
    return Frame(
        np.rint(DEPTH * 5000), PHOTO.repeat(2, 0).repeat(2, 1), camera, depth_unit=0.0002, up=UP[[1, 0, 2]]
    )


def two_cameras():
    color_from_depth = np.eye(4)
    color_from_depth[:3] = np.c_[Rotation.from_euler("y", 0.05).as_matrix(), (0.05, 0, 0)]
    camera = replace(CAMERA, color_camera=replace(CAMERA, fx=60, fy=60), color_from_depth=color_from_depth)
    return Frame(DEPTH, PHOTO, camera, up=UP)


def cloud():
    return Frame.from_points(plain().points[:, [1, 2, 0]], point_colors=plain().point_colors, up=(0, 1, 0))


def levelled_cloud_with_a_photo():
    camera = replace(CAMERA, upright_from_camera=plain().upright_from_camera)
    return Frame.from_points(plain().points, color=PHOTO, camera=camera)


def export(out, frame):
    boxes = Boxes.from_labels(BOX, ["chair"], [0.9], upright_from_camera=frame.upright_from_camera)
    exporter = Exporter(out, ["labelcloud"])
    exporter.check(SimpleNamespace(inputs=[]))
    exporter.save(frame, boxes)
    return out / "labelcloud"


def correct_as_labelcloud_does(project_folder, file_format="centroid_abs"):
    labels, settings = project_folder / "labels/frame.json", project_folder / "labels/_classes.json"
    (entry,) = json.loads(labels.read_text())["objects"]
    entry["name"], entry["dimensions"]["height"] = "stool", 0.5
    labels.write_text(json.dumps({"filename": "frame.ply", "objects": [entry]}))
    stated = json.loads(settings.read_text()) | {"format": file_format}
    stated["classes"].append({"name": "stool", "id": 1, "color": "#ffffff"})
    settings.write_text(json.dumps(stated))


@pytest.mark.parametrize(
    "make_frame",
    [plain, sideways_with_a_lens_and_an_odd_unit, two_cameras, cloud, levelled_cloud_with_a_photo],
)
def test_a_corrected_project_is_a_dataset_of_the_same_frames(tmp_path, make_frame):
    frame = make_frame()
    folder = export(tmp_path, frame)
    np.testing.assert_array_equal(read_cloud(folder / "pointclouds/frame.ply")[0], frame.points)
    correct_as_labelcloud_does(folder)

    dataset = open_dataset(folder, "all")
    back, boxes = dataset.frame(0), dataset.boxes(0)
    assert boxes.labels == ["stool"]
    np.testing.assert_allclose(boxes.array, [[*BOX[:5], 0.5, BOX[6]]], atol=1e-6)
    np.testing.assert_allclose(boxes.upright_from_camera, back.upright_from_camera, atol=1e-6)
    np.testing.assert_allclose(back.points, frame.points, atol=1e-3)
    assert np.abs(back.point_colors.astype(int) - frame.point_colors).mean() < 2
    if frame.color is not None:
        pixels = [project(each.projection, frame.points) for each in (frame, back)]
        np.testing.assert_allclose(*pixels, atol=0.01)


def test_detecting_again_leaves_a_corrected_frame_whole(tmp_path):
    folder = export(tmp_path, plain())
    correct_as_labelcloud_does(folder)
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(InputError, match="was edited"):
        export(tmp_path, Frame(DEPTH, PHOTO, CAMERA, up=(0, -1, 0)))
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before

    export(tmp_path, Frame(DEPTH, PHOTO, CAMERA, up=UP, name="later"))
    dataset = open_dataset(folder, "all")
    assert [dataset.boxes(index).labels for index in range(len(dataset))] == [["stool"], ["chair"]]


def test_degrees_are_not_added_to_a_project_in_radians(tmp_path):
    correct_as_labelcloud_does(export(tmp_path, plain()), "centroid_rel")
    with pytest.raises(InputError, match="centroid_rel"):
        export(tmp_path, Frame(DEPTH, PHOTO, CAMERA, up=UP, name="later"))


def test_a_cloud_does_not_inherit_the_camera_of_an_earlier_frame_of_its_name(tmp_path):
    for frame in (plain(), cloud()):
        frame.origin = tmp_path / "input"
        folder = export(tmp_path, frame)
    assert {path.parent.name for path in folder.rglob("frame.*")} == {"pointclouds", "labels"}
