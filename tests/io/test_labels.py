import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rgbdet import Boxes, InputError
from rgbdet.io.labels import (
    boxes_from_json,
    boxes_to_json,
    format_labels,
    read_labels,
    read_predictions,
    write_labels,
)

LEVEL = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]
BED = {"label": "bed", "center": [0.1, 2.9, -0.7], "size": [2.1, 1.6, 0.9], "yaw": 1.2}
RECORD = {"frame": "a", "upright_from_camera": LEVEL, "boxes": [BED]}


@given(st.integers(0, 1000), st.lists(st.text(min_size=1).map(str.strip).filter(bool), max_size=5))
def test_boxes_survive_the_file(seed, labels):
    rng, count = np.random.default_rng(seed), len(labels)
    rows = rng.uniform([-5] * 3 + [0.1] * 3 + [-np.pi], [5] * 6 + [np.pi], (count, 7))
    tilt = Rotation.random(random_state=seed).as_matrix()
    boxes = Boxes.from_labels(rows, labels, rng.random(count) ** 30, upright_from_camera=tilt)
    record = json.loads(format_labels(boxes_to_json(boxes, "a")))
    back = boxes_from_json(record, "a.json")
    assert back.labels == labels
    np.testing.assert_allclose(back.array, rows, atol=1e-6)
    np.testing.assert_allclose(back.scores, boxes.scores, rtol=1e-7)
    corners = np.reshape([box["corners"] for box in record["boxes"]], (-1, 8, 3))
    np.testing.assert_allclose(corners @ tilt.T, boxes.upright_corners(), atol=1e-5)


def test_a_record_states_its_version_units_and_frame():
    record = boxes_to_json(boxes_from_json(RECORD, "a"), "a")
    assert record["version"] == 1
    assert record["units"] == {"length": "metres", "angle": "radians"}
    assert record["upright_from_camera"] == LEVEL
    np.testing.assert_allclose(np.mean(record["boxes"][0]["corners"], axis=0), [0.1, 0.7, 2.9], atol=1e-6)


def test_poses_in_the_cameras_and_a_robots_frame():
    robot_from_camera = [[0, 0, 1, 0.5], [-1, 0, 0, 0], [0, -1, 0, 1.2], [0, 0, 0, 1]]
    record = boxes_to_json(boxes_from_json(RECORD, "a"), poses=True, target_from_camera=robot_from_camera)
    box = record["boxes"][0]
    np.testing.assert_allclose(np.array(box["pose"])[:3, 2:], [[0, 0.1], [-1, 0.7], [0, 2.9]])
    np.testing.assert_allclose(np.array(box["target_pose"])[:3, 2:], [[0, 3.4], [0, -0.1], [1, 0.5]])
    np.testing.assert_allclose(np.mean(box["target_corners"], axis=0), [3.4, -0.1, 0.5], atol=1e-6)


def test_only_some_boxes_need_a_2d_box(tmp_path):
    boxes = boxes_from_json({**RECORD, "boxes": [BED, {**BED, "box_2d": [5, 6, 5, 9]}]}, "a")
    write_labels(tmp_path / "a.json", boxes)
    back = read_labels(tmp_path / "a.json")
    np.testing.assert_array_equal(back.boxes_2d, [[np.nan] * 4, [5, 6, 5, 9]])
    assert back.scores.tolist() == [1, 1]


def test_the_upright_frame_is_never_assumed():
    with pytest.raises(InputError, match=r"a\.json: no .upright_from_camera"):
        boxes_from_json({"boxes": [BED]}, "a.json")
    assert (
        boxes_from_json({"boxes": [BED]}, "a", np.eye(3)).upright_from_camera.tolist() == np.eye(3).tolist()
    )
    assert boxes_from_json(RECORD, "a", np.eye(3)).upright_from_camera.tolist() == LEVEL


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": [BED, {**BED, "size": [2, 0, 1]}]}, "box 2 of 2 ('bed') has a size of zero"),
        ({"boxes": [{**BED, "size": [2100, 1600, 900]}]}, "in metres"),
        ({"boxes": [{**BED, "yaw": 90}]}, "looks like degrees"),
        ({"boxes": [{**BED, "yaw": float("nan")}]}, "not a finite number"),
        ({"boxes": [{**BED, "label": " "}]}, "no class name"),
        ({"boxes": [{**BED, "center": [0, 1, 2, 5]}]}, "boxes[0].center"),
        ({"boxes": [{"label": "bed", "centre": [0, 1, 2]}]}, "missing required field `center`"),
        ({"boxes": [{**BED, "box_2d": [300, 200, 50, 40]}]}, "left, top, right, bottom"),
        ({"upright_from_camera": [[1, 0, 0], [0, 0, 1], [0, 1, 0]]}, "not a rotation"),
        ({"units": {"length": "millimetres"}}, "Convert"),
        ({"version": 2}, "upgrade rgbdet"),
        ({"version": 2, "boxes": {}}, "upgrade rgbdet"),
    ],
)
@pytest.mark.parametrize("read", [read_labels, read_predictions])
def test_mistakes_made_by_hand_are_named(tmp_path, read, change, cause):
    path = tmp_path / "a.json"
    path.write_text(json.dumps(RECORD | change))
    with pytest.raises(InputError, match=rf"a\.json.*{re.escape(cause)}"):
        read(path)


@pytest.mark.parametrize("content", [b"", b'{"boxes": [,]}', b"\xe9\xe9\xe9\xe9", b"[1]", b"[" * 100_000])
@pytest.mark.parametrize("read", [read_labels, read_predictions])
def test_broken_files_are_named(tmp_path, read, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.json"):
        read(tmp_path / "a.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    line = json.dumps({**RECORD, "boxes": [{**BED, "label": "étagère"}]}, ensure_ascii=False)
    path = tmp_path / "mes boîtes.json"
    path.write_bytes(f"\r\n{line}\r\n\r\n".encode(encoding))
    assert read_labels(path).labels == read_predictions(path)["a"].labels == ["étagère"]


def test_predictions_are_one_line_for_each_frame(tmp_path):
    path = tmp_path / "lines.jsonl"
    lines = f'{json.dumps(RECORD)}\n{{"frame": "b", "boxes": []}}\n'
    path.write_text(lines)
    assert {name: len(boxes) for name, boxes in read_predictions(path).items()} == {"a": 1, "b": 0}
    for extra, cause in [(json.dumps(RECORD), "twice"), ('{"boxes": []}', 'no "frame"'), ('{"fra', "whole")]:
        path.write_text(lines + extra)
        with pytest.raises(InputError, match=f"line 3.*{cause}"):
            read_predictions(path)


def test_one_name_typed_two_ways_is_one_class():
    entries = [{**BED, "label": label} for label in ("canapé", " canape\N{COMBINING ACUTE ACCENT} ")]
    assert boxes_from_json({**RECORD, "boxes": entries}, "a").classes == ("canapé",)
