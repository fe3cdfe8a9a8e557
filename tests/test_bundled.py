"""The model that ships, on the example frame and on real ones."""

from pathlib import Path

import pytest
from msgspec import structs
from torch.testing import assert_close

from rgbdet import Detector, Frame, box_iou
from rgbdet.checkpoints.catalogue import BUNDLED_FILE
from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.io.labels import read_labels
from rgbdet.models.image.backbone import BackboneUnavailableError
from rgbdet.training.recipe import load_recipe

ROOM = Path(__file__).parents[1] / "examples/room"
FURNITURE = "bed,table,sofa,chair,toilet,desk,dresser,night_stand,bookshelf,bathtub"


@pytest.fixture(scope="module")
def detector():
    try:
        return Detector.load(points_only_fallback=False)
    except BackboneUnavailableError:
        pytest.skip("needs DINOv2 from Hugging Face")


def assert_finds(boxes, labels):
    truth = read_labels(ROOM / "labels.json")
    for label in labels:
        found, true = (each.array[[name == label for name in each.labels]] for each in (boxes, truth))
        assert len(found) == 1 and box_iou(found, true).max() > 0.25, label


def test_it_is_small_and_is_its_recipes_model():
    assert BUNDLED_FILE.stat().st_size < 10_000_000
    assert structs.replace(read_model().settings, naming=None) == load_recipe("bundled").model


def test_it_finds_the_examples_furniture(detector):
    frame = Frame.read(ROOM / "depth.png", ROOM / "color.jpg", ROOM / "camera.json")
    boxes = detector(frame, classes=FURNITURE)
    assert_finds(boxes, ["bed", "chair", "bookshelf", "night_stand"])
    assert len(boxes) <= 5 and boxes.notes == ()


def test_it_finds_more_than_furniture(detector):
    boxes = detector(Frame.read(ROOM / "depth.png", ROOM / "color.jpg", ROOM / "camera.json"))
    assert {"lamp", "monitor", "picture", "curtain", "object"} <= set(boxes.labels)


def test_it_finds_furniture_from_points_alone():
    blind = Detector(read_model().build_without_image())
    assert_finds(blind(Frame.read(ROOM / "depth.png", None, ROOM / "camera.json")), ["bed", "chair"])


def test_it_scores_on_real_frames(detector, shared):
    dataset = open_dataset(shared / "data/nyu")
    indices = range(0, len(dataset), 10)
    found = detector(map(dataset.frame, indices), min_score=0)
    assert score_boxes(found, list(map(dataset.boxes, indices)), dataset.classes).summary()["mAP@0.25"] > 55


def test_the_fast_one_has_the_same_weights_and_finds_the_examples_furniture(detector):
    fast = Detector.load("bundled-fast")
    assert_close(fast.model.own_state(), detector.model.own_state(), rtol=0, atol=0)
    assert fast.model.settings.inputs.image_limits == [224, 168]
    assert_finds(fast(Frame.read(ROOM / "depth.png", ROOM / "color.jpg", ROOM / "camera.json")), ["bed"])
