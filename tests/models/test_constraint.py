"""TSFF's constraint and ImVoteNet's cues, on cases worked out by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgbdet.data.augment import move_scene, scene_matrix, shift_scene
from rgbdet.data.sample import Sample, collate
from rgbdet.models.fusion.boxes_2d import Boxes2d
from rgbdet.models.fusion.constraint import Constraint, sample_round_robin, votes_in_boxes
from rgbdet.models.fusion.image_votes import ImageVotes, drop_half
from rgbdet.models.points.pointnet import PointSet, SetAbstraction
from rgbdet.models.settings.parts import AbstractionSettings, ConstraintSettings, ImageVoteSettings

# A level camera with a photo of 200 x 100: (x, 2, z) falls at 0.5 + x / 4 across and 0.5 - z / 2 down.
PROJECTION = np.array([[100, 99.5, 0, 0], [0, 49.5, -100, 0], [0, 1, 0, 0]])
LEFT, MIDDLE, RIGHT = [0.1, 0.2, 0.5, 0.8, 0.9, 0], [0.4, 0.2, 0.7, 0.8, 0.8, 1], [0.8, 0, 0.995, 1, 0.7, 0]
PADDING = [0, 0, 1, 1, 0, 0]


def scene(points, boxes, change=lambda sample: sample):
    """The photo's red is its column."""
    image = np.zeros((100, 200, 3), np.uint8)
    image[..., 0] = np.arange(200)
    batch = collate([change(Sample(np.array(points, np.float32), 0.0, image, PROJECTION))], 32)
    batch = batch._replace(found_2d=torch.tensor([[*boxes, PADDING]], dtype=torch.float32))
    return batch.points[..., :3], Boxes2d.of(batch, 0.2, 2), batch


def moved(sample):
    return shift_scene(move_scene(sample, scene_matrix(mirror=True, turn=0.4, scale=1.1)), np.ones(3))


@pytest.mark.parametrize("change", [lambda sample: sample, moved])
@pytest.mark.parametrize(
    ("vote", "holders"),
    [
        pytest.param([-1, 2, 0], [0], id="inside"),
        pytest.param([-1, 2, 0.8], [], id="above"),
        pytest.param([1, 2, 0], [], id="between"),
        pytest.param([-0.2, 2, 0], [0, 1], id="overlap"),
        pytest.param([5, 2, 0], [2], id="beyond the border that a box touches"),
        pytest.param([-5, 2, 0], [], id="beyond another border"),
        pytest.param([1, -2, 0], [], id="behind the camera, mirrored into a box"),
        pytest.param([5, -2, 0], [], id="behind the camera, clamped into a box"),
        pytest.param([5, 0, 0], [], id="at zero depth"),
    ],
)
def test_which_boxes_get_a_copy(vote, holders, change):
    copies = votes_in_boxes(*scene([vote], [LEFT, MIDDLE, RIGHT], change))[0, :, 0]
    assert copies[:-1].nonzero()[:, 0].tolist() == holders
    assert copies[-1] == (not holders)


def constrained(points, boxes, features, count=3):
    torch.manual_seed(0)
    aggregation = SetAbstraction(AbstractionSettings(count, 0.5, 4, [16, 16]), 2).eval()
    constraint = Constraint(ConstraintSettings(), 16, 2, knows_all=True).eval()
    positions, _, batch = scene(points, boxes)
    votes = PointSet(positions, torch.tensor([features], dtype=torch.float32))
    return *constraint(votes, aggregation, batch), aggregation(votes, positions[:, :count])


def test_copies_are_pooled_only_with_their_own_label():
    # In both boxes; 0.3 m to its left, in the first alone; and in neither.
    points = [[-0.2, 2, 0], [-0.5, 2, 0], [1, 2, 0]]
    candidates, result, _ = constrained(points, [LEFT, MIDDLE], [[1, 0]] * 3)
    assert result.labels.tolist() == [[0, 1, 0]]
    assert candidates.positions[0, :, 0].tolist() == pytest.approx([-0.2, -0.2, -0.5])
    changed, *_ = constrained(points, [LEFT, MIDDLE], [[1, 0], [9, 9], [1, 0]])
    assert (changed.features != candidates.features).any(-1).tolist() == [[True, False, True]]


@pytest.mark.parametrize("boxes", [[], [[0, 0, 1, 1, 0.1, 1]]], ids=["no box", "a faint box"])
def test_with_no_box_it_is_votenet(boxes):
    points = [[-0.2, 2, 0], [-0.5, 2, 0], [1, 2, 0], [1.2, 2, 0]]
    candidates, _, plain = constrained(points, boxes, [[1, 0], [0, 1], [1, 1], [2, 0]])
    assert candidates.positions.equal(plain.positions) and candidates.features.equal(plain.features)


@given(st.integers(0, 10_000), st.floats(0, 0.6), st.sampled_from([0, 4]))
def test_candidates_are_dealt_fairly_among_the_boxes(seed, density, reserved):
    inside = torch.rand(1, 3, 16, generator=torch.Generator().manual_seed(seed)) < density
    copies = torch.cat([inside, ~inside.any(1, keepdim=True)], dim=1)
    (labels,), (votes,) = sample_round_robin(copies, 8, reserved)
    assert copies[0, labels, votes].all() and len((16 * labels + votes).unique()) == 8
    given_to, held = labels.bincount(minlength=4), copies[0].sum(1)
    assert given_to[3] == max(8 - held[:3].sum(), min(reserved, held[3]))
    assert ((given_to[:3] == held[:3]) | (given_to[:3] >= given_to[:3].max() - 1)).all()


def cues(points, boxes, change=lambda sample: sample):
    values, is_valid = ImageVotes(ImageVoteSettings(), 8, 2, len(points)).cues(*scene(points, boxes, change))
    return values[0].unflatten(0, (3, -1)), is_valid[0].unflatten(0, (3, -1))


def test_an_image_vote_points_at_its_boxs_middle():
    # The seed is at pixel (40, 30) and the box's middle at (60, 50): 0.4 m right and 0.4 m down at 2 m.
    points = [[-1.19, 2, 0.39]]
    values, is_valid = cues(points, [LEFT, MIDDLE])
    assert is_valid[:, 0].tolist() == [True, False, False]
    ray = np.array([-0.79, 2, -0.01]) / np.linalg.norm([-0.79, 2, -0.01])
    assert values[0, 0, :8].tolist() == pytest.approx([0.4, -0.4, *ray, 0.9, 0, 40 / 255 - 0.485], abs=1e-4)
    shifted, _ = cues(points, [LEFT, MIDDLE], lambda sample: shift_scene(sample, np.ones(3)))
    torch.testing.assert_close(shifted, values, atol=1e-4, rtol=0)


@pytest.mark.parametrize("change", [lambda sample: sample, moved])
def test_seeds_at_and_beyond_the_edge(change):
    points = [[(column - 99.5) / 50, 2, 0.01] for column in (0, 199, -0.6, 199.6, 250)]
    values, is_valid = cues([*points, [0, -2, 0], [0, 0, 0]], [[0, 0, 1, 1, 1.0, 0]], change)
    assert values.isfinite().all()
    assert (255 * (values[0, :2, 7] + 0.485)).tolist() == pytest.approx([0, 199], abs=1e-3)
    assert not values[:, 2:].any() and not is_valid[:, 2:].any()


def test_training_keeps_half_of_the_boxes_rounded_up():
    exists = torch.arange(6) < torch.arange(7)[:, None]
    kept = drop_half(exists)
    assert kept.sum(1).tolist() == [0, 1, 1, 2, 2, 3, 3] and not (kept & ~exists).any()
