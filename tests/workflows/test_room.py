import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbdet import Boxes, Frame, Room, box_iou
from rgbdet.geometry.voxel_cloud import VoxelCloud
from tests.walks import CAMERA, FURNITURE, box_walk, camera_pose, cast_depth, true_boxes

AHEAD, BEHIND = camera_pose(0), camera_pose(180)
BED, GHOST = (
    FURNITURE[:1],
    Boxes.from_labels([0, 1.6, 0.4, 0.5, 0.5, 0.8, 0], ["toilet"], upright_from_camera=np.eye(3)),
)
NOTHING = BED[:0]


def show(room, pose, detected, frames=1, scene=FURNITURE):
    frame = Frame(cast_depth(pose, scene), None, CAMERA, pose=pose, world=room.world)
    for _ in range(frames):
        room.add(frame, true_boxes(pose, frame.upright_from_camera, detected))
    return room.objects()


@pytest.fixture
def room():
    return Room((0, 0, 1))


@settings(max_examples=6)
@given(st.integers(0, 1000))
def test_noisy_detections_merge_into_better_boxes_with_stable_ids(seed):
    rng, walk, room = np.random.default_rng(seed), box_walk(40), Room("0,0,1")
    overlaps, ids = [], {}
    for depth, pose in zip(walk.depths, walk.poses, strict=True):
        frame = Frame(depth, None, CAMERA, pose=pose, world=room.world)
        truth = true_boxes(pose, frame.upright_from_camera)
        array = truth.array + rng.normal(0, 0.04, truth.array.shape)
        # One box in five has a side or its back taken for its front.
        for row in array:
            turns = rng.integers(1, 4) * (rng.random() < 0.2)
            row[3:5], row[6] = np.roll(row[3:5], turns), row[6] + turns * np.pi / 2
        overlaps += box_iou(array, truth.array).diagonal().tolist()
        room.add(frame, replace(truth, array=array, scores=rng.uniform(0.5, 1, len(array))))
        objects = room.objects()
        for label, number in zip(objects.boxes.labels, objects.ids, strict=True):
            assert ids.setdefault(label, number) == number
    merged = objects.boxes[np.argsort(objects.boxes.labels)]
    assert merged.labels == FURNITURE.labels
    assert box_iou(merged.array, FURNITURE.array).diagonal().min() > max(0.85, np.mean(overlaps))
    np.testing.assert_allclose(merged.yaws, FURNITURE.yaws, atol=0.05)


def test_what_is_rarely_seen_where_it_should_be_is_dropped(room):
    assert show(room, AHEAD, GHOST, 4).boxes.labels == ["toilet"]
    assert show(room, AHEAD, BED, 20).boxes.labels == ["bed"]


def test_frames_before_the_first_sighting_count_too(room):
    show(room, AHEAD, BED, 80)
    assert show(room, AHEAD, GHOST, 5).boxes.labels == ["bed"]


def test_what_is_out_of_view_or_hidden_is_not_missed(room):
    screen = Boxes.from_labels([0, 1, 1, 3, 0.1, 2, 0], ["screen"], upright_from_camera=np.eye(3))
    show(room, AHEAD, BED, 3)
    show(room, BEHIND, NOTHING, 20)
    show(room, AHEAD, NOTHING, 20, scene=screen)
    objects = show(room, AHEAD, NOTHING)
    assert (objects.seen.tolist(), objects.expected.tolist(), objects.boxes.scores.tolist()) == (
        [3],
        [4],
        [0.75],
    )


def test_an_object_called_two_things_is_listed_once(room):
    first = show(room, AHEAD, replace(BED, classes=("sofa",)), 2)
    second = show(room, AHEAD, BED, 3)
    assert (first.boxes.labels, second.boxes.labels, second.ids.tolist()) == (["sofa"], ["bed"], [1])
    assert room.record()["boxes"][0]["class_scores"] == {"sofa": 0.4, "bed": 0.6}


def test_every_class_of_a_box_votes(room):
    frame = Frame(cast_depth(AHEAD), None, CAMERA, pose=AHEAD, world=room.world)
    bed = true_boxes(AHEAD, frame.upright_from_camera, BED)
    for labels in (["sofa", "bed", "sofa"], ["desk", "bed", "desk"]):
        rows = bed.array.repeat(3, axis=0)
        room.add(
            frame,
            Boxes.from_labels(rows, labels, [0.6, 0.5, 0.4], upright_from_camera=bed.upright_from_camera),
        )
    (box,) = room.record()["boxes"]
    assert (box["label"], box["score"], box["seen"]) == ("bed", 0.6, 2)
    assert box["class_scores"] == {"sofa": 0.3, "bed": 0.5, "desk": 0.3}


def test_neighbours_stay_apart_and_a_part_joins_its_whole(room):
    rows = [[0, 2.5, 0.4, 1.6, 0.8, 0.8, 0], *([x, 2.2, 0.45, 0.5, 0.5, 0.9, 0] for x in (-0.23, 0.23))]
    dining = Boxes.from_labels(rows, ["table", "chair", "chair"], upright_from_camera=np.eye(3))
    show(room, AHEAD, dining, 3, dining)
    corner = Boxes.from_labels([0.6, 2.5, 0.4, 0.35, 0.8, 0.8, 0], ["table"], upright_from_camera=np.eye(3))
    assert sorted(show(room, AHEAD, corner, 2, dining).boxes.labels) == ["chair", "chair", "table"]


def test_frames_without_a_pose_or_with_another_up_are_left_out(room):
    depth = cast_depth(AHEAD)
    for frame in (Frame(depth, None, CAMERA), Frame(depth, None, CAMERA, pose=np.eye(4))):
        room.add(frame, true_boxes(AHEAD, frame.upright_from_camera))
    record = room.record()
    assert (room.frames, record["boxes"], len(record["notes"])) == (0, [], 2)
    assert "1 frames are left out, as they have no pose." in record["notes"]


def test_the_merger_does_not_grow_with_flukes(room, monkeypatch):
    monkeypatch.setattr("rgbdet.geometry.merging._PATIENCE", 10)
    monkeypatch.setattr("rgbdet.geometry.merging._MOST_SIGHTS", 8)
    rng, sizes = np.random.default_rng(0), []
    for index in range(1, 129):
        fluke = replace(
            GHOST, array=np.array([[*rng.uniform((-0.5, 1.5, 0.3), (0.5, 3, 1)), 0.05, 0.05, 0.05, 0]])
        )
        objects = show(room, AHEAD, fluke)
        if index in (32, 128):
            sizes.append(len(pickle.dumps([room._merger._candidates, room._merger._sights])))
    assert len(objects) == 0 and sizes[1] < 1.1 * sizes[0]


def test_the_cloud_gets_coarser_and_keeps_its_extent():
    cloud, rng = VoxelCloud(2000), np.random.default_rng(0)
    for step in range(30):
        cloud.add(rng.uniform(0, 1, (1000, 3)) * (1, 1, 0) + (step, 0, 0), np.full((1000, 3), step, np.uint8))
    points, colors = cloud.arrays()
    assert 1000 < len(points) <= 2000 and set(colors[:, 0]) == set(range(30))
    np.testing.assert_array_equal(points[:, 0].astype(int), colors[:, 0])
