"""Every system and ablation, narrowed, on synthetic rooms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import InputError, ops
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.models.build import build_model
from rgbdet.models.fusion.vote_mapping import read_pixels
from rgbdet.models.heads.box_head import Prediction
from rgbdet.models.heads.codings import Solid
from rgbdet.models.heads.selection import select, top_k
from rgbdet.models.image.features import ImageFeatures
from rgbdet.models.points.pointnet import PointSet, SetAbstraction
from rgbdet.models.settings.parts import AbstractionSettings, SelectionSettings
from rgbdet.training.recipe import load_recipe
from tests.scenes import NARROW, SIZES, render_room
from tests.training.recipes import DENSE, DETR, FUSED

DEMF = [*FUSED, DETR[0]]
SYSTEMS = {
    "votenet": NARROW,
    "votenet-improved": NARROW,
    "demf-votenet": DEMF,
    "bundled": DENSE,
    "deformable-detr": DETR,
}
ABLATIONS = [
    ["model.image=null"],
    ["model.fusion.levels=[1]", "model.fusion.samples=1", "model.fusion.heads=1"],
    ["model.fusion.samples=4"],
    ["model.fusion.learn_offsets=false"],
    ["model.fusion.reference=predicted"],
    ["model.fusion.layers=3"],
    ["model.fusion.ensemble=false"],
    ["model.refiner={count: 12}"],
]


def build(recipe, overrides):
    torch.manual_seed(0)
    return build_model(load_recipe(recipe, overrides).model, list(SIZES))


def batch_for(model, *changes):
    inputs, samples = model.settings.inputs, []
    for seed, change in enumerate(changes):
        room = render_room(seed)
        sample = Sample.draw(room.frame(), inputs.points, np.random.default_rng(0), with_photo=True)
        sample = replace(
            sample,
            boxes=room.boxes.array,
            labels=room.boxes.class_ids,
            boxes_2d=np.tile([9.0, 9, 40, 50], (2, 1)),
        )
        samples.append(fit_to_model(replace(sample, **change), inputs))
    return collate(samples, inputs.pad_to)


NO_BOX = {"boxes": np.zeros((0, 7)), "labels": np.zeros(0), "boxes_2d": np.zeros((0, 4))}
EMPTY_BOX = {
    "boxes": np.array([[9.0, 9, 9, 1, 1, 1, 0]]),
    "labels": np.zeros(1),
    "boxes_2d": np.zeros((1, 4)),
}


def losses_with_finite_gradients(model, batch):
    model.zero_grad()
    terms = model.losses(model(batch), batch)
    sum(terms.values()).backward()
    # Several processes need every trained parameter to take part in every step.
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    assert all(term.isfinite() for term in terms.values())
    return terms


@pytest.mark.parametrize("recipe", SYSTEMS)
def test_batches_with_little_to_find(recipe, random_backbones):
    model = build(recipe, SYSTEMS[recipe])
    for changes in ((NO_BOX, {}), (EMPTY_BOX, EMPTY_BOX)):
        losses_with_finite_gradients(model, batch_for(model, *changes))
    terms = losses_with_finite_gradients(model, batch_for(model, NO_BOX, NO_BOX))
    expected = [
        *["seed_class"] * (recipe == "bundled"),
        "class" if model.is_2d else "objectness",
        *["refined_fit"] * bool(getattr(model, "refiner", None)),
    ]
    assert [name for name, term in terms.items() if term != 0] == expected


@pytest.mark.parametrize("ablation", ABLATIONS, ids=" ".join)
def test_each_ablation_trains_and_changes_the_result(ablation):
    def scores(model):
        batch = batch_for(model, {}, {})
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        losses_with_finite_gradients(model, batch)
        optimizer.step()
        return model.decode(model.eval()(batch), batch).scores

    assert not scores(build("demf-votenet", [*DEMF, *ablation])).equal(scores(build("demf-votenet", DEMF)))


@pytest.mark.parametrize("recipe", [name for name in SYSTEMS if name != "deformable-detr"])
def test_no_step_needs_a_value_on_the_host(recipe, random_backbones, monkeypatch):
    # A meta tensor has a shape and no values, so a shape or branch that depended on the scene would fail.
    model = build(recipe, SYSTEMS[recipe]).to("meta")
    batch = batch_for(model, {}, {}).to(torch.device("meta"))
    monkeypatch.setattr(
        ops, "furthest_points", lambda points, count: points.new_zeros(2, count, dtype=torch.long)
    )
    monkeypatch.setattr(ops, "suppress", lambda conflicts, scores, eligible: eligible)
    sum(model.losses(model(batch), batch).values()).backward()
    count = model.settings.refiner.count if model.refiner else 64 * len(model.heads)
    assert model.decode(model.eval()(batch), batch).boxes.shape == (2, count, 7)


@pytest.mark.parametrize(("recipe", "offsets"), [("demf-votenet", "offset"), ("bundled", "regressor")])
def test_mixed_precision_leaves_metres_alone(recipe, offsets, random_backbones):
    model = build(recipe, SYSTEMS[recipe]).eval()
    batch = batch_for(model, {})
    exact = model(batch)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(batch)
    assert mixed.seeds.positions.equal(exact.seeds.positions)
    assert mixed.predictions[-1].boxes.dtype == torch.float32
    # A rounded coordinate would show as an error of centimetres where the offsets are exactly zero.
    for parameter in model.voting.get_submodule(offsets).parameters():
        torch.nn.init.zeros_(parameter)
    with torch.autocast("cpu", torch.bfloat16):
        assert model(batch).votes.positions.equal(exact.seeds.positions)
        places = batch.project(exact.seeds.positions)[0]
    assert places.equal(batch.project(exact.seeds.positions)[0])


@pytest.mark.parametrize("pool_early", [False, True])
def test_an_abstraction_is_the_same_with_its_norms_folded(pool_early):
    torch.manual_seed(0)
    layer = SetAbstraction(AbstractionSettings(50, 0.4, 8, [16, 16, 24], pool_early), 5).double()
    for norm in (module for module in layer.modules() if isinstance(module, torch.nn.BatchNorm1d)):
        norm.momentum = 1.0
        torch.nn.init.normal_(norm.weight)
    points = PointSet(torch.rand(40, 200, 3).double(), torch.randn(40, 200, 5).double())
    in_training = layer(points, points.positions[:, :50]).features
    torch.testing.assert_close(
        layer.eval()(points, points.positions[:, :50]).features, in_training, rtol=2e-3, atol=5e-3
    )


def test_vote_mapping_reads_each_seeds_own_pixel():
    columns = torch.arange(1.0, 9).expand(1, 1, 4, 8)
    image = ImageFeatures.from_maps([columns], torch.tensor([[0.75, 1.0]]), whole_cells=False)
    places = torch.tensor([[[0.0, 0], [2.5 / 6, 0.5], [1, 1], [0.5, 0.5]]])
    read = read_pixels(image, places, torch.tensor([[True, True, True, False]]))
    assert read.flatten().tolist() == pytest.approx([1, 3, 6, 0])


def test_a_frame_without_a_photo_is_read_as_one_that_shows_nothing(random_backbones):
    model = build("bundled", DENSE).eval()
    seen, unseen, absent = (
        model(batch_for(model, change)).predictions[-1].boxes
        for change in ({}, {"projection": np.zeros((3, 4))}, {"projection": np.zeros((3, 4)), "image": None})
    )
    torch.testing.assert_close(absent, unseen)
    assert not torch.allclose(seen, unseen)


@given(st.floats(0.1, 3), st.floats(0.1, 3), st.floats(-3.1, 3.1), st.floats(-3.1, 3.1))
def test_a_solid_is_the_same_whichever_side_is_its_front(length, width, yaw, front):
    def unit(angle):
        return np.array([np.cos(angle), np.sin(angle)])

    code = np.r_[
        0,
        0,
        0,
        np.log(length * width) / 2,
        0,
        np.log(length / width) * unit(2 * yaw),
        unit(4 * yaw),
        unit(front),
    ]
    box = Solid().decode(torch.tensor(code), torch.zeros(3))
    assert ops.paired_iou(box, torch.tensor([0, 0, 0, length, width, 1, yaw], dtype=box.dtype)) > 0.9999
    assert np.cos(box[6].item() - front) >= np.cos(np.pi / 4) - 1e-6


def test_selection_drops_empty_boxes_and_overlaps_within_a_class():
    boxes = torch.tensor([[[x, 0, 0, 1, 1, 1, 0] for x in (0.0, 0.1, 0.2, 5.0)]])
    objectness = torch.tensor([[[0.0, 2], [0, 3], [0, 1], [0, 9]]])
    classes = torch.tensor([[[1.0, 0], [1, 0], [0, 1], [1, 0]]])
    found = select([Prediction(objectness, classes, boxes, boxes)], torch.zeros(1, 6, 3), SelectionSettings())
    assert found.kept[0, :, 0].tolist() == [False, True, True, False]
    torch.testing.assert_close(found.scores.sum(-1), objectness.softmax(-1)[..., 1])


def test_settings_that_do_not_fit_are_named():
    with pytest.raises(InputError, match="vote_mapping needs an image"):
        build("votenet", ["model.vote_mapping=true"])


def test_a_detection_carries_its_candidate_and_feature():
    def head(shift):
        boxes = torch.tensor([[[3.0 * n + shift, 0, 0, 1, 1, 1, 0] for n in range(3)]])
        objectness = torch.stack([torch.zeros(1, 3), boxes[..., 0]], dim=-1)
        return Prediction(objectness, torch.zeros(1, 3, 1), boxes, boxes, features=boxes[..., :1])

    found = top_k(select([head(0), head(20)], torch.zeros(1, 1, 3), SelectionSettings(min_points=0)), 6)
    assert torch.equal(found.features, found.boxes[..., :1])
    assert torch.equal(found.candidates, (found.boxes[..., 0] % 20 / 3).long())
