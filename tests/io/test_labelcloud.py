import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Boxes, InputError
from rgbdet.io.labelcloud import (
    format_labelcloud,
    format_labelcloud_classes,
    labelcloud_classes,
    read_labelcloud,
)


def saved_by_labelcloud(folder, angle, stated, lean=0):
    entry = {
        "name": "crate",
        "centroid": {"x": 1, "y": 2, "z": 3},
        "dimensions": {"length": 0.6, "width": 0.5, "height": 0.4},
        "rotations": {"x": lean, "y": 0, "z": angle},
    }
    (folder / "a.json").write_text(json.dumps({"filename": "a.ply", "objects": [entry]}))
    if stated:
        (folder / "_classes.json").write_text(json.dumps({"format": stated}))
    return folder / "a.json"


@pytest.mark.parametrize(
    ("angle", "stated", "yaw"),
    [(2, "centroid_abs", np.pi / 90), (2, "centroid_rel", 2), (270, None, -np.pi / 2), (0, None, 0)],
)
def test_the_angle_unit_is_stated_or_proven(tmp_path, angle, stated, yaw):
    boxes = read_labelcloud(saved_by_labelcloud(tmp_path, angle, stated))
    np.testing.assert_allclose(boxes.array, [[1, 2, 3, 0.6, 0.5, 0.4, yaw]])
    np.testing.assert_array_equal(boxes.upright_from_camera, np.eye(3))


@pytest.mark.parametrize(("angle", "stated"), [(2, None), (-2, None), (2, "vertices"), (90, "centroid_rel")])
def test_the_angle_unit_is_never_guessed(tmp_path, angle, stated):
    with pytest.raises(InputError, match=r"a\.json.*degrees.*_classes\.json"):
        read_labelcloud(saved_by_labelcloud(tmp_path, angle, stated))


def test_a_leaning_box_is_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("rgbdet.io.labelcloud.log.handlers", [caplog.handler])
    read_labelcloud(saved_by_labelcloud(tmp_path, 30, "centroid_abs", lean=358))
    assert not caplog.text
    read_labelcloud(saved_by_labelcloud(tmp_path, 30, "centroid_abs", lean=330))
    assert "leans by 30 degrees" in caplog.text


def test_vertices(tmp_path):
    bottom = [[1.5, 1], [0.5, 1], [0.5, 3], [1.5, 3]]
    vertices = [[x, y, z] for z in (0, 0.4) for x, y in bottom]
    (tmp_path / "a.json").write_text(json.dumps({"objects": [{"name": "crate", "vertices": vertices}]}))
    np.testing.assert_allclose(
        read_labelcloud(tmp_path / "a.json").array, [[1, 2, 0.2, 2, 1, 0.4, np.pi / 2]]
    )


@given(yaw=st.floats(-3.14, 3.14))
def test_our_files_keep_their_unit_whatever_the_settings_become(tmp_path_factory, yaw):
    path = saved_by_labelcloud(tmp_path_factory.mktemp("labels"), 0, "centroid_rel")
    boxes = Boxes.from_labels([1, 2, 3, 0.6, 0.5, 0.4, yaw], ["étagère"])
    path.write_text(format_labelcloud(boxes, "a.ply"), encoding="ascii")
    back = read_labelcloud(path)
    assert back.labels == ["étagère"]
    np.testing.assert_allclose(back.array, boxes.array, atol=1e-6)


def test_the_class_list(tmp_path):
    assert labelcloud_classes(tmp_path) is None
    text = format_labelcloud_classes({"crate": (255, 0, 16), "floor lamp": (1, 2, 3)})
    (tmp_path / "_classes.json").write_text(text)
    assert labelcloud_classes(tmp_path) == ("crate", "floor lamp")
    assert json.loads(text)["classes"][0] == {"name": "crate", "id": 0, "color": "#ff0010"}


@pytest.mark.parametrize("content", ['{"boxes": []}', '{"objects": [{"name": "crate"}]}'])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=r"a\.json.*from labelCloud"):
        read_labelcloud(tmp_path / "a.json")


def test_a_cloud_that_labelcloud_has_turned_no_longer_fits_its_camera(tmp_path):
    for folder in ("labels", "pointclouds/original_pointclouds"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "pointclouds/original_pointclouds/a.ply").touch()
    path = saved_by_labelcloud(tmp_path / "labels", 30, "centroid_abs")
    assert len(read_labelcloud(path)) == 1
    with pytest.raises(InputError, match="aligned in labelCloud"):
        read_labelcloud(path, np.eye(3))
