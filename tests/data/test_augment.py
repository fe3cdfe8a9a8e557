from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import ops
from rgbdet.data import augment, degrade
from rgbdet.data.datasets import open_dataset
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.data.sample import Sample, collate
from rgbdet.data.training_frames import AugmentSettings, TrainingFrames
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.camera import project
from tests.scenes import render_room, write_dataset

seeds = st.integers(0, 10_000)


def room_sample(seed):
    """Its photo holds each pixel's own column and row."""
    room = render_room(seed)
    sample = Sample.draw(room.frame(), 2000, np.random.default_rng(seed), with_photo=True)
    rows, columns = np.mgrid[:96, :128]
    return replace(
        sample,
        image=np.dstack([columns, rows, rows]).astype(np.float32),
        boxes=room.boxes.array,
        labels=room.boxes.class_ids,
        boxes_2d=with_boxes_2d(room.boxes, room.frame()).boxes_2d,
    )


def held(sample):
    return ops.points_in_boxes(torch.tensor(sample.points[None]).double(), torch.tensor(sample.boxes[None]))[
        0
    ].numpy()


@given(seeds, st.booleans(), st.floats(-3.2, 3.2), st.floats(0.5, 2), st.booleans(), st.booleans())
def test_points_keep_their_pixels_and_boxes_their_points(seed, mirror, turn, scale, mirror_photo, as_detr):
    before, rng = room_sample(seed), np.random.default_rng(seed)
    after = augment.mirror_image(before) if mirror_photo else before
    after = augment.rescale_as_detr(after, 400, 240, rng) if as_detr else after.fitted(200, 170)
    after = augment.move_scene(after, augment.scene_matrix(mirror=mirror, turn=turn, scale=scale))

    assert held(before).any(1).all()
    assert np.array_equal(held(before), held(after))
    assert np.allclose(
        after.points[:, 2] - after.floor, scale * (before.points[:, 2] - before.floor), atol=1e-5
    )
    pixels = project(after.projection, after.points)
    is_inside = ((pixels >= 0) & (pixels <= np.array(after.image_size) - 1)).all(1)
    columns, rows = pixels[is_inside].round().astype(int).T
    assert is_inside.sum() > 200
    assert (
        np.abs(after.image[rows, columns, :2] - project(before.projection, before.points)[is_inside]).max()
        < 0.7
    )
    for holds, box in zip(held(after), after.boxes_2d, strict=True):
        assert ((pixels[holds & is_inside] > box[:2] - 1) & (pixels[holds & is_inside] < box[2:] + 1)).all()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"turn": np.radians(30)}, [-0.633975, 3.098076, 0, 2, 0.6, 1, 0.923599]),
        ({"mirror": True}, [-1, 3, 0, 2, 0.6, 1, 2.741593]),
    ],
)
def test_a_box_worked_out_by_hand(change, expected):
    sample = Sample(np.zeros((1, 3)), 0.0, boxes=np.array([[1, 3, 0, 2, 0.6, 1, 0.4]]))
    assert np.allclose(
        augment.move_scene(sample, augment.scene_matrix(**change)).boxes[0], expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "fault", [name for name in degrade.DegradeSettings.__struct_fields__ if name != "no_photo"]
)
@given(seed=seeds)
def test_faults_leave_points_on_their_pixels_and_labels_with_their_boxes(fault, seed):
    before = room_sample(seed)
    after = degrade.degrade(before, degrade.DegradeSettings(**{fault: 1}), np.random.default_rng(seed))
    # The frame's points lie on whole pixels, so one that left its ray would show.
    pixels = project(after.projection, after.points)
    assert np.abs(pixels - pixels.round()).max() < 1e-2
    assert len(after.points) >= 100
    assert len(after.boxes) == len(after.labels) == len(after.boxes_2d)
    assert held(after).any(1).all()


def test_a_bare_view_has_no_box():
    assert len(degrade.bare_view(room_sample(0), np.random.default_rng(2)).boxes) == 0


def test_projection_at_the_edges_neither_wraps_nor_fails():
    sample = Sample(np.zeros((1, 3)), 0.0, np.zeros((530, 730, 3), np.uint8), np.eye(3, 4))
    points = [[column, 100, 1] for column in (-0.6, 0, 729, 729.6, 900)] + [[-5, -5, -1], [5, 5, 0]]
    places, is_seen = collate([sample], 32).project(torch.tensor([points]))
    assert is_seen[0].tolist() == [False, True, True, False, False, False, False]
    assert np.allclose(places[0, :5, 0] * 730 - 0.5, [-0.5, 0, 729, 729.5, 729.5], atol=1e-3)
    assert places.isfinite().all()


def test_each_epoch_has_every_frame_and_photo_variants_repeat(tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, 3), "train")
    frames = TrainingFrames(
        dataset, InputSettings(100, [96, 64]), AugmentSettings(photo_variants=2), "required"
    )
    samples = [frames.sample(position) for position in range(18)]
    assert all(
        {drawn.frame for _, drawn in samples[start : start + 3]} == {0, 1, 2} for start in range(0, 18, 3)
    )
    photos = {}
    assert all(
        np.array_equal(photos.setdefault(drawn, sample.image), sample.image) for sample, drawn in samples
    )
    assert len(photos) > 3
    assert np.array_equal(frames.sample(7)[0].points, samples[7][0].points)
