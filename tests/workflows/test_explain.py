import json

import numpy as np
import pytest
import torch
from PIL import Image

from rgbdet import Detector, Frame, InputError
from rgbdet.geometry.camera import project
from rgbdet.geometry.tiling import NEAR_REACH
from rgbdet.workflows.explain import explain
from tests.models.test_systems import build
from tests.rooms import CAMERA, coded_photo, render_depth, tilt
from tests.scenes import render_room, write_dataset
from tests.training.recipes import DENSE, DETR, FUSED, GUIDED, RCNN, SPARSE_FUSED


def test_samples_belong_to_their_box_and_lie_on_the_photo(random_backbones):
    model, frame = build("bundled", DENSE).eval(), render_room().frame()
    # Each box is then centred on its candidate, and each sample is at the reference point.
    regressors = [head.regressor for head in model.heads]
    for layer in (*regressors, model.refiner.correction, model.fusion.layers[0].cross_attention.offsets):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    explanation = explain(Detector(model), frame, min_score=0.01)
    assert list(explanation.boxes) == list(Detector(model)(frame, min_score=0.01))
    centres = (project(frame.projection, explanation.boxes.centers) + 0.5) / (128, 96)
    is_seen = ((centres >= 0) & (centres <= 1)).all(1)
    assert is_seen.sum() > 2
    for (reference, places, weights), centre, seen in zip(explanation.samples, centres, is_seen, strict=True):
        assert np.allclose(reference, centre.clip(0, 1), atol=1e-4) and np.allclose(places, reference)
        assert weights.sum() == pytest.approx(int(seen))


def test_a_hall_is_explained_by_its_near_part():
    depth = render_depth(tilt(8), 1.7, room=((-9, -1, 0), (9, 16, 5)))
    hall = Frame(depth, coded_photo(), CAMERA, up=tilt(8), depth_unit="mm")
    seeds = explain(Detector(build("tsff", GUIDED["tsff"]).eval()), hall).votes.seeds
    assert len(hall.tiles()) > 1 and 4 < seeds[:, 1].max() < NEAR_REACH


def test_each_2d_box_shows_the_votes_within_it():
    frame = render_room().frame()
    votes = explain(Detector(build("tsff", GUIDED["tsff"]).eval()), frame).votes
    places = ((project(frame.projection, votes.votes) + 0.5) / (128, 96)).clip(0.01, 0.99)
    assert any(box.is_copied.any() for box in votes.in_boxes)
    for box in votes.in_boxes:
        assert np.array_equal(
            box.is_copied, ((box.corners[:2] <= places) & (places <= box.corners[2:])).all(1)
        )


@pytest.mark.parametrize(
    ("recipe", "overrides", "kinds"),
    [
        ("tsff", GUIDED["tsff"], ["votes"]),
        ("tsff", [*GUIDED["tsff"], "model.constraint.min_score=1"], ["votes"]),
        ("imvotenet-demf", GUIDED["imvotenet-demf"], ["samples", "votes"]),
        ("demf-votenet", [*FUSED, "model.image=null"], ["votes"]),
        ("demf-fcaf3d", [*SPARSE_FUSED, DETR[0]], ["samples"]),
    ],
)
def test_the_command_draws_what_the_model_has(run_command, tmp_path, recipe, overrides, kinds):
    Detector(build(recipe, overrides)).save(tmp_path / "model")
    rooms = write_dataset(tmp_path / "rooms", 2)
    (rooms / "color/001.jpg").unlink()
    options = ["--model", tmp_path / "model", "--min-score", 0.1, "--json"]
    status, printed, messages = run_command("explain", rooms, "--out", tmp_path / "out", *options)
    assert status == 2 and "1 of 2 frames were skipped" in messages
    pictures = json.loads(printed)["pictures"]
    assert pictures == [str(tmp_path / f"out/000-{kind}.png") for kind in kinds]
    assert all(np.asarray(Image.open(path)).std() > 10 for path in pictures)


def test_a_model_with_nothing_to_show_is_refused():
    with pytest.raises(InputError, match="neither votes nor DeMF"):
        explain(Detector(build("faster-rcnn", RCNN)), render_room().frame())
