"""Every input is done or named, and no result takes another's place."""

import json
import logging
import re
from fnmatch import fnmatch

import numpy as np
import pytest

from rgbdet import Frame, Recording, Room
from rgbdet.io.cameras import encode_camera
from rgbdet.io.labels import read_labels
from rgbdet.io.ply_writer import encode_ply
from rgbdet.workflows.export import Exporter
from tests.scenes import render_room
from tests.walks import box_walk, encode, write_walk

ROOM = render_room(size=(32, 24))
CONTENTS = {
    ".png": encode(ROOM.depth),
    ".jpg": encode(ROOM.color, "JPEG"),
    ".ply": encode_ply(ROOM.frame().points, None),
    ".json": encode_camera(ROOM.camera),
}
PLACES = ["", "", "", "depth/", "clouds/", "mask/", "day 1/", "day 1/depth/", "a/b/"]
NAMES = ["{}.png", "{}_depth.png", "depth_{}.png", "conf_{}.png", "conf_{}.ply", "room_{}.ply", "{}.ply"]
NAMES += ["{}.e57", "{}.bag", "{}.pcd"]


def write(folder, names):
    """Files of other suffixes than `CONTENTS` has cannot be read."""
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(CONTENTS.get(path.suffix, b"unreadable"))


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(logging.Logger, "warning", lambda _, text, *values: said.append(text % values))
    return said


@pytest.mark.parametrize("seed", range(40))
def test_the_frames_done_and_the_files_named_are_the_inputs(seed, tmp_path, warnings):
    rng = np.random.default_rng(seed)
    names = {rng.choice(PLACES) + rng.choice(NAMES).format(number) for number in range(rng.integers(1, 14))}
    write(tmp_path, [*names, *(f"{place}camera.json" for place in PLACES[2:] if rng.random() < 0.6)])
    inputs = {tmp_path / name for name in names}
    frames = list(recording := Recording(tmp_path))
    done = {frame.origin for frame in frames}
    assert len(done) == len({frame.name for frame in frames}) == len(recording) - len(recording.skipped)
    # A frame that fails is named by its file, and a subfolder that cannot be opened by its own path.
    failed = {
        tmp_path / reason.removeprefix(f"{tmp_path}/").partition(": ")[0]
        for reason in recording.skipped.values()
    }
    skipped = {file for file in inputs if failed & {file, *file.parents}}
    assert sorted([*done, *skipped, *recording.left_out]) == sorted(inputs)
    # A warning has each file's path, or for many files their folder or pattern.
    listed = filter(None, (re.match(r"In (.*), left out (.*?): ", line) for line in warnings))
    names = [f"{found[1]}/{name}" for found in listed for name in found[2].split(", ")]
    patterns = [re.sub(r" \(\d+ files\)", "*", name) for name in names]
    assert all(any(fnmatch(str(file), pattern) for pattern in patterns) for file in recording.left_out)


@pytest.mark.parametrize(
    ("files", "frames", "left_out"),
    [
        ("conf_1.ply room_1.ply", "conf_1 room_1", ""),
        ("x.ply y_depth.png camera.json", "y_depth x", ""),
        ("depth/1.png clouds/2.ply 3_depth.png camera.json", "1 2 3_depth", ""),
        (
            "clouds/a.ply k/1.depth.png k/camera.json t/u/depth.png t/u/camera.json",
            "a k__1.depth t__u__depth",
            "",
        ),
        ("overview.png notes/plot.png day/a.ply", "day__a", "notes/plot.png overview.png"),
        (
            "depth/1.png depth_bfx/1.png pointclouds/1.ply camera.json",
            "1",
            "depth_bfx/1.png pointclouds/1.ply",
        ),
        (
            "1.depth.png 1.conf.png 2.color.jpg 3.depth.png traj.txt camera.json",
            "1.depth 3.depth",
            "1.conf.png 2.color.jpg traj.txt",
        ),
    ],
)
def test_what_is_done_and_what_is_named(tmp_path, files, frames, left_out):
    write(tmp_path, files.split())
    recording = Recording(tmp_path)
    assert [frame.name for frame in recording] == frames.split()
    assert sorted(file.relative_to(tmp_path).as_posix() for file in recording.left_out) == left_out.split()


def test_a_folder_of_recordings_is_shared_out_in_order(tmp_path):
    write(tmp_path, ["a.ply"])
    write_walk("TUM", tmp_path / "tum", box_walk(3))
    write_walk("ROS 1", tmp_path, box_walk(3))
    (tmp_path / "tum/up").symlink_to(tmp_path)
    recording = Recording(tmp_path, every=2, color_topic="none")
    frames = list(recording)
    assert [frame.name.partition("__")[0] for frame in frames] == ["a", "tum", "tum", "walk.bag", "walk.bag"]
    np.testing.assert_allclose(
        [frames[2].depth, frames[4].depth], [box_walk(3).depths[2] / 1000] * 2, atol=1e-6
    )
    assert [source.name for source in recording.sources(range(0, 5, 2))] == [
        each.name for each in frames[::2]
    ]
    assert (frames[4].color, recording.left_out) == (None, {})


def test_results_inside_the_input_are_not_inputs(tmp_path):
    write(tmp_path, ["a.ply", "day/b.ply"])
    for frame in Recording(tmp_path):
        Exporter(tmp_path / "out", ["ply"]).save(frame, ROOM.boxes)
    assert [frame.name for frame in Recording(tmp_path)] == ["a", "day__b"]


@pytest.mark.parametrize("is_reused", [True, False])
def test_frames_made_from_arrays_keep_their_own_files(tmp_path, is_reused):
    rooms = [render_room(seed, (32, 24)) for seed in range(3)]
    for _ in range(2):  # Running the program again replaces its results.
        exporter, names = Exporter(tmp_path, ["json"]), []
        for room in rooms:
            names.append(
                (exporter if is_reused else Exporter(tmp_path, ["json"])).save(room.frame(), room.boxes)
            )
        assert names == ["frame", "frame-2", "frame-3"]
    assert len(list(tmp_path.glob("*.json"))) == 3
    for name, room in zip(names, rooms, strict=True):
        np.testing.assert_allclose(read_labels(tmp_path / f"{name}.json").array, room.boxes.array, atol=1e-3)
        assert json.loads((tmp_path / f"{name}.json").read_text())["frame"] == name


def test_a_room_names_a_frame_without_a_pose(warnings):
    room = Room(up=(0, 0, 1))
    room.add(Frame(ROOM.depth, None, ROOM.camera, name="kitchen"), ROOM.boxes)
    assert warnings[0] == "kitchen and others like it are left out of the room, as they have no pose."
    assert "no pose" in room.objects().boxes.notes[0]


def test_every_sensors_frames_are_done(shared):
    folder = shared / "data/sensors"
    frames = list(recording := Recording(folder))
    expected = [f"{file.parent.name}__{file.stem}" for file in folder.glob("*/*.depth.png")]
    expected += [file.stem for file in folder.glob("clouds/*.pcd")]
    assert sorted(frame.name for frame in frames) == sorted(expected)
    assert (recording.skipped, recording.left_out) == ({}, {})
