"""Faster R-CNN, and the 3D systems that a frozen 2D detector guides, narrowed."""

import numpy as np
import pytest
import torch

from rgbdet import Detector, InputError, ops
from tests.models.test_systems import EMPTY_BOX, NO_BOX, batch_for, build, losses_with_finite_gradients
from tests.scenes import render_room
from tests.training.recipes import GUIDED, RCNN

HALVES = [["model.constraint=null"], ["model.vote_mapping=false"]]


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [*GUIDED.items(), ("faster-rcnn", RCNN), *(("tsff", GUIDED["tsff"] + half) for half in HALVES)],
)
def test_batches_with_little_to_find(recipe, overrides):
    model = build(recipe, overrides)
    for changes in ((NO_BOX, {}), (EMPTY_BOX, EMPTY_BOX), ({"projection": np.zeros((3, 4))}, {})):
        losses_with_finite_gradients(model, batch_for(model, *changes))
    terms = losses_with_finite_gradients(model, batch_for(model, NO_BOX, NO_BOX))
    background = {"objectness", "class"} if model.is_2d else {"objectness"}
    assert {name for name, term in terms.items() if term != 0} == background


def test_gradients_reach_the_fusion_layers_and_not_the_2d_detector():
    model = build("tsff", [*GUIDED["tsff"], "model.constraint.hidden_share=0"])
    losses_with_finite_gradients(model, batch_for(model, {}, {}))
    assert model.vote_mapping.fuse.linear.weight.grad[:, -model.vote_mapping.image_width :].any()
    assert model.constraint.embed.weight.grad.any()
    assert not model.image.training and all(p.grad is None for p in model.image.parameters())


@pytest.mark.parametrize("recipe", GUIDED)
def test_a_frame_gives_the_same_boxes_on_every_run_alone_or_in_a_batch(recipe):
    model = build(recipe, GUIDED[recipe]).eval()
    with torch.inference_mode():
        batches = (batch_for(model, {}), batch_for(model, {}), batch_for(model, {}, {}))
        alone, again, together = (model.decode(model(batch), batch) for batch in batches)
    assert alone.boxes.equal(again.boxes)
    torch.testing.assert_close(together.boxes[:1], alone.boxes, atol=1e-4, rtol=0)
    assert together.kept[:1].equal(alone.kept)


@pytest.mark.parametrize("recipe", ["tsff", "imvotenet"])
def test_the_3d_parts_need_no_value_on_the_host(recipe, monkeypatch):
    model = build(recipe, GUIDED[recipe])
    batch = model.image.with_boxes(batch_for(model, {}, {})).to(torch.device("meta"))
    batch = batch._replace(frozen_maps=[level.to("meta") for level in batch.frozen_maps])
    monkeypatch.setattr(ops, "furthest_points", lambda points, n: points.new_zeros(2, n, dtype=torch.long))
    monkeypatch.setattr("rgbdet.models.layers.ExactLinear.forward", torch.nn.Linear.forward)
    outputs = model.to("meta")(batch)
    sum(model.losses(outputs, batch).values()).backward()
    assert outputs.predictions[-1].boxes.shape == (2, 64, 7)


@pytest.mark.parametrize(("recipe", "overrides"), [*GUIDED.items(), ("faster-rcnn", RCNN)])
def test_mixed_precision_leaves_boxes_in_float32(recipe, overrides):
    model = build(recipe, overrides)
    batch = batch_for(model, {}, {})
    with torch.autocast("cpu", torch.bfloat16):
        batch = batch if model.is_2d else model.image.with_boxes(batch)
        outputs = model(batch)
    sum(model.losses(outputs, batch).values()).backward()
    assert (outputs.regions if model.is_2d else batch.found_2d).dtype == torch.float32
    assert model.decode(outputs, batch).boxes.dtype == torch.float32


def test_a_frame_with_no_photo_is_refused():
    detector = Detector(build("tsff", GUIDED["tsff"]).eval())
    with pytest.raises(InputError, match=r"has no photo.*bundled"):
        detector(render_room()._replace(color=None).frame())


@pytest.mark.parametrize(
    ("override", "rule"),
    [
        ("model.rcnn=null", "either rcnn or detr"),
        ("model.pyramid_level=3", "pyramid_level must be from 0 to 2"),
        ("model.fusion={}", "not an rcnn"),
        ("model.image_votes={}", "no key model.image_votes"),
    ],
)
def test_settings_that_do_not_fit_are_named(override, rule):
    with pytest.raises(InputError, match=rule):
        build("tsff", [*GUIDED["tsff"], override])
