"""A cloud millions of metres from its origin keeps its shape in every output."""

import json
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from rgbdet import Boxes, Frame
from rgbdet.io.clouds import read_cloud
from rgbdet.io.labels import read_labels
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.mapping import follow
from tests.scenes import render_room

ROOM = render_room(size=(64, 48))
NEAR, FAR = np.array([90.0, 80, 20]), np.array([691_234.567, 5_336_789.012, 520.345])
MILLIMETRE = {"atol": 0.001, "rtol": 0}


def placed(offset):
    frame = Frame.from_points(ROOM.frame().points + offset, up=(0, 0, 1))
    array = ROOM.boxes.array + np.r_[offset, np.zeros(4)]
    return frame, replace(ROOM.boxes, array=array, upright_from_camera=frame.upright_from_camera)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folders = tmp_path_factory.mktemp("near"), tmp_path_factory.mktemp("far")
    for folder, offset in zip(folders, (NEAR, FAR), strict=True):
        Exporter(folder, ["all"]).save(*placed(offset))
    return folders


@pytest.mark.parametrize("name", ["frame.boxes.ply", "frame.points.ply", "labelcloud/pointclouds/frame.ply"])
def test_ply_files(outputs, name):
    near, far = (read_cloud(folder / name)[0] for folder in outputs)
    np.testing.assert_allclose(far - FAR, near - NEAR, **MILLIMETRE)


def test_a_tilted_frames_json_gives_back_its_corners(tmp_path):
    frame, boxes = placed(FAR)
    tilted = Boxes.from_labels(boxes.array, boxes.labels, upright_from_camera=ROOM.boxes.upright_from_camera)
    Exporter(tmp_path, ["json"]).save(frame, tilted)
    np.testing.assert_allclose(
        read_labels(tmp_path / "frame.json").corners(), tilted.corners(), atol=1e-4, rtol=0
    )


def test_the_page(outputs):
    pages = [(folder / "frame.html").read_text() for folder in outputs]
    near, far = (np.frombuffer(b64decode(re.search(r'"points": "(.*?)"', page)[1]), "<f4") for page in pages)
    np.testing.assert_allclose(far, near, **MILLIMETRE)
    near, far = (json.loads(re.search(r'"corners": (\[\[.*?\]\])', page)[1]) for page in pages)
    np.testing.assert_allclose(far, near, **MILLIMETRE)


def test_the_picture(outputs):
    near, far = (np.asarray(Image.open(folder / "frame.png"), int) for folder in outputs)
    # The floor's grid follows the coordinates, and is too faint to count.
    assert np.mean(np.abs(far - near).max(axis=2) > 40) < 0.005
    assert np.mean(far[30:, :640].max(axis=2) > 60) > 0.05


def test_rerun(tmp_path):
    from rerun.chunk import RrdReader

    from rgbdet.viz.rerun_view import RerunView

    frame, boxes = placed(FAR)
    viewer = RerunView("map", None, tmp_path / "a.rrd")
    follow(0, frame, boxes, None, viewer)
    viewer.flush()
    viewer.close()
    batches = {chunk.entity_path: chunk.to_record_batch() for chunk in RrdReader(tmp_path / "a.rrd").stream()}
    points = np.array(batches["/room/frame/points"]["Points3D:positions"].to_pylist()[0])
    centers = np.array(batches["/room/frame/boxes"]["Boxes3D:centers"].to_pylist()[0])
    np.testing.assert_allclose(
        points.min(axis=0) - centers, frame.points.min(axis=0) - boxes.centers, **MILLIMETRE
    )
