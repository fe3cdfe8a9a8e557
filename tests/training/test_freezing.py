"""Frozen parts, and the recipe that trains a refiner alone."""

from safetensors.torch import load_file

from rgbdet import Detector
from rgbdet.models.points.pointnet import PointNet
from rgbdet.training.step import Stepper
from rgbdet.workflows.train import train
from tests.scenes import render_room

QUICK = ["epochs=2", "resources.precision=float32"]


def changed_parts(before, after):
    before, after = load_file(before), load_file(after)
    keys = (key for key in after if "mean_sizes" not in key)
    return {key.partition(".")[0] for key in keys if key not in before or not after[key].equal(before[key])}


def test_frozen_parts_keep_their_weights_and_statistics(rooms, tiny_model, tmp_path):
    overrides = [*QUICK, "freeze=[backbone,voting]"]
    trained = train("finetune", rooms, tmp_path / "run", start=tiny_model, overrides=overrides, device="cpu")
    assert changed_parts(tiny_model, trained.weights) == {"heads"}


def test_a_refiner_is_added_and_trained_without_running_the_first_stage(
    rooms, tiny_model, tmp_path, monkeypatch
):
    step = Stepper.step

    def step_without_backbone(*arguments):
        with monkeypatch.context() as patch:
            patch.delattr(PointNet, "forward")
            return step(*arguments)

    monkeypatch.setattr(Stepper, "step", step_without_backbone)
    trained = train("refiner", rooms, tmp_path / "run", start=tiny_model, overrides=QUICK, device="cpu")
    assert changed_parts(tiny_model, trained.weights) == {"refiner"}
    assert load_file(trained.weights)["refiner.convolutions.1.num_batches_tracked"] > 0
    assert 0 < len(Detector.load(trained.weights, device="cpu")(render_room().frame(), min_score=0)) <= 2 * 48
