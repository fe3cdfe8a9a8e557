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


def things(*rows):
    """Boxes in the room, from rows of a label and seven numbers."""
    return Boxes.from_labels(
        [row[1:] for row in rows], [row[0] for row in rows], upright_from_camera=np.eye(3)
    )


def chair(x, y=2.2):
    return things(("chair", x, y, 0.45, 0.5, 0.5, 0.9, 0))


def test_close_views_of_its_parts_add_up_to_a_whole_object(room):
    sofa = things(("sofa", 0, 2, 0.4, 3.6, 0.8, 0.8, 0))
    for x in (-1.3, -0.45, 0.45, 1.3):
        low, high = max(x - 0.8, -1.8), min(x + 0.8, 1.8)
        part = things(("sofa", (low + high) / 2, 2, 0.4, high - low, 0.8, 0.8, 0))
        objects = show(room, camera_pose(0, (x, 0.9, 1.4), pitch=42), part, 2, sofa)
    assert len(objects) == 1 and box_iou(objects.boxes.array, sofa.array) > 0.85


@pytest.mark.parametrize("sofas", [1, 2])
def test_wings_that_share_their_corner_are_one_sofa_and_sofas_that_only_touch_are_two(room, sofas):
    start = 3.9 if sofas == 1 else 3.1
    wings = things(("sofa", 0, 3.45, 0.4, 3, 0.9, 0.8, 0), ("sofa", 1.05, start - 1.4, 0.4, 0.9, 2.8, 0.8, 0))
    for found in (wings, wings[:1], wings, wings[1:], wings):
        objects = show(room, camera_pose(0, (0, -1.5, 1.4)), found, scene=wings)
    assert len(objects) == sofas


def test_two_pictures_that_cross_in_a_corner_stay_apart(room):
    pictures = things(
        ("picture", 0, 2, 1, 0.6, 0.03, 0.5, 0), ("picture", 0.27, 1.87, 1, 0.03, 0.34, 0.34, 0)
    )
    assert len(show(room, AHEAD, pictures, 4, pictures)) == 2


def test_a_long_look_at_one_end_does_not_wear_the_box_down(room):
    sofa, end = (things(("sofa", x, 2, 0.4, length, 0.8, 0.8, 0)) for x, length in ((0, 3), (0.85, 1.3)))
    show(room, camera_pose(0, (0, -1.5, 1.4)), sofa, 3, sofa)
    objects = show(room, camera_pose(0, (1.1, 0.9, 1.4), pitch=42), end, 100, sofa)
    assert len(objects) == 1 and box_iou(objects.boxes.array, sofa.array) > 0.85


def test_small_things_with_typed_names_merge_and_stay_apart(room):
    mugs = things(*(("my blue mug", x, 0.9, 0.8, 0.08, 0.08, 0.1, 0) for x in (-0.05, 0.05)))
    rng = np.random.default_rng(0)
    for _ in range(20):
        found = replace(mugs, array=mugs.array + np.r_[rng.normal(0, 0.012, 3), np.zeros(4)])
        objects = show(room, AHEAD, found, scene=mugs)
    assert (objects.boxes.labels, objects.seen.tolist()) == (mugs.labels, [20, 20])
    np.testing.assert_allclose(np.sort(objects.boxes.centers[:, 0]), [-0.05, 0.05], atol=0.01)


def test_a_seated_person_and_the_chair_are_both_listed(room):
    both = Boxes.concatenate([chair(0), things(("person", 0, 2.15, 0.65, 0.55, 0.65, 1.3, 0))])
    assert 0.4 < box_iou(both.array[0], both.array[1]) < 0.55
    for found in (both, both[:1], both, both[1:], both):
        objects = show(room, AHEAD, found, scene=both)
    assert (sorted(objects.boxes.labels), objects.seen.tolist()) == (["chair", "person"], [4, 4])


def test_a_name_outvotes_the_unnamed_class(room):
    show(room, AHEAD, replace(BED, classes=("object",)), 3)
    assert show(room, AHEAD, BED, 2).boxes.labels == ["bed"]


def test_a_few_bad_poses_do_no_harm(room):
    before = show(room, AHEAD, BED, 10)
    frame = Frame(cast_depth(AHEAD), None, CAMERA, pose=camera_pose(25, (0.3, 0.6, 1.4)), world=room.world)
    for _ in range(4):
        room.add(frame, true_boxes(AHEAD, frame.upright_from_camera, BED))
        assert room.objects().ids.tolist() == before.ids.tolist()
    after = show(room, AHEAD, BED)
    assert len(after) == 1 and box_iou(after.boxes.array, BED.array) > 0.9


def test_an_object_is_dropped_once_its_place_is_seen_empty(room):
    show(room, AHEAD, chair(0), 100, chair(0))
    assert len(show(room, BEHIND, NOTHING, 10, NOTHING)) == 1
    assert len(show(room, AHEAD, NOTHING, 2, NOTHING)) == 1
    assert len(show(room, AHEAD, NOTHING, 1, NOTHING)) == 0


def test_a_chair_that_was_pushed_under_a_table_is_dropped_too(room):
    top = things(("table", 0, 2.5, 0.72, 1.6, 0.9, 0.05, 0))
    back = things(("chair", 0, 1.95, 0.45, 0.5, 0.06, 0.9, 0))
    table = things(("table", 0, 2.5, 0.375, 1.6, 0.9, 0.75, 0))
    show(room, AHEAD, Boxes.concatenate([table, chair(0)]), 10, Boxes.concatenate([top, back]))
    assert show(room, AHEAD, table, 3, top).boxes.labels == ["table"]


@pytest.mark.parametrize("step", [0.35, 0.6, 1.2])
def test_a_moved_object_is_listed_once_where_it_is_now(room, step):
    show(room, AHEAD, chair(-0.6), 100, chair(-0.6))
    objects = show(room, AHEAD, moved := chair(step - 0.6), 5, moved)
    assert len(objects) == 1 and box_iou(objects.boxes.array, moved.array) > 0.9


def test_an_object_that_keeps_moving_keeps_its_id(room):
    for x in np.arange(-0.9, 0.9, 0.15):
        objects = show(room, AHEAD, chair(x), 1, chair(x))
        assert objects.ids.tolist() == [1]


def test_a_hidden_object_keeps_its_id(room, monkeypatch):
    monkeypatch.setattr("rgbdet.geometry.merging._PATIENCE", 10)
    screened = Boxes.concatenate([chair(0), things(("screen", 0, 1.2, 1, 1, 0.05, 2, 0))])
    show(room, AHEAD, chair(0), 3, chair(0))
    assert show(room, AHEAD, NOTHING, 50, screened).ids.tolist() == [1]
    assert show(room, AHEAD, chair(0), 1, chair(0)).seen.tolist() == [4]


def test_a_frames_boxes_get_the_rooms_ids_and_their_data_stays_out_of_it(room):
    frame = Frame(cast_depth(AHEAD), None, CAMERA, pose=AHEAD, world=room.world)
    boxes = true_boxes(AHEAD, frame.upright_from_camera, Boxes.concatenate([BED, GHOST, BED, chair(1)]))
    boxes = replace(boxes, scores=np.array([0.9, 0.8, 0.5, 0.01]), data={"feature": np.ones((4, 100_000))})
    numbered = room.add(frame, boxes)
    assert (numbered.ids.tolist(), numbered.data) == ([1, 2, 1, 0], boxes.data)
    assert room.add(frame, boxes[::-1]).ids.tolist() == [0, 1, 2, 1]
    assert not room.objects().boxes.data and len(pickle.dumps(room)) < 800_000


def test_a_fixed_camera_needs_no_poses():
    room = Room.of_fixed_camera()
    for scene, ids in ((chair(0), [1]), (Boxes.concatenate([chair(1), chair(0)]), [2, 1])):
        frame = Frame(cast_depth(AHEAD, scene), None, CAMERA)
        assert room.add(frame, true_boxes(AHEAD, frame.upright_from_camera, scene)).ids.tolist() == ids
    np.testing.assert_allclose(room.objects().boxes[0].center, (0, 2.2, 0.45 - 1.4), atol=0.03)


def test_frames_without_a_pose_or_with_another_up_are_left_out(room):
    depth = cast_depth(AHEAD)
    for frame in (Frame(depth, None, CAMERA), Frame(depth, None, CAMERA, pose=np.eye(4))):
        room.add(frame, true_boxes(AHEAD, frame.upright_from_camera))
    record = room.record()
    assert (room.frames, record["boxes"], len(record["notes"])) == (0, [], 2)
    assert "1 frames are left out, as they have no pose." in record["notes"]


def test_the_merger_does_not_grow_with_flukes(room, monkeypatch):
    monkeypatch.setattr("rgbdet.geometry.merging._PATIENCE", 10)
    monkeypatch.setattr("rgbdet.geometry.merging._MAX_KEYFRAMES", 8)
    rng, sizes, merger = np.random.default_rng(0), [], room._merger
    for index in range(1, 129):
        fluke = replace(
            GHOST, array=np.array([[*rng.uniform((-0.5, 1.5, 0.3), (0.5, 3, 1)), 0.05, 0.05, 0.05, 0]])
        )
        objects = show(room, AHEAD, fluke)
        if index in (32, 128):
            sizes.append(len(pickle.dumps([merger._tracks, merger._together, merger._keyframes])))
    assert len(objects) == 0 and sizes[1] < 1.1 * sizes[0]


def test_the_cloud_gets_coarser_and_keeps_its_extent():
    cloud, rng = VoxelCloud(2000), np.random.default_rng(0)
    for step in range(30):
        cloud.add(rng.uniform(0, 1, (1000, 3)) * (1, 1, 0) + (step, 0, 0), np.full((1000, 3), step, np.uint8))
    points, colors = cloud.arrays()
    assert 1000 < len(points) <= 2000 and set(colors[:, 0]) == set(range(30))
    np.testing.assert_array_equal(points[:, 0].astype(int), colors[:, 0])
