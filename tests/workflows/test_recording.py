import json
import shutil
import sys
from zipfile import ZipFile

import numpy as np
import pytest

from rgbdet import Camera, InputError, Recording, Room
from rgbdet.geometry.levelling import degrees_between
from tests.scenes import write_dataset
from tests.walks import (
    FORMATS,
    FURNITURE,
    Walk,
    box_walk,
    camera_pose,
    cast_depth,
    in_room,
    transform,
    true_boxes,
    write_folder,
    write_record3d,
    write_walk,
)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_frames_and_objects(kind, tmp_path):
    walk, world_from_room = box_walk(), FORMATS[kind][1]
    recording = Recording(write_walk(kind, tmp_path / "ma pièce", walk))
    assert degrees_between(recording.world.up, world_from_room[:3, 2]) < 0.5
    assert recording.world.source == (
        "format" if kind.startswith(("Stray", "Record3D", "3D")) else "estimated"
    )
    assert recording.left_out == {}
    room = Room(recording.world)
    for index, frame in enumerate(recording):
        np.testing.assert_allclose(frame.depth, walk.depths[index] / 1000, atol=1e-6)
        np.testing.assert_allclose(frame.color[9, 9], walk.photos[index][0, 0], atol=9)
        np.testing.assert_allclose(frame.camera.matrix, walk.camera.matrix)
        np.testing.assert_allclose(frame.pose, world_from_room @ walk.poses[index], atol=1e-5, rtol=0)
        assert frame.floor == pytest.approx(-walk.poses[index][2, 3], abs=0.03)
        assert (frame.report()["floor"]["source"], frame.notes) == ("recording", ())
        has_time = kind not in ("folder", "7-Scenes", "ScanNet", "3D Scanner App")
        assert frame.timestamp == (pytest.approx(walk.times[index], abs=1e-5) if has_time else None)
        room.add(frame, true_boxes(np.linalg.inv(world_from_room) @ frame.pose, frame.upright_from_camera))
    merged = in_room(room.objects().boxes, world_from_room)
    assert (room.frames, sorted(merged.labels)) == (12, FURNITURE.labels)
    np.testing.assert_allclose(merged.array[np.argsort(merged.labels)], FURNITURE.array, atol=0.005)


@pytest.mark.parametrize("kind", ["ScanNet", "Stray Scanner", "ROS 1", "ROS 2 SQLite", "ROS 2 MCAP"])
def test_every_nth_frame_keeps_its_own_photo(kind, tmp_path):
    recording = Recording(write_walk(kind, tmp_path, box_walk(52)), every=25)
    frames = [*recording, *recording]
    assert (len(recording), [int(frame.name) for frame in frames]) == (3, [0, 25, 50] * 2)
    np.testing.assert_allclose([frame.color[9, 9, 0] for frame in frames], [0, 244, 232] * 2, atol=5)
    assert [source.name for source in recording.sources([1])] == [frames[1].name]


@pytest.mark.parametrize("kind", FORMATS)
def test_the_photos_can_be_ignored(kind, tmp_path):
    frames = list(Recording(write_walk(kind, tmp_path / "walk", box_walk(3)), no_photo=True))
    assert [(frame.color, frame.notes) for frame in frames] == [(None, ())] * 3


def test_unrelated_frames_are_left_to_themselves(tmp_path):
    recording = Recording(write_dataset(tmp_path, 3), every=2)
    assert [(frame.name, frame.report()["up"]["source"]) for frame in recording] == [
        ("000", "camera"),
        ("002", "camera"),
    ]
    assert recording.world is None
    with pytest.raises(InputError, match="needs poses"):
        Room(recording.world)


@pytest.mark.parametrize("kind", ["Stray Scanner", "Record3D"])
def test_readings_of_no_confidence_are_dropped(kind, tmp_path):
    frame = next(iter(Recording(write_walk(kind, tmp_path / "scan", box_walk(3), unsure=np.s_[:10]))))
    assert not frame.depth[:10].any() and frame.depth[10:].all()


def test_a_bad_frame_is_named_and_a_frame_without_a_pose_is_kept(tmp_path):
    folder = write_walk("ScanNet", tmp_path, box_walk())
    (folder / "depth/0.png").write_bytes((folder / "depth/0.png").read_bytes()[:200])
    (folder / "pose/2.txt").write_text("-inf -inf -inf -inf\n" * 4)
    (folder / "pose/3.txt").unlink()
    (folder / "pose/4.txt").write_text("1 2 3")
    recording = Recording(folder)
    frames = {frame.name: frame for frame in recording}
    assert list(frames) == list(map(str, range(1, 12)))
    assert list(recording.skipped) == ["0"] and "0.png" in recording.skipped["0"]
    for name, reason in {"2": "tracking was lost", "3": "no pose file", "4": "3 numbers"}.items():
        assert frames[name].pose is None and reason in frames[name].notes[0]
        assert frames[name].report()["up"]["source"] == "estimated"
    assert recording.world.up.tolist() == [0, 0, 1]


def test_up_may_be_given_in_the_world_or_estimated_against_the_format(tmp_path):
    leaning = transform((-80, 0, 0))
    path = write_record3d(tmp_path / "scan", box_walk().seen_from(leaning))
    assert Recording(path).world.up.tolist() == [0, 1, 0]
    assert degrees_between(Recording(path, up="auto").world.up, leaning[:3, 2]) < 0.5
    given = Recording(path, up=leaning[:3, 2], camera_height=1.5)
    frame = next(iter(given))
    np.testing.assert_allclose(frame.upright_from_camera[2], box_walk().poses[0][2, :3], atol=1e-6)
    assert (given.world.source, frame.floor, given.world.floor) == ("option", -1.5, pytest.approx(-0.1))


@pytest.mark.parametrize("roll", [90, -90, 180])
def test_a_camera_held_any_way_round_still_finds_up(roll, tmp_path):
    walk = box_walk(roll=roll, sweep=100)
    # Turning shows the vertical, but nothing except --rotate tells which end of it is up.
    recording = Recording(write_folder(tmp_path, walk), rotate=180 if roll == 180 else None)
    assert recording.world.up.tolist() == [0, 0, 1]


def test_the_floor_is_known_where_it_is_out_of_view(tmp_path):
    walk, close = box_walk(), camera_pose(0, (0.2, 2.5, 1.3), pitch=85)
    walk = Walk(
        [*walk.depths, cast_depth(close)],
        [*walk.photos, walk.photos[0]],
        np.r_[walk.poses, [close]],
        walk.camera,
    )
    *_, last = Recording(write_folder(tmp_path, walk))
    assert last.points[:, 2].min() > -0.8 and last.floor == pytest.approx(-1.3, abs=0.02)


def test_a_drifted_pose_does_not_cut_the_floor_away(tmp_path):
    walk = box_walk(60)
    poses = walk.poses.copy()
    poses[1, 2, 3] -= 0.5
    _, drifted, *_ = Recording(write_folder(tmp_path, walk._replace(poses=poses)))
    assert drifted.point_count == drifted.depth.size


@pytest.mark.parametrize(
    "spoil",
    [
        np.linalg.inv,
        lambda poses: poses * (1, -1, -1, 1),
        lambda poses: np.diag([1e3, 1e3, 1e3, 1]) @ poses @ np.diag([1e-3, 1e-3, 1e-3, 1]),
    ],
    ids=["inverted", "OpenGL axes", "millimetres"],
)
def test_wrong_poses_are_not_merged(spoil, tmp_path, monkeypatch):
    monkeypatch.setattr("logging.Logger.warning", lambda _, text, *values: said.append(text % values))
    walk, said = box_walk().seen_from(transform((25, 40, 0))), []
    recording = Recording(write_folder(tmp_path, walk._replace(poses=spoil(walk.poses))))
    assert recording.world is None and "contradict" in said[0]
    assert [frame.report()["up"]["source"] for frame in recording] == ["estimated"] * 12


def test_tum_with_fewer_photos_and_a_gap_in_its_poses(tmp_path):
    folder = write_walk("TUM", tmp_path, box_walk())
    for name, kept in {"rgb.txt": range(1, 13, 3), "groundtruth.txt": (1, 3, 4, 5, 10, 11, 12)}.items():
        lines = (folder / name).read_text().splitlines()
        (folder / name).write_text("\r\n".join(lines[index] for index in kept), encoding="utf-8-sig")
    frames = list(Recording(folder))
    reds = [None if frame.color is None else frame.color[0, 0, 0] for frame in frames]
    assert reds == [20 * index if index % 3 == 0 else None for index in range(12)]
    assert "No photo was taken" in frames[1].notes[0]
    assert [index for index, frame in enumerate(frames) if frame.pose is None] == [5, 6, 7, 8]
    np.testing.assert_allclose(frames[1].pose, FORMATS["TUM"][1] @ box_walk().poses[1], atol=1e-5)

    (folder / "groundtruth.txt").unlink()
    assert Recording(folder).world is None


@pytest.mark.parametrize(("kind", "focal"), [("TUM", 525), ("7-Scenes", 585)])
def test_the_usual_camera_is_assumed_only_for_its_own_size(kind, focal, tmp_path):
    small = write_walk(kind, tmp_path / "small", box_walk(2))
    depths = [np.kron(depth[:48, :64], np.ones((10, 10), np.uint16)) for depth in box_walk(2).depths]
    full = write_walk(kind, tmp_path / "full", box_walk(2)._replace(depths=depths))
    for folder in (small, full):
        next(folder.glob("camera*")).unlink()
    assert next(iter(Recording(full))).camera.fx == focal
    with pytest.raises(InputError, match=r"usual camera.*96 x 72"):
        Recording(small)
    frame = next(iter(Recording(small, camera="80,81,47.5,36")))
    np.testing.assert_allclose(frame.depth, box_walk(2).depths[0] / 1000, atol=1e-6)


def test_scannet_exported_smaller_than_its_intrinsics(tmp_path):
    walk = box_walk(2)
    folder = write_walk("ScanNet", tmp_path, walk._replace(camera=walk.camera.resized(640, 480)))
    np.testing.assert_allclose(next(iter(Recording(folder))).camera.matrix, walk.camera.matrix)


def test_stray_scanner_with_intrinsics_a_frame_and_a_short_video(tmp_path):
    folder = write_walk("Stray Scanner", tmp_path / "scan", box_walk(4))
    shutil.copy(write_walk("Stray Scanner", tmp_path / "short", box_walk(3)) / "rgb.mp4", folder)
    head, *lines = (folder / "odometry.csv").read_text().splitlines()
    lines = [f"{line}, {160 + 2 * index}, 162, 95.5, 72.5, ," for index, line in enumerate(lines)]
    lines[3] = lines[3][:40]
    (folder / "odometry.csv").write_text("\n".join([f"{head}, fx, fy, cx, cy, dx, dy", *lines]))
    frames = list(Recording(folder))
    assert [frame.camera.fx for frame in frames] == [80, 81, 82, 80]
    assert (frames[3].color, frames[3].pose, frames[3].notes[0]) == (
        None,
        None,
        "rgb.mp4 ends before this frame.",
    )


def test_an_old_record3d_folder_and_a_cut_file(tmp_path):
    path = write_walk("Record3D", tmp_path / "scan", box_walk(3))
    with ZipFile(path) as archive:
        archive.extractall(folder := tmp_path / "unzipped")
    metadata = json.loads((folder / "metadata").read_text())
    (folder / "metadata").write_text(json.dumps({key: metadata[key] for key in "whK"} | {"fps": 10}))
    (folder / "rgbd/1.depth").write_bytes(b"bvx2 cut")
    recording = Recording(folder)
    assert [(frame.depth.shape, frame.timestamp) for frame in recording] == [((72, 96), 0), ((72, 96), 0.2)]
    assert recording.world is None and "1.depth" in recording.skipped["1"]
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=r"walk\.r3d: .* is not a whole zip"):
        Recording(path)


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.r3d", "lzfse", "record3d"), ("a.bag", "rosbags", "ros")]
)
def test_a_missing_extra_gives_its_command(name, module, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        Recording(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 0}, "--every 0"),
        ({"depth_topic": "/depth"}, "for ROS bags"),
        ({"color": "photo.jpg"}, "is a recording"),
        ({"camera": Camera(640, 360, 500, 500, 320, 180)}, "cannot be rescaled"),
    ],
)
def test_options_that_cannot_apply(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Recording(write_folder(tmp_path, box_walk(2)), **options)


def test_the_real_seven_scenes_world_is_28_degrees_off(shared):
    recording = Recording(shared / "data/sensors/7scenes")
    assert degrees_between(recording.world.up, np.array([0, -1, 0])) == pytest.approx(28, abs=1.5)
    for frame in recording:
        assert np.quantile(frame.points[:, 2], 0.01) == pytest.approx(frame.floor, abs=0.05)
