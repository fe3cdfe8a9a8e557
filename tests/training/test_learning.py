"""Each recipe, narrowed, learns a few frames from scratch."""

import pytest

from rgbdet import Detector
from rgbdet.workflows.train import train
from tests.scenes import NARROW, render_room
from tests.training.recipes import DENSE, DETR, FUSED, MEMORISE


@pytest.mark.parametrize(
    ("recipe", "narrow", "epochs"),
    [("votenet", NARROW, 700), ("votenet-improved", NARROW, 900), ("bundled", DENSE, 500)],
)
def test_a_recipe_learns(rooms, tmp_path, random_backbones, recipe, narrow, epochs):
    overrides = [*narrow, *MEMORISE, f"epochs={epochs}", "learning_rate=0.02"]
    trained = train(recipe, rooms, tmp_path / "run", overrides=overrides)
    assert trained.scores["mAP@0.25"] >= 90
    assert Detector.load(trained.weights).classes == ("crate", "floor lamp")


def test_the_two_stages_of_demf_learn(rooms, tmp_path, random_backbones):
    overrides = [*DETR, *MEMORISE, "epochs=400", "learning_rate=0.003"]
    first = train("deformable-detr", rooms, tmp_path / "2d", overrides=overrides)
    assert first.scores["2D mAP@0.5"] >= 90
    overrides = [*FUSED, *MEMORISE, "epochs=750", "learning_rate=0.02"]
    second = train("demf-votenet", rooms, tmp_path / "3d", start=first.weights, overrides=overrides)
    assert second.scores["mAP@0.25"] >= 90

    detr, demf = (Detector.load(each.weights) for each in (first, second))
    frozen = demf.model.image.state_dict()
    assert all(tensor.equal(frozen[key]) for key, tensor in detr.model.image.state_dict().items())
    assert detr(render_room().frame()).boxes_2d.shape[1] == 4
