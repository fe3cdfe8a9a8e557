"""FCAF3D and DeMF-FCAF3D, narrowed, on synthetic rooms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rgbdet import Detector, Frame, InputError
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.models.sparse.head import decode_boxes
from tests.models.test_systems import EMPTY_BOX, NO_BOX, build, losses_with_finite_gradients
from tests.scenes import render_room
from tests.training.recipes import DETR, SPARSE, SPARSE_FUSED

SYSTEMS = {"fcaf3d": SPARSE, "demf-fcaf3d": [*SPARSE_FUSED, DETR[0]]}
NO_POINTS = {"points": np.zeros((3000, 3), np.float32)}
OUT_OF_REACH = {"points": np.full((3000, 3), 1e7, np.float32)}


@pytest.fixture(params=SYSTEMS)
def model(request):
    return build(request.param, [*SYSTEMS[request.param], "model.selection.min_objectness=0"])


def batch_for(model, *changes):
    inputs, room = model.settings.inputs, render_room()
    drawn = Sample.draw(
        room.frame(), inputs.points, np.random.default_rng(0), with_photo=True, with_colors=True
    )
    drawn = replace(drawn, boxes=room.boxes.array, labels=room.boxes.class_ids)
    samples = [fit_to_model(replace(drawn, **change), inputs) for change in changes]
    return collate(samples, inputs.pad_to)


def test_batches_with_little_to_find(model):
    for changes in ((NO_BOX, {}), (EMPTY_BOX, EMPTY_BOX), (NO_POINTS, {}), (OUT_OF_REACH, {}), (NO_POINTS,)):
        losses_with_finite_gradients(model, batch_for(model, *changes))
    terms = losses_with_finite_gradients(model, batch_for(model, NO_BOX, NO_BOX))
    assert {name.removeprefix("fused_") for name, term in terms.items() if term != 0} == {"class"}


@torch.inference_mode()
def test_a_frames_boxes_do_not_depend_on_its_batch(model):
    def detect(*changes):
        batch = batch_for(model, *changes)
        return model.decode(model.eval()(batch), batch)

    model.sparse.max_voxels = 500
    alone, together = detect({}), detect(OUT_OF_REACH, NO_POINTS, {})
    assert alone.kept.any() and not together.kept[0].any() and not detect(OUT_OF_REACH).kept.any()
    assert_close(*(found.scores[-1][found.kept[-1]].sort().values for found in (alone, together)))


def test_mixed_precision_leaves_metres_alone(model):
    batch = batch_for(model, {}, {})
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(batch)
    assert mixed.predicted.positions.equal(model(batch).predicted.positions)
    assert {part.dtype for predicted in (mixed.predicted, *mixed.fused) for part in predicted} == {
        torch.float32
    }
    sum(model.losses(mixed, batch).values()).backward()
    assert model.backbone.stem.kernel.grad.isfinite().all()


def test_square_and_very_thin_boxes_have_finite_gradients():
    code = torch.tensor([[1.0] * 6 + [0, 0], [1.0] * 6 + [200, 0]], requires_grad=True)
    boxes = decode_boxes(torch.zeros(3), code)
    assert boxes[0].tolist() == [0, 0, 0, 2, 2, 2, 0]
    assert torch.autograd.grad(boxes.sum(), code)[0].isfinite().all()


def test_colours_come_from_a_photo_or_a_cloud_as_bytes_or_floats_and_are_needed():
    detector = Detector(build("fcaf3d", [*SPARSE, "model.selection.min_objectness=0"]).eval())
    frame = render_room().frame()

    def scores(colors):
        cloud = Frame.from_points(frame.points, point_colors=colors, upright_from_camera=np.eye(3))
        return detector(cloud, min_score=0).scores.tolist()

    from_photo = detector(frame, min_score=0).scores.tolist()
    assert from_photo == scores(frame.point_colors) == scores(frame.point_colors / 255)
    assert from_photo != scores(255 - frame.point_colors)
    with pytest.raises(InputError, match="has no colour"):
        scores(None)


def test_a_frame_without_readings_has_no_boxes(model):
    room = render_room()
    assert len(Detector(model.eval())(Frame(0 * room.depth, room.color, room.camera), min_score=0)) == 0


@pytest.mark.parametrize(
    ("override", "rule"),
    [
        ("model.inputs.colors=false", r"inputs\.colors"),
        ("model.sparse.blocks=[1]", "sparse: widths and blocks"),
    ],
)
def test_settings_that_do_not_fit_are_named(override, rule):
    with pytest.raises(InputError, match=rule):
        build("fcaf3d", [override])
