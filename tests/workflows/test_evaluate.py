from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rgbdet.data.datasets import Dataset
from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.camera import Camera
from rgbdet.io.output_folder import OutputFolder
from rgbdet.workflows.evaluate import evaluate_models
from rgbdet.workflows.report import write_report
from tests.evaluation.test_scores import cubes, rectangles


class Listed(Dataset):
    """Frames that are only their index, with a record of how they were read."""

    root, classes = Path("rooms"), ("bed", "night_stand")

    def __init__(self, truths):
        self.truths, self.names, self.reads = truths, [f"f{index}" for index in range(len(truths))], []

    def frame(self, index, *, color=True, up=None):
        self.reads.append((index, color, up))
        return SimpleNamespace(index=index)

    def boxes(self, index):
        return self.truths[index]


@dataclass
class Scripted:
    """A detector whose boxes are a function of the frame's index and the seed."""

    detect: object
    name: str = "scripted"
    classes: tuple = Listed.classes
    is_2d: bool = False
    uses_photo: bool = False

    def shown(self, boxes):
        return boxes

    def stream(self, frames, *, min_score, seed):
        assert min_score == 0
        return (self.detect(frame.index, seed) for frame in frames)


def beds(count):
    return Listed([cubes([3 * index], ["bed"]) for index in range(count)])


def finder(*counts):
    """Under seed k, it finds the beds of the first `counts[k]` frames."""
    return Scripted(lambda index, seed: cubes([3 * index], ["bed"])[: int(index < counts[seed])])


def test_models_and_seeds_give_each_best_and_mean_from_one_reading():
    dataset = beds(80)
    summary = evaluate_models(dataset, [finder(8, 24), finder(80, 48)], seeds=2, up="auto").summary()
    assert [(trial["model"], trial["seed"], trial["mAP@0.25"]) for trial in summary["trials"]] == [
        ("scripted (1)", 0, 10),
        ("scripted (1)", 1, 30),
        ("scripted (2)", 0, 100),
        ("scripted (2)", 1, 60),
    ]
    assert [(each["best"]["mAP@0.5"], each["mean"]["mAP@0.5"]) for each in summary["models"]] == [
        (30, 20),
        (100, 80),
    ]
    assert summary["best"]["mAP@0.25"] == 100
    assert summary["mAP@0.25"] == summary["mean"]["mAP@0.25"] == summary["classes"]["bed"]["AP@0.25"] == 50
    assert summary["trials"][1]["confusion"][0] == [24, 0, 56]
    assert sorted(dataset.reads) == [(index, False, "auto") for index in range(80)]


def test_class_names_match_whatever_their_case_and_spacing():
    dataset = Listed([cubes([0, 5], ["night_stand", "bed"])])
    found = cubes([0, 9], ["Night stand", "lamp"])
    summary = evaluate_models(dataset, [Scripted(lambda *_: found, classes=found.classes)]).summary()
    figures = {name: each["AP@0.5"] for name, each in summary["classes"].items()}
    assert figures == {"bed": 0, "night_stand": 100, "lamp": None}


def test_notes_are_counted_by_frame():
    def detect(index, _seed):
        return replace(cubes([], []), notes=("No photo.",) if index else ())

    assert evaluate_models(beds(3), [Scripted(detect)] * 2).notes() == ["2 of 3 frames: No photo."]


def test_a_2d_model_is_scored_on_rectangles(tmp_path):
    truth = replace(cubes([0, 5], ["bed", "bed"]), boxes_2d=np.array([[0, 0, 9, 9], [20, 0, 29, 9]]))
    dataset, model = (
        Listed([truth]),
        Scripted(lambda *_: rectangles([(0, 0, 9, 8)]), is_2d=True, uses_photo=True),
    )
    evaluation = evaluate_models(dataset, [model])
    assert evaluation.summary()["2D mAP@0.5"] == 50
    assert dataset.reads == [(0, True, None)]
    write_report(evaluation, OutputFolder(tmp_path))
    assert {path.name for path in tmp_path.glob("*.png")} == {"precision-recall.png", "confusion.png"}


def test_a_label_without_a_2d_box_is_projected_into_the_photo():
    camera = Camera(40, 30, fx=50, fy=50, cx=20, cy=15)
    frame = Frame(np.full((30, 40), 3.0), np.zeros((30, 40, 3), np.uint8), camera, up=(0, -1, 0))
    dataset, frame.index = beds(1), 0
    dataset.frame = lambda *_, **__: frame
    model = Scripted(lambda *_: rectangles([(10, 5, 30, 25)]), is_2d=True, uses_photo=True)
    assert evaluate_models(dataset, [model]).summary()["2D mAP@0.5"] == 100


@pytest.mark.parametrize(
    ("dataset", "detectors", "message"),
    [
        (beds(1), [Scripted(None), Scripted(None, is_2d=True)], "mix 2D and 3D"),
        (beds(1), [Scripted(None, classes=("crate",))], "detects crate, but rooms is labelled with bed"),
        (Listed([rectangles([(5, 0, 5, 9)])]), [Scripted(None, is_2d=True)], "has a true 2D box"),
        (Listed([cubes([], [])]), [Scripted(None)], "has a true box"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_frame_is_read(dataset, detectors, message):
    with pytest.raises(InputError, match=message):
        evaluate_models(dataset, detectors)
    assert not dataset.reads
