"""Both sparse recipes, narrowed, learn a few frames from scratch, and their runs work with every command."""

import json

import numpy as np
import pytest

from rgbdet import Detector, InputError
from rgbdet.checkpoints.native import save_model
from rgbdet.data.datasets import open_dataset
from rgbdet.data.degrade import DegradeSettings
from rgbdet.data.training_frames import AugmentSettings, TrainingFrames
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.camera import project
from rgbdet.geometry.photo import colors_at
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.train import train
from tests.scenes import render_room, write_dataset
from tests.training.recipes import DETR, MEMORISE, SPARSE, SPARSE_FUSED

QUICK = [*MEMORISE, "augment.shift=0", "epochs=120", "learning_rate=0.01"]


@pytest.mark.parametrize("recipe", ["fcaf3d", "demf-fcaf3d"])
def test_a_recipe_learns_and_is_fine_tuned(rooms, tmp_path, run_command, recipe):
    start, narrow = None, SPARSE
    if recipe == "demf-fcaf3d":
        start, narrow = tmp_path / "2d.safetensors", SPARSE_FUSED
        save_model(build_model(load_recipe("deformable-detr", DETR).model, ["crate"]), start)
    trained = train(recipe, rooms, tmp_path / "run", start=start, overrides=[*narrow, *QUICK])
    assert trained.scores["mAP@0.25"] >= 90

    _, printed, _ = run_command("evaluate", rooms, "--model", trained.weights, "--json")
    assert json.loads(printed)["mAP@0.25"] >= 90
    _, printed, _ = run_command("detect", rooms, "--model", trained.weights, "--min-score", 0.1, "--json")
    assert {box["label"] for box in json.loads(printed.splitlines()[0])["boxes"]} == {"crate", "floor lamp"}

    others = write_dataset(tmp_path / "others", 2)
    (others / "classes.txt").write_text("stool\nfloor lamp\ncrate")
    overrides = ["epochs=2", "learning_rate=1e-6"]
    tuned = train("finetune", others, tmp_path / "tuned", start=trained.weights, overrides=overrides)
    assert Detector.load(tuned.weights).classes == ("crate", "floor lamp", "stool")
    assert tuned.scores["mAP@0.25"] >= 75


def test_points_keep_their_colours_pixels_and_boxes_through_a_shift_and_faults(rooms):
    inputs = InputSettings(points=2000, image_limits=[128, 96], colors=True)
    settings = AugmentSettings(shift=0.5, degrade=DegradeSettings(holes=1))
    sample, _ = TrainingFrames(open_dataset(rooms, "train"), inputs, settings, "required").sample(0)
    assert np.array_equal(sample.colors, colors_at(sample.image, project(sample.projection, sample.points)))
    assert np.allclose(sample.boxes[:, 2] - sample.boxes[:, 5] / 2, sample.floor, atol=0.03)


def test_frames_without_colour_are_refused(tmp_path):
    folder = write_dataset(tmp_path / "rooms", [render_room()])
    (folder / "color/000.jpg").unlink()
    with pytest.raises(InputError, match=r"000 of .* needs colour"):
        train("fcaf3d", folder, tmp_path / "run", overrides=SPARSE)


def test_the_papers_schedule():
    for recipe in map(load_recipe, ("fcaf3d", "demf-fcaf3d")):
        factors = [recipe.schedule.factor(epoch, 36) for epoch in (23, 24, 32, 33)]
        assert factors == pytest.approx([1, 0.1, 0.1, 0.01])
        assert not recipe.model.sparse.mirrored_overlap
