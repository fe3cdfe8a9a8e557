"""The papers' recipes at the size for a CPU, whose image streams read a frozen public backbone."""

import pytest
import torch

from rgbdet import Detector, InputError
from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_dataset
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import Backbone
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.train import train
from tests.scenes import NARROW

IMAGE = [
    "model.image={backbone: test_resnet, stages: [1, 2], width: 16}",
    "model.inputs.image_limits=[96,64]",
]
BRIEF = ["epochs=2", "augment.photo_variants=1", "validations=1"]


def test_a_pyramid_halves_each_level(random_backbones):
    model = build_model(load_recipe("demf-small", IMAGE).model, ["crate"])
    maps = model.image.frozen_maps(torch.zeros(1, 3, 40, 96), torch.tensor([[96, 40]]))
    assert [level.shape[2:] for level in model.image.levels(maps)] == [(10, 24), (5, 12), (3, 6), (2, 3)]
    assert model.image.strides == [4, 8, 16, 32]


def test_a_2d_detector_and_tsff_share_stored_features_and_store_no_backbone(
    rooms, tmp_path, random_backbones, monkeypatch
):
    common = [*BRIEF, f"resources.feature_folder={tmp_path / 'maps'}"]
    first = train("faster-rcnn-small", rooms, tmp_path / "2d", overrides=[*IMAGE, *common]).weights
    photos, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda *call: photos.append(call[1].any()) or forward(*call))
    second = train("tsff-small", rooms, tmp_path / "3d", start=first, overrides=[*NARROW, *common]).weights
    assert not any(photos)

    detector_2d, tsff = read_model(first).tensors, read_model(second).tensors
    assert not [key for key in [*detector_2d, *tsff] if "image.backbone" in key]
    assert all(tsff[f"image.detector.{key}"].equal(tensor) for key, tensor in detector_2d.items())
    assert len(Detector.load(second)(open_dataset(rooms).frame(0), min_score=0))


def test_tsff_small_names_the_2d_detector_that_it_needs(rooms, tmp_path, random_backbones):
    with pytest.raises(InputError, match="Train faster-rcnn-small"):
        train("tsff-small", rooms, tmp_path / "run", overrides=[*IMAGE, *NARROW])


def test_one_part_starts_from_another_model(rooms, tmp_path, random_backbones):
    donor = train("votenet-small", rooms, tmp_path / "donor", overrides=[*NARROW, *BRIEF]).weights
    overrides = [
        *NARROW,
        *IMAGE,
        *BRIEF,
        f"parts_from.backbone={donor}",
        "freeze=[backbone, voting]",
        "seed=1",
    ]
    theirs = read_model(donor).tensors
    ours = read_model(train("demf-small", rooms, tmp_path / "run", overrides=overrides).weights).tensors
    assert all(ours[key].equal(theirs[key]) for key in theirs if key.startswith("backbone."))
    assert not ours["voting.offset.weight"].equal(theirs["voting.offset.weight"])

    for change, message in (
        (f"parts_from.spine={donor}", "no part of this model"),
        (f"parts_from.fusion={donor}", "has no fusion"),
    ):
        with pytest.raises(InputError, match=message):
            train("demf-small", rooms, tmp_path / "other", overrides=[*overrides, change])
