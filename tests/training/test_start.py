import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbdet import Boxes, Detector, InputError
from rgbdet.checkpoints.native import save_model
from rgbdet.data.datasets import open_dataset
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe
from rgbdet.training.start import resolve, starting_model
from rgbdet.workflows.train import train
from tests.scenes import NARROW, render_room, write_dataset
from tests.training.recipes import DENSE, DETR, FUSED


def relabelled(seed, labels, sizes):
    room = render_room(seed)
    array = np.c_[room.boxes.centers, sizes, room.boxes.yaws]
    return room._replace(
        boxes=Boxes.from_labels(array, labels, upright_from_camera=room.boxes.upright_from_camera)
    )


def test_fine_tuning_replaces_only_what_belongs_to_new_classes(tiny_model, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rgbdet"), "propagate", True)
    caplog.set_level(logging.INFO, "rgbdet")
    rooms = [
        relabelled(0, ["bin", "crate"], [(1, 1, 1), (0.4, 0.3, 0.2)]),
        relabelled(1, ["crate", "bin"], [(0.6, 0.5, 0.4), (1, 1, 1)]),
    ]
    recipe, source = resolve("finetune", ["seed=5", "keep_classes=false"], tiny_model)
    model = starting_model(recipe, open_dataset(write_dataset(tmp_path, rooms), "train"), source)

    assert model.classes == ("bin", "crate")
    assert "afresh for: bin" in caplog.text
    assert np.allclose(model.heads[0].coding.mean_sizes[1], [0.5, 0.4, 0.3])
    ours, theirs = model.own_state(), source.tensors
    assert ours["heads.0.classifier.weight"][1].equal(theirs["heads.0.classifier.weight"][0])
    assert not ours["heads.0.classifier.weight"][0].equal(theirs["heads.0.classifier.weight"][0])
    assert ours["heads.0.regressor.weight"][:27].equal(theirs["heads.0.regressor.weight"][:27])
    changed = {key.split(".")[2] for key in ours if not ours[key].equal(theirs[key])}
    assert changed == {"classifier", "regressor", "coding"}


def test_one_class_trains_and_its_name_is_predicted(tiny_model, tmp_path):
    dataset = write_dataset(
        tmp_path / "rooms", [relabelled(seed, ["stół"] * 2, np.ones((2, 3))) for seed in range(2)]
    )
    weights = train(
        "finetune", dataset, tmp_path / "run", start=tiny_model, overrides=["epochs=2", "keep_classes=false"]
    ).weights
    assert set(Detector.load(weights)(render_room().frame(), min_score=0).labels) == {"stół"}


def test_an_untrained_image_stream_is_never_frozen(rooms, tmp_path):
    with pytest.raises(InputError, match="Train deformable-detr"):
        train("demf-votenet", rooms, tmp_path, overrides=[*FUSED, DETR[0]])


def test_a_backbone_that_does_not_fit_is_named(rooms, tmp_path, random_backbones):
    with pytest.raises(InputError, match=r"test_resnet cannot give the stages \[7, 11\]"):
        train("bundled", rooms, tmp_path / "run", overrides=[*DENSE, "model.image.stages=[7,11]"])


def test_a_2d_detector_is_fine_tuned_at_its_own_rates(tmp_path):
    save_model(
        build_model(load_recipe("deformable-detr", DETR).model, ["crate"]), tmp_path / "2d.safetensors"
    )
    recipe, _ = resolve("finetune", ["clip_norm=1"], tmp_path / "2d.safetensors")
    assert (recipe.learning_rate, recipe.rate_factors["backbone"], recipe.clip_norm) == (0.0002, 0.1, 1)


def test_frames_with_no_box_one_box_or_a_hundred_all_train(tmp_path, random_backbones):
    rooms = [render_room(seed, objects=count) for seed, count in enumerate((0, 1, 100))]
    dataset = write_dataset(tmp_path / "rooms", rooms)
    (dataset / "color/001.jpg").unlink()
    weights = train(
        "bundled", dataset, tmp_path / "run", overrides=[*DENSE, "epochs=2", "batch_size=1"]
    ).weights
    assert all(tensor.isfinite().all() for tensor in Detector.load(weights).model.own_state().values())


def test_the_frozen_backbone_runs_once_a_photo(rooms, tmp_path, random_backbones, monkeypatch):
    from rgbdet.models.image.stream import FrozenBackbone

    calls, frozen_maps = [], FrozenBackbone.frozen_maps

    def counted(self, images, sizes):
        calls.extend([torch.is_inference_mode_enabled()] * len(images))
        return frozen_maps(self, images, sizes)

    monkeypatch.setattr(FrozenBackbone, "frozen_maps", counted)
    train("bundled", rooms, tmp_path / "run", overrides=[*DENSE, "epochs=5", "augment.photo_variants=1"])
    # Each of four photos, one trial of the backbone, and one to measure whether they fit.
    assert calls.count(False) == 6


def test_a_dataset_with_no_box_is_refused(tmp_path):
    rooms = [render_room(seed) for seed in range(2)]
    dataset = write_dataset(
        tmp_path / "rooms", [room._replace(boxes=replace(room.boxes[:0])) for room in rooms]
    )
    (dataset / "classes.txt").write_text("crate")
    with pytest.raises(InputError, match="no box to learn from"):
        train("votenet", dataset, tmp_path / "run", overrides=NARROW)
