"""ImVoteNet and its Faster R-CNN against the reference, stage by stage."""

import numpy as np
import pytest
import torch

from rgbdet import ops
from rgbdet.checkpoints.load import read_model
from rgbdet.models.fusion.boxes_2d import Boxes2d
from rgbdet.models.rcnn.boxes import pixel_scale
from rgbdet.models.votenet import voting_losses
from tests.models.vote_reference import (
    assert_same_detection,
    assert_same_heads,
    assert_same_losses,
    assert_same_targets,
    in_training,
)
from tests.reference import (
    assert_close,
    assert_same_gradient_norms,
    stand_in_state,
)

both = pytest.mark.parametrize("imported", ["imvotenet", "imvotenet_improved"], indirect=True)
first = pytest.mark.parametrize("imported", ["imvotenet"], indirect=True)


def with_their_boxes(batch, values, prefix=""):
    boxes = [torch.from_numpy(values[f"{prefix}in.boxes_2d.{b}"]) for b in range(2)]
    found = torch.nn.utils.rnn.pad_sequence(boxes, batch_first=True).to(batch.points.dtype)
    found[..., :4] /= pixel_scale(batch)
    return batch._replace(found_2d=found)


def choose_as_they_did(model, values, monkeypatch, prefix=""):
    choice = torch.from_numpy(values[f"{prefix}in.choice"]).long()
    monkeypatch.setattr(model.image_votes, "choose", lambda _: choice)


def assert_same_set(ours, theirs):
    differences = (ours[:, None] - torch.from_numpy(theirs)[:, : ours.shape[1]]).abs().amax(-1)
    assert len(ours) == len(theirs)
    assert (differences.amin(0) < 0.01).float().mean() >= 0.98


@first
@torch.inference_mode()
def test_the_2d_detector(imported):
    _, model, batch, values = imported
    detector, backbone = model.image.detector, model.image.detector.image.backbone
    normalised = backbone.normalised(batch.images, batch.image_sizes)
    assert_close(normalised.flip(1)[..., ::8, ::8], values["image.normalised"])
    for level, features in enumerate(backbone(batch.images, batch.image_sizes)):
        assert_close(features[:, ::256], values[f"image.resnet.{level}"])
    pyramid = detector.image.maps(batch)
    for level, features in enumerate(pyramid):
        assert_close(features[:, ::128], values[f"image.fpn.{level}"])

    outputs = detector(batch._replace(frozen_maps=pyramid))
    for name, ours in (("cls", outputs.rpn.logits), ("reg", outputs.rpn.deltas)):
        for level, part in list(enumerate(ours.split(outputs.rpn.level_counts, dim=1)))[2:]:
            assert_close(part.flatten(1), values[f"rpn.{name}.{level}"].transpose(0, 2, 3, 1).reshape(2, -1))
    regions = torch.from_numpy(values["roi.boxes"])
    logits, deltas = detector.regions(pyramid, regions[:, 1:].expand(2, -1, -1))
    own = regions[:, 0].long(), torch.arange(len(regions))
    assert_close(logits[own], values["roi.cls"])
    assert_close((deltas[own] / detector.regions.delta_scales).flatten(1), values["roi.reg"])

    found = model.image.with_boxes(batch).found_2d
    found[..., :4] *= pixel_scale(batch)
    for b in range(2):
        assert_same_set(outputs.regions[b][outputs.exists[b]], values[f"rpn.proposals.{b}"])
        assert_same_set(found[b], values[f"detector.boxes_2d.{b}"])
        assert_close(found[b, :, 4], values[f"detector.boxes_2d.{b}"][:, 4])


def test_the_2d_detector_is_imported_alone(shared, tmp_path):
    state = stand_in_state(shared, "imvotenet")
    alone = {key: tensor for key, tensor in state.items() if key.startswith("img_") and "img_mlp" not in key}
    torch.save({"state_dict": alone}, tmp_path / "2d.pth")
    model = read_model(tmp_path / "2d.pth").build()
    (tmp_path / "2d.pth").unlink()
    assert model.is_2d and len(model.classes) == 10
    assert model.image.backbone.network.conv1.weight.equal(state["img_backbone.conv1.weight"].flip(1))


@both
def test_cues_and_the_choice_among_them(imported):
    _, model, batch, values = imported
    batch = with_their_boxes(batch, values)
    seeds = ops.gather_rows(batch.points[..., :3], torch.from_numpy(values["seed.index"]).long())
    cues, is_valid = model.image_votes.cues(seeds, Boxes2d.of(batch, 0.1, 10), batch)
    assert np.array_equal(is_valid, values["cues.valid"])
    assert_close(torch.cat([cues[..., :15], cues[..., 15:].flip(-1)], dim=-1), values["cues.values"])

    # The first sample has more valid entries than seeds, and the second fewer.
    many, few = model.image_votes.choose(is_valid)
    assert is_valid[0, many].all() and len(many.unique()) == 1024 and not many.equal(many.sort().values)
    count = int(is_valid[1].sum())
    assert np.array_equal(few[:count], values["in.choice"][1, :count])
    assert few[count:].max() < 1024 and not is_valid[1, few[count:]].any() and len(few.unique()) == 1024


@both
def test_detection(imported, monkeypatch):
    _, model, batch, values = imported
    choose_as_they_did(model, values, monkeypatch)
    outputs = assert_same_detection(model, with_their_boxes(batch, values), values, "cw")
    assert_close(outputs.seeds.features[:, ::16, 256:], values["cues.features"])
    assert_close(outputs.votes.features[:, ::16], values["vote.features"])
    assert_close(outputs.candidates.features[:, ::16], values["proposal.features"])


@both
def test_training_pass(imported, shared, monkeypatch):
    name, model, batch, values = imported
    model, batch = in_training(model, batch)
    choose_as_they_did(model, values, monkeypatch, "train.")
    monkeypatch.setattr("rgbdet.models.fusion.image_votes.drop_half", lambda exists: exists)
    outputs = model(with_their_boxes(batch, values, "train."))
    towers = zip(
        ("joint", "pts", "img"), (outputs, *outputs.towers), (model.heads, *model.towers), strict=True
    )
    for tower, each, heads in towers:
        assert_close(each.votes.positions, values[f"train.{tower}.vote.xyz"], 1e-4)
        index = torch.from_numpy(values[f"train.{tower}.proposal.index"]).long()
        assert each.candidates.positions.equal(ops.gather_rows(each.votes.positions, index))
        assert_same_losses(voting_losses(each, heads, batch.truth), values, f"train.{tower}.")
    assert_same_heads(model, outputs, values, "train.joint.", 1e-3)
    assert_same_targets(outputs, batch.truth, values, "train.joint.", must_be_inside=name != "imvotenet")
    assert_same_losses(model.losses(outputs, batch), values, "train.").backward()
    assert_same_gradient_norms(model, values, shared, name)
