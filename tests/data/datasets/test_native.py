import json

import numpy as np
import pytest

from rgbdet import InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.io.labels import write_labels
from rgbdet.io.ply_writer import encode_ply
from tests.scenes import render_room, write_dataset


@pytest.fixture
def root(tmp_path):
    write_dataset(tmp_path, [render_room(seed, objects=1) for seed in range(4)])
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").unlink()
    return tmp_path


def edit_json(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_classes_are_those_of_all_the_labels_in_every_split(root):
    (root / "val.txt").write_text("001")
    val = open_dataset(root, "val")
    assert val.classes == open_dataset(root, "train").classes == ("crate", "floor lamp")
    assert val.boxes(0).class_ids.tolist() == [1]


def test_a_list_of_classes_sets_their_order_and_a_label_outside_it_is_named(root):
    (root / "classes.txt").write_bytes("\ufeffe\u0301tagère\r\n\r\n crate \r\n".encode())
    dataset = open_dataset(root, "all")
    assert (dataset.classes, dataset.boxes(0).class_ids.tolist()) == (("étagère", "crate"), [1])
    with pytest.raises(InputError, match=r"labels/001\.json has the label 'floor lamp'.*classes\.txt"):
        dataset.boxes(1)


def test_with_one_list_the_other_split_is_the_rest(root):
    assert not open_dataset(root).split_is_stated
    (root / "train.txt").write_bytes(b"\xef\xbb\xbf002\r\n\r\ndepth\\000.png \r\n./color/002.jpg\r\n")
    assert list(open_dataset(root, "train").names) == ["002", "000"]
    assert list(open_dataset(root, "val").names) == ["001", "003"]
    assert open_dataset(root).split_is_stated


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"000\n1\n", r"train\.txt lists '1'.*such as '000'"),
        (b"000\n001\n002\n003", "no frames for val.*lists 4 for train"),
        ("000".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(root, content, message):
    (root / "train.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_dataset(root, "val")


def test_validating_on_training_frames_is_pointed_out(tmp_path, caplog):
    open_dataset(write_dataset(tmp_path, 2), "val")
    assert "2 of the 2 validation frames are training frames too" in caplog.text


def test_frames_without_labels_are_left_out_and_labels_without_frames_refused(root, caplog):
    (root / "labels/001.json").unlink()
    (root / "labels/._002.json").write_bytes(b"\0")
    assert list(open_dataset(root, "all").names) == ["000", "002", "003"]
    assert "left out: 1, such as 001" in caplog.text
    (root / "depth/002.png").unlink()
    with pytest.raises(InputError, match=r"002\.json has no frame"):
        open_dataset(root, "all")


def test_a_frame_is_levelled_as_its_label_file_states(root):
    room, tilt = render_room(0), upright_from_up(np.array([0.1, -0.9, -0.4]))
    write_labels(root / "labels/000.json", room.boxes.relevelled(tilt))
    edit_json(root / "labels/001.json", lambda record: record.pop("upright_from_camera"))
    dataset = open_dataset(root, "all")
    np.testing.assert_allclose(dataset.frame(0).upright_from_camera, tilt, atol=1e-8)
    np.testing.assert_allclose(dataset.frame(0, up=(0, -1, 0)).upright_from_camera[2], (0, -1, 0))
    np.testing.assert_allclose(dataset.boxes(1).upright_from_camera, room.camera.upright_from_camera)


def test_photos_are_optional_and_frames_may_be_clouds(root):
    points = render_room(1, objects=1).frame().points
    for path in ("color/000.jpg", "color/001.jpg", "depth/001.png"):
        (root / path).unlink()
    (root / "depth/001.ply").write_bytes(encode_ply(points, None))
    edit_json(root / "labels/001.json", lambda record: record.update(upright_from_camera=np.eye(3).tolist()))
    dataset = open_dataset(root, "all")
    assert [dataset.frame(index).color is None for index in range(3)] == [True, True, False]
    np.testing.assert_array_equal(dataset.frame(1).points, points)


def test_one_camera_file_serves_every_frame_and_scores_are_dropped(root):
    (root / "camera/000.json").rename(root / "camera.json")
    for path in (root / "camera").iterdir():
        path.unlink()
    edit_json(root / "labels/003.json", lambda record: record["boxes"][0].update(score=0.4))
    dataset = open_dataset(root, "all")
    np.testing.assert_allclose(dataset.frame(3).points, render_room(3, objects=1).frame().points, atol=1e-5)
    assert dataset.boxes(3).scores.tolist() == [1]


def test_real_frames(shared):
    train, val = (open_dataset(shared / "data/nyu", split) for split in ("train", "val"))
    assert (len(train), len(val)) == (795, 425)
    assert sum(len(val.boxes(index)) for index in range(len(val))) == 1083
    assert val.frame(0).color.shape == (427, 561, 3)


def test_label_files_in_capitals_are_read_and_a_missing_camera_is_named(tmp_path):
    write_dataset(tmp_path, 2)
    (tmp_path / "labels/001.json").rename(tmp_path / "labels/001.JSON")
    (tmp_path / "camera/000.json").unlink()
    dataset = open_dataset(tmp_path, "all")
    assert (list(dataset.names), len(dataset.boxes(1))) == (["000", "001"], 2)
    with pytest.raises(InputError, match=r"000\.png has no camera file"):
        dataset.frame(0)
