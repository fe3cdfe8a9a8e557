"""The recipes that stand on a frozen 2D detector, narrowed, learn a few frames."""

import pytest

from rgbdet import Detector
from rgbdet.data.datasets import open_dataset
from rgbdet.workflows.evaluate import evaluate_models
from rgbdet.workflows.train import train
from tests.scenes import NARROW, write_dataset
from tests.training.recipes import DETR, FUSED, MEMORISE, RCNN

STAGES = {
    "faster-rcnn": (RCNN, {"tsff": NARROW, "imvotenet": NARROW, "imvotenet-improved": NARROW}),
    "deformable-detr": (DETR, {"imvotenet-detr": NARROW, "imvotenet-demf": FUSED}),
}


@pytest.mark.parametrize("detector", STAGES)
def test_both_stages_learn(tmp_path, random_backbones, detector):
    rooms, (narrow, recipes) = write_dataset(tmp_path / "rooms", 3), STAGES[detector]
    epochs = 350 if detector == "faster-rcnn" else 250
    overrides = [*narrow, *MEMORISE, f"epochs={epochs}", "learning_rate=0.003"]
    first = train(detector, rooms, tmp_path / detector, overrides=overrides)
    assert first.scores["2D mAP@0.5"] >= 90
    learnt = Detector.load(first.weights).model.state_dict()

    for recipe, narrow in recipes.items():
        # With fewer steps, a processor's rounding decides whether the last object is learnt.
        overrides = [*narrow, *MEMORISE, "epochs=360", "learning_rate=0.02"]
        second = train(recipe, rooms, tmp_path / recipe, start=first.weights, overrides=overrides)
        assert second.scores["mAP@0.25"] >= 90, recipe
        trained = Detector.load(second.weights)
        frozen = trained.model.image.detector.state_dict()
        assert all(tensor.equal(frozen[key]) for key, tensor in learnt.items())
        if recipe == "tsff":
            trained.model.constraint.settings.min_score = 1
            with_no_2d_box = evaluate_models(open_dataset(rooms), [trained]).summary()
            assert with_no_2d_box["mAP@0.25"] >= 75
