"""Starting, caching and fine-tuning the recipes that freeze a 2D detector."""

import pytest
import torch

from rgbdet import Detector, InputError
from rgbdet.checkpoints.native import save_model
from rgbdet.data.datasets import open_dataset
from rgbdet.models.build import build_model
from rgbdet.models.faster_rcnn import FasterRcnn
from rgbdet.training.recipe import load_recipe
from rgbdet.training.start import resolve, starting_model
from rgbdet.workflows.train import train
from tests.scenes import NARROW, SIZES, render_room
from tests.training.recipes import DETR, FUSED, GUIDED, RCNN, SPARSE


@pytest.fixture
def saved(tmp_path):
    def save(recipe, overrides, classes=tuple(SIZES)):
        path = tmp_path / f"{recipe}.safetensors"
        save_model(build_model(load_recipe(recipe, overrides).model, classes), path)
        return path

    return save


@pytest.mark.parametrize("recipe", GUIDED)
def test_an_untrained_2d_detector_is_never_frozen(rooms, tmp_path, saved, recipe):
    # DeMF-VoteNet has the image stream of a 2D detector, and not its decoder.
    for start in (None, saved("demf-votenet", [*FUSED, DETR[0]])):
        with pytest.raises(InputError, match="2D detector that has to be trained first"):
            train(recipe, rooms, tmp_path / "run", start=start, overrides=GUIDED[recipe])


@pytest.mark.parametrize("gib", [1, 0])
def test_the_2d_detector_runs_once_a_photo(rooms, tmp_path, saved, monkeypatch, gib):
    calls, decode = [], FasterRcnn.decode

    def counted(self, outputs, batch):
        calls.extend([torch.is_inference_mode_enabled()] * len(batch.images))
        return decode(self, outputs, batch)

    monkeypatch.setattr(FasterRcnn, "decode", counted)
    overrides = [*NARROW, "epochs=4", "validations=1", f"resources.feature_cache_gib={gib}"]
    train("tsff", rooms, tmp_path / "run", start=saved("faster-rcnn", RCNN), overrides=overrides)
    # Each of four photos, and one to measure whether they fit.
    assert calls.count(False) == 5


def test_either_2d_detector_serves(rooms, saved):
    recipe, source = resolve("tsff", NARROW, saved("deformable-detr", DETR))
    model = starting_model(recipe, open_dataset(rooms, "train"), source)
    assert model.image.detector.queries.equal(source.tensors["queries"])
    assert len(Detector(model.eval())(render_room().frame(), min_score=0)) > 0


@pytest.mark.parametrize("recipe", GUIDED)
def test_in_fine_tuning_the_2d_detector_keeps_its_own_classes(rooms, tmp_path, saved, recipe):
    old = ("${oc.env:HOME}", "crate", "???")
    start = saved(recipe, GUIDED[recipe], old)
    weights = train("finetune", rooms, tmp_path / "run", start=start, overrides=["epochs=1"]).weights
    before, after = (Detector.load(each).model for each in (start, weights))
    assert (after.classes, after.image.classes) == ((*old, "floor lamp"), old)
    assert all(
        tensor.equal(after.image.state_dict()[key]) for key, tensor in before.image.state_dict().items()
    )
    assert not hasattr(after, "constraint") or not after.constraint.knows_all


def test_faster_rcnn_is_fine_tuned_at_its_own_rates_and_keeps_known_rows(rooms, saved):
    recipe, source = resolve("finetune", [], saved("faster-rcnn", RCNN, ["bin", "bed", "crate"]))
    model = starting_model(recipe, open_dataset(rooms, "train"), source)
    assert recipe.learning_rate == 0.0001
    assert model.regions.classifier.weight[[0, 2]].equal(source.tensors["regions.classifier.weight"][[2, 3]])
    assert model.regions.regressor.weight[:4].equal(source.tensors["regions.regressor.weight"][8:])


def test_training_on_drops_fcaf3ds_mirrored_suppression(saved):
    recipe, source = resolve("finetune", [], saved("fcaf3d", [*SPARSE, "model.sparse.mirrored_overlap=true"]))
    assert source.settings.sparse.mirrored_overlap and not recipe.model.sparse.mirrored_overlap
