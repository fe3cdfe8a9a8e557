import csv
import json
import sys

import numpy as np
import pytest

from rgbdet import Boxes, Detector
from rgbdet.io.labels import boxes_from_json, read_labels, write_labels
from tests.scenes import write_dataset
from tests.walks import FORMATS, FURNITURE, Bag, box_walk, in_room, true_boxes, write_walk


class Scripted:
    """Finds the walk's furniture, knowing each frame by its photo."""

    is_2d, last = False, 12

    def with_classes(self, names):
        return self

    def stream(self, frames, min_score, overlap):
        for frame in frames:
            if (index := round(frame.color[9, 9, 0] / 20)) > self.last:
                raise KeyboardInterrupt
            yield true_boxes(box_walk().poses[index], frame.upright_from_camera)


@pytest.fixture
def detect(run_command, monkeypatch):
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Scripted())
    return lambda *arguments: run_command("detect", *arguments)


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_lines_have_times_and_poses_and_the_room_is_saved(detect, tmp_path):
    path, world_from_room = write_walk("ROS 2 SQLite", tmp_path, box_walk()), FORMATS["ROS 2 SQLite"][1]
    status, output, messages = detect(
        path, "--json", "--every", 2, "--out", tmp_path, "--format", "json,csv,ply"
    )
    lines = records(output)
    assert (status, "poses in map" in messages) == (0, True)
    np.testing.assert_allclose(
        [line["timestamp"] for line in lines], box_walk().times[::2], rtol=0, atol=1e-5
    )
    np.testing.assert_allclose(
        [line["pose"] for line in lines], world_from_room @ box_walk().poses[::2], atol=1e-5
    )
    saved = sorted(file.name for file in (tmp_path / "room").iterdir())
    assert saved == ["objects.boxes.ply", "objects.csv", "objects.html", "objects.json"]
    merged = in_room(read_labels(tmp_path / "room/objects.json"), world_from_room)
    np.testing.assert_allclose(merged.array[np.argsort(merged.labels)], FURNITURE.array, atol=0.005)
    assert '"label": "#2 bed"' in (tmp_path / "room/objects.html").read_text()

    (tmp_path / "room/objects.json").write_text("corrected")
    status, output, messages = detect(path, "--out", tmp_path)
    assert (status, output, (tmp_path / "room/objects.json").read_text()) == (2, "", "corrected")


def test_the_room_alone_or_after_the_tables(detect, tmp_path):
    path = write_walk("7-Scenes", tmp_path, box_walk())
    (record,) = records(detect(path, "--room", "--json")[1])
    assert [(box["id"], box["label"]) for box in record["boxes"]] == [(1, "chair"), (2, "bed"), (3, "desk")]
    corners = FURNITURE.corners(FORMATS["7-Scenes"][1])[[1, 0, 2]]
    np.testing.assert_allclose([box["corners"] for box in record["boxes"]], corners, atol=0.02)
    assert len(boxes_from_json(record, "the room")) == 3
    frames, room = detect(path)[1].split("The room: ")
    assert frames.count("up from the poses") == 12 and room.startswith("3 objects from 12 frames")


def test_a_bad_frame_fails_the_run_but_not_the_room(detect, tmp_path):
    path = write_walk("ScanNet", tmp_path, box_walk())
    (path / "depth/5.png").write_bytes(b"")
    (path / "pose/6.txt").write_text("-inf " * 16)
    status, output, messages = detect(path, "--room", "--json")
    assert (status, records(output)[0]["frames"], len(records(output)[0]["boxes"])) == (2, 10, 3)
    assert all(
        text in messages for text in ("Skipped 5: ", "6.txt is not finite", "1 of 12 frames were skipped")
    )


def test_a_damaged_bag_is_done_as_far_as_it_goes(detect, tmp_path):
    path = Bag().walk(box_walk()).save(tmp_path)
    before, _, after = path.read_bytes().rpartition(b"\x04\x22\x4d\x18")
    path.write_bytes(before + bytes(4) + after)
    status, output, messages = detect(path, "--json", "--every", 6)
    assert (status, len(records(output))) == (2, 2) and "Only its first" in messages.splitlines()[-1]


def test_another_recording_does_not_replace_the_room(detect, tmp_path):
    first, second = (write_walk("TUM", tmp_path / name, box_walk()) for name in "ab")
    options = ["--out", tmp_path / "out", "--format", "json", "--every", 6]
    assert detect(first, *options)[0] == detect(first, *options)[0] == 0
    status, output, messages = detect(second, *options)
    assert (status, output) == (2, "") and "objects.json was made from another input" in messages


def test_lines_and_the_room_so_far_survive_an_interruption(detect, tmp_path, monkeypatch):
    command = (
        write_walk("TUM", tmp_path / "walk", box_walk()),
        "--json",
        "--out",
        tmp_path,
        "--format",
        "json",
    )
    with monkeypatch.context() as patch:
        patch.setattr(Scripted, "last", 7)
        status, output, _ = detect(*command)
    room = json.loads((tmp_path / "room/unfinished.json").read_text())
    assert (status, len(records(output)), room["frames"]) == (130, 8, 8)
    assert room["boxes"] and "not the whole room" in room["notes"][0]
    assert detect(*command)[0] == 0
    assert sorted(path.name for path in (tmp_path / "room").iterdir()) == ["objects.html", "objects.json"]


def test_without_poses_there_is_no_room(detect, tmp_path):
    path = Bag().walk(box_walk(3), poses=False).save(tmp_path)
    status, output, messages = detect(path, "--json")
    assert (status, ["pose" in line for line in records(output)]) == (0, [False] * 3)
    assert "There are no poses" in messages
    for unposed in (path, write_dataset(tmp_path / "frames", 2)):
        status, output, messages = detect(unposed, "--room")
        assert (status, output) == (2, "") and "--room needs the poses" in messages


def test_each_frames_boxes_have_the_rooms_ids(detect, tmp_path):
    path, out = write_walk("TUM", tmp_path / "walk", box_walk()), tmp_path / "out"
    lines = records(detect(path, "--json", "--out", out, "--format", "json,csv")[1])
    ids = {(box.label, box.id) for box in read_labels(out / "room/objects.json")}
    assert len(ids) == 3 and {(box["label"], box["id"]) for line in lines for box in line["boxes"]} == ids
    assert {(box.label, box.id) for file in out.glob("*.json") for box in read_labels(file)} == ids
    rows = [row for file in out.glob("*.csv") for row in csv.DictReader(file.read_text().splitlines())]
    assert {(row["label"], int(row["id"])) for row in rows} == ids


def test_a_fixed_camera_gets_ids_and_a_room(detect, tmp_path):
    walk = box_walk()
    still = walk._replace(depths=walk.depths[5:6] * 3, photos=walk.photos[5:6] * 3, poses=walk.poses[:3])
    status, output, _ = detect(Bag().walk(still, poses=False).save(tmp_path), "--fixed-camera")
    frames, room = output.split("The room: ")
    assert (status, frames.count("   1  bed"), room.startswith("1 object from 3 frames")) == (0, 3, True)


def test_evaluate_scores_the_room_or_a_saved_one(detect, run_command, tmp_path):
    path, out = write_walk("ScanNet", tmp_path / "walk", box_walk()), tmp_path / "out"
    poses = FURNITURE.poses(FORMATS["ScanNet"][1])
    array = np.c_[poses[:, :3, 3], FURNITURE.sizes, np.arctan2(poses[:, 1, 0], poses[:, 0, 0])]
    truth = Boxes.from_labels(array, ["bed", "Chair", "table"], upright_from_camera=np.eye(3))
    write_labels(file := tmp_path / "truth.json", truth)
    status, output, _ = run_command("evaluate", path, "--room", file, "--json", "--out", out)
    summary = json.loads(output)
    assert (status, summary["found"], summary["named"], summary["duplicates"]) == (0, 3, 2, 0)
    assert json.loads((out / "scores.json").read_text()) == summary

    saved = ["evaluate", path, "--predictions", out / "room/objects.json", "--room"]
    assert "3 of 3 objects found, 3 rightly named" in run_command(*saved, file, "--accept", "table=desk")[1]
    write_labels(tipped := tmp_path / "tipped.json", Boxes.from_labels(array, truth.labels))
    for arguments, cause in (
        ([*saved, tipped], "90 degrees from the room's"),
        ([*saved, file, "--accept", "table"], "such as table=desk"),
        ([*saved, tmp_path / "absent.json"], "absent.json"),
        (["evaluate", path, "--every", 2], "Add --room"),
    ):
        status, output, messages = run_command(*arguments)
        assert (status, output) == (2, "") and cause in messages


def test_rerun_gets_the_frames_and_the_objects(detect, tmp_path):
    from rerun.chunk import RrdReader

    path = write_walk("Stray Scanner", tmp_path / "scan", box_walk())
    assert detect(path, "--room", "--rerun", tmp_path / "walk.rrd")[0] == 0
    rows = {}
    for chunk in RrdReader(tmp_path / "walk.rrd").stream():
        batch = chunk.to_record_batch()
        columns = [name for name in batch.schema.names if "time" not in name]
        rows.setdefault(chunk.entity_path, []).extend(batch.select(columns).to_pylist())
    assert all(len(rows[name]) == 12 for name in ("/photo", "/room/frame/points", "/room/objects"))
    last = max(rows["/room/objects"], key=lambda row: row["frame"])
    assert last["Boxes3D:labels"] == ["#1 chair 1.00", "#2 bed 1.00", "#3 desk 1.00"]
    shown = max(rows["/room/frame/boxes"], key=lambda row: row["frame"])
    assert shown["Boxes3D:labels"] == ["#3 desk 1.00"]
    (cloud,) = (np.array(row["Points3D:positions"]) for row in rows["/room/cloud"] if row["frame"] == 11)
    bottoms = np.subtract(last["Boxes3D:centers"], last["Boxes3D:half_sizes"])[:, 2]
    np.testing.assert_allclose(bottoms, cloud[:, 2].min(), atol=0.01)


def test_rerun_is_checked_first(detect, tmp_path, monkeypatch):
    assert "ends in .rrd" in detect(tmp_path, "--rerun", "walk.bag")[2]
    monkeypatch.setitem(sys.modules, "rerun", None)
    assert 'pip install ".[rerun]"' in detect(tmp_path, "--rerun", "view")[2]


def test_a_real_detector_runs_on_a_recording(run_command, tiny_model, tmp_path):
    path = write_walk("Record3D", tmp_path / "scan", box_walk(3))
    status, output, _ = run_command(
        "detect", path, "--model", tiny_model, "--min-score", 0, "--room", "--json"
    )
    (record,) = records(output)
    assert (status, record["frames"], record["up"]["direction"]) == (0, 3, [0, 1, 0]) and record["boxes"]
