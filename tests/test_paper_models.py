"""The shipped `demf-small` and `tsff-small`."""

from pathlib import Path

import pytest
from msgspec import structs

from rgbdet import Detector, Frame, box_iou
from rgbdet.checkpoints.catalogue import PAPER_MODELS, locate
from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.io.labels import read_labels
from rgbdet.models.image.backbone import BackboneUnavailableError
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.train import train
from tests.scenes import write_dataset

ROOM = Path(__file__).parents[1] / "examples/room"


@pytest.fixture(scope="module", params=PAPER_MODELS)
def detector(request):
    try:
        return Detector.load(request.param)
    except BackboneUnavailableError:
        pytest.skip("needs DINOv2 from Hugging Face")


@pytest.mark.parametrize("name", PAPER_MODELS)
def test_it_is_small_and_is_its_recipes_model(name):
    stored = read_model(name)
    assert locate(name).stat().st_size <= 5_000_000 and len(stored.classes) == 10
    assert stored.settings.refiner is None
    if name == "tsff-small":
        assert structs.replace(stored.settings, detector_classes=None) == load_recipe(name).model
    else:
        assert stored.settings == load_recipe(name, ["model.fusion.ensemble=false"]).model


def test_it_finds_the_examples_bed_and_chair(detector):
    boxes = detector(Frame.read(ROOM / "depth.png", ROOM / "color.jpg", ROOM / "camera.json"))
    truth = read_labels(ROOM / "labels.json")
    for label in ("bed", "chair"):
        found, true = (each.array[[name == label for name in each.labels]] for each in (boxes, truth))
        assert len(found) and box_iou(found, true).max() > 0.25, label


def test_it_scores_on_real_frames(detector, shared):
    dataset = open_dataset(shared / "data/nyu")
    indices = range(0, len(dataset), 20)
    found = detector(map(dataset.frame, indices), min_score=0)
    assert score_boxes(found, list(map(dataset.boxes, indices)), dataset.classes).summary()["mAP@0.25"] > 40


def test_it_is_fine_tuned_with_its_classes_kept(detector, tmp_path):
    frames = write_dataset(tmp_path / "frames", 2)
    run = train("finetune", frames, tmp_path / "run", start=detector.name, overrides=["epochs=1"])
    tuned = Detector.load(run.weights)
    assert tuned.classes == (*detector.classes, "crate", "floor lamp")
    assert len(tuned(open_dataset(frames).frame(0), min_score=0))
