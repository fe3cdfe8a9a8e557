"""Fine-tuning that keeps the old classes, with the network frozen or not, from boxes or from clicks."""

import json
import logging

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import normalize

from rgbdet import Boxes, Detector, Frame, InputError
from rgbdet.data.datasets import open_dataset
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.geometry.camera import project
from rgbdet.io.labels import read_labels
from rgbdet.models.dense.added import class_logits
from rgbdet.models.dense.naming import Naming
from rgbdet.models.settings.parts import NamingSettings
from rgbdet.training.completion import Completed, Completer
from rgbdet.training.teaching import Examples, _fit_class
from rgbdet.workflows.train import train
from tests.scenes import render_room, write_dataset

QUICK = ["epochs=1", "resources.precision=float32"]


@pytest.fixture(autouse=True)
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rgbdet"), "propagate", True)
    caplog.set_level(logging.INFO, "rgbdet")


def write_clicked(folder, label="bin", more=()):
    """Three frames with no stated split, each with a rectangle around its one object."""
    rooms = [render_room(seed, objects=1) for seed in (0, 2, 4)]
    write_dataset(folder, rooms)
    for path, room in zip(sorted((folder / "labels").iterdir()), rooms, strict=True):
        rectangle = with_boxes_2d(room.boxes, room.frame()).boxes_2d[0].tolist()
        path.write_text(json.dumps({"boxes": [{"label": label, "box_2d": rectangle}, *more]}))
    for split in ("train", "val"):
        (folder / f"{split}.txt").unlink()
    return folder


def is_unchanged(before, after):
    before, after = load_file(before), load_file(after)
    return all(tensor.equal(after[key]) for key, tensor in before.items() if not key.startswith("added."))


def test_clicks_teach_a_class_and_leave_the_network_as_it_was(named_file, tmp_path, caplog):
    clicked = write_clicked(tmp_path / "clicked", more=[{"label": "bin", "point_2d": [500, 3]}])
    weights = train("finetune", clicked, tmp_path / "run", start=named_file).weights
    assert "001.json: box 2 ('bin') hit nothing: it is outside the photo" in caplog.text
    assert "3 of 6 clicks gave a box" in caplog.text
    assert len(list((tmp_path / "run/clicks").glob("*.png"))) == 3
    assert read_labels(tmp_path / "run/clicks/000.json").labels == ["bin"]
    assert is_unchanged(named_file, weights)

    detector, room = Detector.load(weights), render_room()
    assert set(detector(room.frame(), min_score=0).labels) == {"bed", "sofa", "bin"}
    assert set(detector(room.frame(), min_score=0, classes="bins,kettle").labels) == {"bin", "kettle"}
    bare = Frame(room.depth, None, room.camera)
    without_photo = detector(bare, min_score=0)
    assert list(without_photo) == list(Detector.load(named_file)(bare, min_score=0))
    assert "cannot show the taught classes: bin" in without_photo.notes[-1]

    train("finetune", clicked, tmp_path / "run", start=named_file)
    assert "already finished" in caplog.text
    (clicked / "labels/000.json").write_text('{"boxes": []}')
    with pytest.raises(InputError, match="holds another run"):
        train("finetune", clicked, tmp_path / "run", start=named_file)


def test_a_point_teaches_even_where_no_candidate_matches(named_file, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("rgbdet.training.teaching._MIN_MATCH", 1)
    monkeypatch.setattr("rgbdet.training.completion._one_per_object", lambda _: room.boxes)
    room = render_room(objects=1)
    clicked = write_dataset(tmp_path / "clicked", [room])
    click = {"label": "bin", "point_2d": project(room.frame().projection, room.boxes.centers[0]).tolist()}
    (clicked / "labels/000.json").write_text(json.dumps({"boxes": [click]}))
    trained = train("finetune", clicked, tmp_path / "run", start=named_file)
    assert "proposes only 0 of the 1 objects of 'bin'" in caplog.text and list(trained.scores["classes"]) == [
        "bin"
    ]
    assert read_labels(tmp_path / "run/clicks/000.json").array == pytest.approx(room.boxes.array, abs=1e-5)
    assert load_file(trained.weights)["added.prototypes"].any()


def test_boxes_train_a_refiner_of_their_own_and_lessons_add_up(named_file, rooms, tmp_path, caplog):
    first = train(
        "finetune", write_clicked(tmp_path / "sofas", "Sofas"), tmp_path / "first", start=named_file
    )
    second = train("finetune", rooms, tmp_path / "second", start=first.weights, overrides=QUICK)
    assert is_unchanged(first.weights, second.weights) and set(second.scores["classes"]) == {
        "crate",
        "floor lamp",
    }
    before, after = load_file(first.weights), load_file(second.weights)
    assert after["added.prototypes"][:1].equal(before["added.prototypes"])
    assert not after["taught_refiners.0.hidden.weight"].equal(after["refiner.hidden.weight"])
    found = Detector.load(second.weights)(render_room().frame(), min_score=0)
    assert found.classes == ("bed", "sofa", "crate", "floor lamp") and set(found.labels) == set(found.classes)
    pairs = list(zip(found.labels, found.data["candidate"].tolist(), strict=True))
    assert len(set(pairs)) == len(pairs)
    train("finetune", rooms, tmp_path / "second", start=first.weights, overrides=QUICK)
    assert "already finished" in caplog.text

    whole = train(
        "finetune", rooms, tmp_path / "whole", start=second.weights, overrides=[*QUICK, "whole_model=true"]
    )
    model = Detector.load(whole.weights).model
    assert model.classes == found.classes and model.can_find_by_text and model.added is None
    assert not is_unchanged(named_file, whole.weights)


def test_clicks_train_any_model_and_one_setting_drops_the_old_classes(tiny_model, tmp_path):
    clicked = write_clicked(tmp_path / "clicked")
    for name, setting, classes in (
        ("kept", [], ("crate", "floor lamp", "bin")),
        ("own", ["keep_classes=false"], ("bin",)),
    ):
        weights = train(
            "finetune", clicked, tmp_path / name, start=tiny_model, overrides=QUICK + setting
        ).weights
        assert Detector.load(weights).classes == classes
    sizes = (
        load_file(each)["heads.0.coding.mean_sizes"]
        for each in (tiny_model, tmp_path / "kept/last.safetensors")
    )
    assert next(sizes).equal(next(sizes)[:2])


def test_clicks_that_all_miss_are_refused_with_their_pictures(named_file, tmp_path):
    clicked = write_clicked(tmp_path / "clicked")
    for path in (clicked / "labels").iterdir():
        path.write_text('{"boxes": [{"label": "bin", "point_2d": [-40, 3]}]}')
    with pytest.raises(InputError, match="no box to learn from"):
        train("finetune", clicked, tmp_path / "run", start=named_file)
    assert (tmp_path / "run/clicks/000.png").is_file()


def test_old_objects_become_labels_or_regions_to_ignore(tiny_model, tmp_path):
    room = render_room(0, objects=1)
    dataset = open_dataset(write_dataset(tmp_path / "rooms", [room]), "train")
    rows = [room.boxes.array[0], *([x, 3, -1, 1, 1, 1, 0] for x in (2, 4, 6))]
    found = Boxes.from_labels(
        rows, ["floor lamp"] * 4, [0.9, 0.8, 0.06, 0.01], upright_from_camera=room.boxes.upright_from_camera
    )

    class Sure(Detector):
        def __call__(self, frame, min_score):
            return found

    completer = Completer(Sure(Detector.load(tiny_model).model), dataset.classes, keeps_classes=True)
    completer.add(dataset, ["floor lamp"])
    completer.completed.save(tmp_path / "labels.json")
    boxes = Completed.read(tmp_path / "labels.json").applied_to(dataset).boxes(0)
    # The first is the user's crate under an old name, and the last is background.
    assert boxes.labels == ["crate", "floor lamp"] and boxes.centers[1, 0] == 2
    assert boxes.ignored.centers[:, 0].tolist() == [4]


@pytest.mark.parametrize("frames", [1, 8])
def test_a_class_is_told_from_a_lookalike_in_its_frames(frames):
    torch.manual_seed(0)
    naming = Naming(NamingSettings(59, 6, 1))
    naming.known.copy_(normalize(torch.randn(6, 64), dim=1))
    own = normalize(torch.randn(64), dim=0)
    kinds = torch.stack([own, normalize(own + 0.9 * naming.known[0], dim=0), *naming.known])

    def views(count):
        return normalize(kinds.repeat(count, 1) + 0.06 * torch.randn(count * len(kinds), 64), dim=1)

    is_own, index = (
        torch.arange(frames * len(kinds)) % len(kinds) == 0,
        torch.arange(frames).repeat_interleave(len(kinds)),
    )
    examples = Examples(
        views(frames), torch.zeros(len(index)), index, is_own.float(), (~is_own).float(), 0 * index
    )
    prototype, bias = _fit_class(naming, examples)
    logits = class_logits(naming.log_odds(views(50), prototype[None]), torch.zeros(()), bias).view(50, -1)
    assert np.mean((logits[:, 0] > 0).numpy()) > 0.9 and np.mean((logits[:, 1:] > 0).numpy()) < 0.03
