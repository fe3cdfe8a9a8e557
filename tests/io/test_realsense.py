"""What RealSense's SDK and Viewer write. Today's form is the SDK's own, and older ones are rebuilt."""

import runpy
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zstandard

from rgbdet import Detector, Frame, InputError, Recording
from rgbdet.geometry.lens import Lens
from tests.realsense import import_sdk, record
from tests.walks import CAMERA, Bag, box_walk, encode, transform, true_boxes

WALK = box_walk(3)
OFFSET = transform((1, 2, 3), (0.015, 0.002, 0))
DEPTH, COLOR = "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"
METADATA = (
    "Frame Info: \nType,Depth\nFormat,Z16\nFrame Number,1\nTimestamp (ms),1000.00\nResolution x,96\n"
    "Resolution y,72\nBytes per pixel,2\n\nIntrinsic:,\nFx,80.000000\nFy,81.000000\nPPx,47.500000\n"
    "PPy,36.000000\nDistorsion,Brown Conrady\n"
)


def check_frames(path):
    frames = list(Recording(path))
    np.testing.assert_allclose([frame.depth for frame in frames], np.array(WALK.depths) / 1000, atol=1e-6)
    assert [frame.color[36, 48].tolist() for frame in frames] == [[red, 60, 200] for red in (0, 20, 40)]
    np.testing.assert_allclose(frames[0].camera.color_from_depth, OFFSET, atol=1e-5)
    return frames


@pytest.mark.parametrize("compression", ["none", "PNG", "zstd"])
def test_the_sdks_own_recording(compression, tmp_path):
    options = {"lens": ("inverse_brown_conrady", [0.125, 0, 0, 0, 0]), "photo_format": "bgr8"}
    path = tmp_path / "a.db3"
    record(path, WALK, unit=0.00025, color_from_depth=OFFSET, compress=compression == "PNG", **options)
    if compression == "zstd":  # As version 2.58 compresses.
        with closing(sqlite3.connect(path)) as database, database:
            database.create_function("pack", 1, zstandard.compress)
            database.execute("UPDATE messages SET data = pack(data)")
    camera = check_frames(path)[0].camera
    assert (camera.lens, camera.color_camera.lens) == (
        None,
        Lens((0.125, 0, 0, 0, 0), "modified_brown_conrady"),
    )


def viewer_bag(folder, *, units=(0.00025,) * 3, gap="_", appends_unit=False, lag=0.0, photo_clock=0):
    """A ROS 1 bag at 6 frames a second. Photos are `lag` seconds late, and their clock is ahead."""
    bag = Bag()
    for stream, pose in ((DEPTH, np.eye(4)), (COLOR, OFFSET)):
        bag.info(f"{stream}/info/camera_info", CAMERA)
        bag.add(f"{stream}/tf/1", 1e-9, bag.transform(pose))
    for index, (depth, photo, unit) in enumerate(zip(WALK.depths, WALK.photos, units, strict=True)):
        time, values = 1 + index / 6, np.rint(depth * (0.001 / unit)).astype(np.uint16)
        if not index or unit != units[index - 1]:
            bag.add(
                f"/device_0/sensor_0/option/Depth{gap}Units/value", time, bag.make("std_msgs/Float32", unit)
            )
        bag.image(f"{DEPTH}/image/data", time, values, "mono16", frame="1")
        bag.image(
            f"{COLOR}/image/data", time + lag + photo_clock, photo, "rgb8", "1", lateness=0.03 - photo_clock
        )
        bag.image("/device_0/sensor_0/Infrared_0/image/data", time, photo * 0, "rgb8", frame="1")
    return bag.save(folder, image_suffix=struct.pack("<f", units[0]) if appends_unit else b"")


@pytest.mark.parametrize(
    "options",
    [
        {"appends_unit": True},
        {"gap": " "},
        {"lag": 0.07},
        {"photo_clock": 1_700_000_000},
        {"units": (0.001, 0.001, 0.0005)},
    ],
    ids=["since 2021", "before 2019", "not synchronised", "two clocks", "a change of unit"],
)
def test_a_ros_1_bag_of_the_viewer(options, tmp_path):
    check_frames(viewer_bag(tmp_path, **options))


def test_two_recordings_in_a_folder_are_both_done(tmp_path):
    for name in "ab":
        record(tmp_path / f"{name}.db3", box_walk(2))
    names = [frame.name for frame in Recording(tmp_path)]
    assert names == ["a.db3__000000", "a.db3__000001", "b.db3__000000", "b.db3__000001"]


@pytest.fixture
def snapshot(tmp_path):
    (tmp_path / "a_Depth_metadata.csv").write_text(METADATA)
    WALK.depths[1].astype("<u2").tofile(tmp_path / "a_Depth.raw")
    for stream in ("Depth", "Color"):
        (tmp_path / f"a_{stream}.png").write_bytes(encode(WALK.photos[1]))
    return tmp_path


@pytest.mark.parametrize("separator", ",;\t")
def test_a_snapshots_depth_is_its_raw_file_and_its_unaligned_photo_is_named(snapshot, separator):
    (snapshot / "a_Depth_metadata.csv").write_text(METADATA.replace(",", separator))
    for path in (snapshot / "a_Depth.raw", snapshot):
        (frame,) = recording = Recording(path)
        np.testing.assert_allclose(frame.depth, WALK.depths[1] / 1000, atol=1e-6)
        assert (frame.camera, frame.color) == (CAMERA, None)
    assert sorted(file.name for file in recording.left_out) == ["a_Color.png", "a_Depth.png"]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "Put RealSense Viewer's a_Depth_metadata.csv beside it"),
        (METADATA.replace("Z16", "Y16"), "Y16 pixels, not Z16"),
        (METADATA.replace("y,72", "y,70"), "13,824 bytes.*96 x 70"),
    ],
)
def test_a_raw_file_that_cannot_be_read_says_why(snapshot, metadata, message):
    file = snapshot / "a_Depth_metadata.csv"
    file.unlink() if metadata is None else file.write_text(metadata)
    with pytest.raises(InputError, match=message):
        Frame.read(snapshot / "a_Depth.raw", camera=CAMERA)


def test_the_live_example_runs_on_the_playback_device(tmp_path, monkeypatch, capsys):
    import_sdk()
    still, frames = WALK._replace(depths=WALK.depths[1:2] * 6, photos=WALK.photos[1:2] * 6), []

    def detect(frame):
        frames.append(frame)
        return true_boxes(WALK.poses[1], frame.upright_from_camera)

    monkeypatch.setattr(Detector, "load", lambda: detect)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/realsense_live.py"))
    example["main"](str(record(tmp_path / "a.db3", still, unit=0.00025)))
    assert frames and capsys.readouterr().out == "bed 3.3 m\n" * len(frames)
    assert (frames[0].camera, frames[0].color[9, 9].tolist()) == (CAMERA, [20, 60, 200])
    # Aligning moves readings between neighbouring pixels, and keeps their values.
    assert np.isin(np.rint(frames[0].depth * 1000), WALK.depths[1]).mean() > 0.95
