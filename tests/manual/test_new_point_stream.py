"""The example of docs/extending.md: a user's own system trains, is stored, detects and is fine-tuned."""

from pathlib import Path

import pytest

from examples import new_point_stream
from examples.new_point_stream import PatchDemf
from rgbdet import Detector, Frame, InputError, box_iou
from rgbdet.workflows.explain import explain
from rgbdet.workflows.train import train
from tests.scenes import render_room, write_dataset
from tests.training.recipes import DENSE, MEMORISE


def test_it_is_under_50_lines():
    assert len(Path(new_point_stream.__file__).read_text().splitlines()) < 50


def test_it_learns_and_its_file_opens_only_with_its_class(tmp_path, random_backbones, run_command):
    room, run = render_room(), tmp_path / "run"
    rooms = write_dataset(tmp_path / "rooms", [room] * 2)
    overrides = [*DENSE, *MEMORISE, "augment.photo_variants=1", "augment.degrade.no_photo=0"]
    overrides += ["epochs=200", "learning_rate=0.01"]
    assert train("bundled", rooms, run, overrides=overrides, system=PatchDemf).scores["mAP@0.25"] >= 90

    detector = Detector.load(run, system=PatchDemf)
    boxes = detector(room.frame(), min_score=0.3)
    for true, overlaps in zip(room.boxes, box_iou(room.boxes.array, boxes.array), strict=True):
        assert overlaps.max() > 0.25 and boxes.labels[overlaps.argmax()] == true.label
    blind = detector(Frame(room.depth, None, room.camera), min_score=0.3)
    assert blind.scores.tolist() != boxes.scores.tolist()
    assert explain(detector, room.frame()).samples is not None

    train("finetune", rooms, tmp_path / "tuned", start=run, overrides=["epochs=1"], system=PatchDemf)
    assert isinstance(Detector.load(tmp_path / "tuned", system=PatchDemf).model, PatchDemf)

    status, _, errors = run_command("detect", rooms, "--model", run)
    assert status == 2 and "PatchDemf" in errors and "system=" in errors
    with pytest.raises(InputError, match="PatchDemf"):
        Detector.load(run, system=type("Another", (PatchDemf,), {}))
