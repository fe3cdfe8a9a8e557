"""The bundled architecture's own parts: seeds at any scale, targets from masks, and NMS by members."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbdet import InputError
from rgbdet.data.sample import Sample, collate
from rgbdet.geometry.batch import BACKGROUND, IGNORED, GroundTruth
from rgbdet.models.dense.losses import assign_seeds
from rgbdet.models.dense.seeds import SeedEncoder, to_view_space
from rgbdet.models.dense.selection import select_objects
from rgbdet.models.dense.voting import Candidates, DenseVoting, Votes
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import Solid
from rgbdet.models.settings.parts import AbstractionSettings, SelectionSettings
from rgbdet.training.recipe import load_recipe
from tests.scenes import render_room

LEVEL = AbstractionSettings(128, 0.06, 16, [16])


def room_batch(seed=0):
    room = render_room(seed)
    batch = collate([Sample.draw(room.frame(), 2000, np.random.default_rng(0), with_photo=False)], 1)
    boxes = torch.tensor(room.boxes.array, dtype=torch.float32)[None]
    return batch._replace(truth=GroundTruth(boxes, torch.tensor(room.boxes.class_ids)[None], boxes[..., :4]))


@settings(max_examples=10)
@given(st.floats(0.15, 3), st.integers(0, 5))
def test_a_scene_gets_the_same_seeds_at_any_scale(scale, seed):
    cloud, encoder = room_batch(seed).points.double(), SeedEncoder(LEVEL, 8, 2000).double()
    large, small = encoder(cloud), encoder(cloud * scale)
    assert large.point_index.equal(small.point_index)
    torch.testing.assert_close(large.directions, small.directions)


def test_view_space_divides_nearby_distances_by_the_range():
    points = torch.tensor([[[0.0, 0.4, 0], [0.004, 0.4, 0], [0, 6, 0], [0.06, 6, 0]]])
    near, far = to_view_space(points)[0].view(2, 2, 3).diff(dim=1).norm(dim=-1)
    assert (near.item(), far.item()) == pytest.approx((0.01, 0.01), rel=0.01)


def test_half_of_the_points_get_half_of_the_seeds():
    cloud, encoder = room_batch().points, SeedEncoder(LEVEL, 8, 2000)
    assert [encoder(cloud[:, :count]).point_index.shape[1] for count in (2000, 1000)] == [128, 64]


def test_a_seed_belongs_to_its_masks_object_and_otherwise_to_the_box_around_it():
    batch = room_batch()
    seeds = SeedEncoder(LEVEL, 8, 2000)(batch.points)
    votes = DenseVoting(LEVEL, 8, 2)(seeds)
    by_boxes = assign_seeds(seeds, votes, batch)
    assert set(by_boxes.rows[0].tolist()) == {BACKGROUND, 0, 1}
    for row in (0, 1):
        assert (seeds.positions[by_boxes.rows == row] - batch.truth.boxes[0, row, :3]).norm(dim=-1).max() < 1

    owners = torch.where(batch.points[..., 0] > 0, 0, IGNORED)
    by_mask = assign_seeds(seeds, votes, batch._replace(truth=batch.truth._replace(owners=owners)))
    assert by_mask.rows.equal(torch.where(seeds.positions[..., 0] > 0, 0, IGNORED))
    assert (by_mask.weights > 0).equal(by_mask.rows == 0)


def test_a_small_object_gets_a_candidate_beside_a_large_one():
    boxes = torch.tensor([[0, 3, 0, 2, 1, 0.8, 0.0]] * 98 + [[0.2, 3, 0.45, 0.1, 0.1, 0.1, 0]] * 2)[None]
    shapes, logits = Solid.encode_shape(boxes), torch.tensor([[5.0, 0]] * 98 + [[1, 0]] * 2)[None]
    features, keys = torch.zeros(1, 100, 8), torch.zeros(1, 100, 4)
    votes = Votes(boxes[..., :3], features, shapes, Solid.half_diagonal(shapes), logits, keys)
    candidates = DenseVoting(AbstractionSettings(2, 0.4, 1, [8]), 8, 1).propose(votes)
    assert sorted((candidates.leaders[0] >= 98).tolist()) == [False, True]


@pytest.mark.parametrize(
    ("second_members", "kept"), [([0, 0, 1, 1], [True, True]), ([1, 1, 0, 0], [True, False])]
)
def test_boxes_in_one_place_are_one_object_only_if_they_share_seeds(second_members, kept):
    boxes = torch.tensor([[[0, 2, 0, 0.6, 0.6, 1.2, 0.0]] * 2])
    members = torch.tensor([[[1.0, 1, 0, 0], second_members]])
    classes = torch.tensor([[[9.0, 0], [0, 9]]])
    candidates = Candidates(
        boxes[..., :3], boxes, boxes, torch.ones(1, 2, 3), torch.tensor([[0, 2]]), members, members
    )
    prediction = Prediction(torch.tensor([[[0, 3.0], [0, 2]]]), classes, boxes, boxes)
    assert select_objects(prediction, candidates, SelectionSettings()).kept[0, :, 0].tolist() == kept


def test_a_key_that_it_has_no_use_for_is_refused():
    with pytest.raises(InputError, match=r"no use for .*head\.positive_radius"):
        load_recipe("bundled", ["model.head.positive_radius=0.1"])
