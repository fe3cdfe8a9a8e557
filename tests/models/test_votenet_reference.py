"""VoteNet, its improved form and DeMF-VoteNet against the reference, stage by stage."""

import copy

import numpy as np
import pytest
import torch

from rgbdet import ops
from rgbdet.checkpoints.load import read_model
from rgbdet.geometry.batch import Batch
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
    record,
)


def of_systems(*names):
    return pytest.mark.parametrize("imported", names, indirect=True)


@of_systems("votenet", "votenet_improved", "demf_votenet")
def test_detection(imported):
    _, model, batch, values = imported
    outputs = assert_same_detection(model, batch, values, "cw")
    assert_close(outputs.votes.features[:, ::16], values["vote.features"])
    assert_close(outputs.candidates.features[:, ::16], values["proposal.features"])
    ball = ops.ball_query(outputs.votes.positions, outputs.candidates.positions, 0.3, 16)
    assert np.array_equal(ball, values["proposal.ball"])


@pytest.mark.parametrize(
    ("hash_start", "name", "yaw"), [("bf11f014", "", "ccw"), ("4483c0c0", "_2020", "cw")]
)
def test_published_checkpoints_give_the_reference_boxes(shared, hash_start, name, yaw):
    model = read_model(next(shared.glob(f"checkpoints/*{hash_start}.pth"))).build()
    values = np.load(shared / f"models/vote/votenet_official{name}.npz")
    batch = Batch(torch.from_numpy(values["in.points"]), *torch.zeros(3, 0))
    assert_same_detection(model, batch, values, yaw)


@of_systems("votenet")
def test_backbone_levels(imported):
    _, model, batch, values = imported
    backbone = copy.deepcopy(model.backbone)
    seen = record({**dict(enumerate(backbone.down, 1)), "fp1": backbone.up[0]})
    with torch.inference_mode():
        backbone(batch.points)
    previous = cloud = batch.points[..., :3]
    for number, settings in enumerate(model.settings.points.levels, 1):
        positions, features = seen[number]
        assert torch.equal(
            positions, ops.gather_rows(cloud, torch.tensor(values[f"sa{number}.index"]).long())
        )
        ball = ops.ball_query(previous, positions[:, ::16], settings.radius, settings.neighbours)
        assert np.array_equal(ball, values[f"sa{number}.ball"])
        assert_close(features[:, ::16], values[f"sa{number}.features"])
        previous = positions
    assert_close(seen["fp1"][:, ::16], values["fp1.features"])


@of_systems("demf_votenet")
def test_image_stream_and_fusion(imported):
    _, model, batch, values = imported
    model = copy.deepcopy(model)
    stream, layer = model.image, model.fusion.layers[0]
    seen = record(
        {
            "resnet": stream.backbone,
            "neck": stream.neck,
            "encoder": stream,
            "token_layer0": stream.encoder.layers[0],
            "box_embedding": model.fusion.embeddings[0],
            "after_self": layer.add_self,
            "after_cross": layer.add_cross,
            "after_ffn": layer,
        }
    )
    stream.encoder.layers[0].register_forward_pre_hook(lambda _, inputs: seen.update(position=inputs[1]))
    with torch.inference_mode():
        outputs = model(batch)

    image = seen["encoder"]
    assert_close(
        stream.backbone.normalised(batch.images, batch.image_sizes)[..., ::8, ::8], values["image.normalised"]
    )
    assert np.array_equal(image.shapes, values["image.level_hw"])
    assert np.array_equal(image.is_padding, values["image.token_is_padding"])
    assert_close(image.valid_ratios, values["image.valid_ratios"])
    for level, resnet in enumerate(seen["resnet"]):
        assert_close(resnet[:, ::128], values[f"image.resnet.{level}"])
    is_photo = image._replace(tokens=~image.is_padding[..., None]).maps()
    for level, (neck, encoded) in enumerate(zip(seen["neck"], image.maps(), strict=True)):
        assert_close(neck[:, ::32], values[f"image.neck.{level}"])
        assert_close(
            encoded[:, ::32] * is_photo[level], values[f"image.encoder.{level}"] * is_photo[level].numpy()
        )
    is_valid = ~image.is_padding[:, ::32].numpy()
    tokens = {
        "position": seen["position"],
        "reference": image.on_levels(image.cell_centres()),
        "layer0": seen["token_layer0"],
    }
    for name, ours in tokens.items():
        assert_close(ours[:, ::32][is_valid], values[f"image.token_{name}"][is_valid])

    assert_close(batch.project(outputs.candidates.positions)[0], values["fusion.reference"])
    for name in ("box_embedding", "after_self", "after_cross", "after_ffn"):
        assert_close(seen[name][:, ::16], values[f"fusion.{name}"])


@of_systems("votenet", "votenet_improved", "demf_votenet")
def test_training_pass(imported, shared):
    name, model, batch, values = imported
    model, batch = in_training(model, batch)
    for layer in model.fusion.layers if model.fusion else ():
        layer.eval()
    outputs = model(batch)
    positions = outputs.candidates.positions
    assert_close(outputs.votes.positions, values["train.vote.xyz"], 1e-4)
    assert torch.equal(
        positions,
        ops.gather_rows(outputs.votes.positions, torch.tensor(values["train.proposal.index"]).long()),
    )
    assert_same_heads(model, outputs, values, "train.", 1e-3)

    assert_same_targets(outputs, batch.truth, values, "train.", must_be_inside=name != "votenet")
    assert_same_losses(model.losses(outputs, batch), values, "train.").backward()
    assert_same_gradient_norms(model, values, shared, name)
