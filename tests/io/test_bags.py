from dataclasses import replace

import numpy as np
import pytest

from rgbdet import InputError, Recording
from rgbdet.io.recordings.ros_messages import color_of
from tests.walks import (
    CAMERA,
    COLOR_TOPIC,
    DEPTH_TOPIC,
    OPTICAL,
    START,
    Bag,
    box_walk,
    encode,
    transform,
)

RAW_TOPIC = "/camera/depth/image_rect_raw"


def one_view():
    """A bag with cameras but no images yet, and a depth image and a photo to put in it."""
    walk = box_walk(2)
    return Bag().walk(walk, depths=False, photos=False), walk.depths[1], walk.photos[1]


def only_frame(bag, folder, **options):
    (frame,) = Recording(bag.save(folder), **options)
    return frame


def add_inverse_depth(bag, depth):
    scale, offset = 10_100.0, -1009.0
    values = np.where(depth, scale / (depth.clip(1) / 1000) + offset, 0).round().astype(np.uint16)
    kind = "32FC1; compressedDepth png"
    bag.compressed(f"{DEPTH_TOPIC}/compressedDepth", START, encode(values), kind, (scale, offset))


@pytest.mark.parametrize(
    "add",
    [
        lambda bag, depth: bag.image(DEPTH_TOPIC, START, depth.astype(">u2"), "mono16", padding=6),
        lambda bag, depth: bag.image(
            DEPTH_TOPIC, START, np.where(depth, depth / 1000, np.nan).astype("f4"), "32FC1"
        ),
        lambda bag, depth: bag.compressed(
            f"{DEPTH_TOPIC}/compressedDepth", START, encode(depth), "16UC1; compressedDepth png", (0, 0)
        ),
        add_inverse_depth,
    ],
)
def test_depth_encodings(add, tmp_path):
    bag, depth, _ = one_view()
    depth = depth * (np.arange(96) > 5).astype(np.uint16)
    add(bag, depth)
    np.testing.assert_allclose(only_frame(bag, tmp_path).depth, depth / 1000, atol=0.002)


@pytest.mark.parametrize("encoding", ["bgr8", "bgra8", "rgba8", "jpeg"])
def test_colour_encodings(encoding, tmp_path):
    bag, depth, photo = one_view()
    bag.image(DEPTH_TOPIC, START, depth, "16UC1")
    if encoding == "jpeg":
        bag.compressed(
            f"{COLOR_TOPIC}/compressed", START, encode(photo, "JPEG"), "rgb8; jpeg compressed bgr8"
        )
    else:
        bag.image(COLOR_TOPIC, START, photo[..., ["rgb".find(c) for c in encoding[:-1]]], encoding, padding=3)
    np.testing.assert_allclose(only_frame(bag, tmp_path).color, photo, atol=3)


def test_aligned_depth_is_chosen_and_raw_depth_is_placed_by_tf(tmp_path):
    bag, depth, photo = one_view()
    bag.image(DEPTH_TOPIC, START, depth, "16UC1")
    bag.image(COLOR_TOPIC, START, photo, "rgb8")
    bag.compressed(f"{COLOR_TOPIC}/compressed", START, encode(photo, "JPEG"), "jpeg")
    bag.image("/camera/ir/image_raw", START, depth, "16UC1")
    bag.image(RAW_TOPIC, START, depth + 100, "16UC1", frame="depth_optical")
    bag.info("/camera/depth/camera_info", CAMERA, (0.1, 0, 0, 0, 0), rectified=replace(CAMERA, fx=70))
    unlinked = only_frame(bag, tmp_path / "unlinked", depth_topic=RAW_TOPIC)
    assert unlinked.color is None and unlinked.pose is None

    bag.link(OPTICAL, "depth_optical", offset := transform(position=(0.015, 0, 0)))
    aligned = only_frame(bag, tmp_path / "aligned")
    raw = only_frame(bag, tmp_path / "raw", depth_topic=RAW_TOPIC.lstrip("/"))
    np.testing.assert_allclose(raw.depth - aligned.depth, 0.1, atol=1e-5)
    assert (aligned.camera.color_camera, raw.camera.color_camera.fx) == (None, 80)
    assert (raw.camera.fx, raw.camera.lens) == (70, None)
    np.testing.assert_allclose(raw.camera.color_from_depth, offset)
    np.testing.assert_allclose(raw.pose, aligned.pose @ offset, atol=1e-9)
    assert only_frame(bag, tmp_path / "blind", color_topic="none").color is None


def test_two_cameras_are_listed(tmp_path):
    bag, depth, photo = one_view()
    for index, side in enumerate(("left", "right")):
        bag.image(f"/{side}/aligned_depth_to_color/image_raw", START, depth, "16UC1", frame=side)
        bag.image(f"/{side}/color/image_raw", START, photo + index, "rgb8", frame=side)
    path = bag.save(tmp_path)
    with pytest.raises(InputError, match=r"walk\.bag: .*--depth-topic: /left/\S+ \(16uc1\), /right/"):
        Recording(path)
    with pytest.raises(InputError, match=r"no images on --depth-topic /depth\. It has them on: /left"):
        Recording(path, depth_topic="/depth")
    with pytest.raises(InputError, match=r"no camera_info beside /right.*--camera"):
        Recording(path, depth_topic="/right/aligned_depth_to_color/image_raw")
    (frame,) = Recording(path, depth_topic="/right/aligned_depth_to_color/image_raw", camera=CAMERA)
    np.testing.assert_array_equal(frame.color, photo + 1)


def test_unequal_rates_pair_by_the_time_of_taking(tmp_path):
    walk = box_walk()
    bag = Bag("mcap").walk(walk, photos=False, poses=False)
    # Photos at 25 Hz arrive late and stop early; poses come at half the depth's rate.
    for index in range(24):
        photo = np.full_like(walk.photos[0], index)
        bag.image(COLOR_TOPIC, START + 0.005 + 0.04 * index, photo, "rgb8", lateness=0.5)
    mount = next(message for _, topic, message in bag.messages if topic == "/tf_static")
    bag.messages = [each for each in bag.messages if each[2] is not mount]
    for time, pose in zip(walk.times[::2].tolist(), walk.poses[::2], strict=True):
        bag.link("slam", OPTICAL, pose, time)
    frames = list(Recording(bag.save(tmp_path)))
    photos = [None if frame.color is None else frame.color[0, 0, 0] for frame in frames]
    assert photos == [0, 2, 5, 7, 10, 12, 15, 17, 20, 22, None, None]
    np.testing.assert_allclose([frame.pose for frame in frames[:11]], walk.poses[:11], atol=1e-5)
    assert frames[11].pose is None and "/tf has none in slam" in frames[11].notes[1]


def test_the_world_frame(tmp_path):
    walk = box_walk(3)
    bag = Bag().walk(walk)
    bag.link("map", "dock", dock := transform((0, 0, 90), (2, 0, 0)))
    bag.link("earth", "map", transform((50, 0, 0)))
    path = bag.save(tmp_path)
    np.testing.assert_allclose([frame.pose for frame in Recording(path)], walk.poses, atol=1e-5)
    poses = [frame.pose for frame in Recording(path, world_frame="/dock")]
    np.testing.assert_allclose(dock @ poses, walk.poses, atol=1e-5)
    with pytest.raises(
        InputError, match=r"--world-frame mpa.*: base_link, camera_\w+, dock, earth, map, odom"
    ):
        Recording(path, world_frame="mpa")


def test_a_drivers_fixed_links_are_not_poses(tmp_path):
    bag = Bag().walk(box_walk(3), poses=False)
    for time in box_walk(3).times.tolist():
        bag.link("footprint", "base_link", np.eye(4), time)
    recording = Recording(bag.save(tmp_path))
    assert (recording.world, [frame.pose for frame in recording]) == (None, [None] * 3)


@pytest.mark.parametrize("storage", ["bag", "sqlite3", "mcap"])
def test_a_truncated_bag_gives_the_cure(storage, tmp_path):
    path = Bag(storage).walk(box_walk()).save(tmp_path)
    file = path if path.is_file() else next(path.glob("walk*"))
    if storage != "bag":
        (path / "metadata.yaml").unlink()
        assert len(Recording(path)) == 12
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match=r"walk.*cut short or damaged.*reindex"):
        Recording(path)


def test_damage_half_way_keeps_the_frames_before_it(tmp_path):
    path = Bag().walk(box_walk()).save(tmp_path)
    content, lz4_magic = path.read_bytes(), b"\x04\x22\x4d\x18"
    before, _, after = content.rpartition(lz4_magic)
    path.write_bytes(before + b"\0\0\0\0" + after)
    recording = Recording(path)
    assert 5 < len(list(recording)) == len(recording) < 12
    assert f"Only its first {len(recording)} frames" in recording.fault


@pytest.mark.parametrize(("stored", "pixel"), [("bgr8", (200, 60, 0)), ("rgb8", (0, 60, 200))])
def test_a_compressed_photo_is_in_the_order_that_its_format_states(stored, pixel):
    bag = Bag()
    bag.compressed("/c", 1, encode(np.full((2, 2, 3), pixel, np.uint8)), f"rgb8; png compressed {stored}")
    assert color_of(bag.messages[0][2])[0, 0].tolist() == [200, 60, 0]
