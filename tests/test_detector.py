from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from rgbdet import Boxes, Detector, Frame, InputError, box_iou
from rgbdet.checkpoints.native import save_model
from rgbdet.data.sample import Sample
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import BackboneUnavailableError, fetch_weights
from rgbdet.training.recipe import load_recipe
from tests.scenes import SIZES, render_room, write_dataset
from tests.training.recipes import DENSE, DETR, FUSED


def untrained(recipe, overrides):
    torch.manual_seed(0)
    model = build_model(load_recipe(recipe, overrides).model, list(SIZES)).eval()
    for head in model.heads:
        head.regressor.bias.data[3:6] += 0.8
    return model


def without_photo(room):
    return Frame(room.depth, None, room.camera)


def test_a_frame_gives_the_same_boxes_alone_in_a_batch_and_from_threads(monkeypatch):
    detector = Detector(untrained("demf-votenet", [*FUSED, DETR[0]]))
    sizes = [(128, 96), (128, 96), (130, 96), (96, 128), (128, 96)]
    frames = [render_room(seed, size).frame() for seed, size in enumerate(sizes)]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda frame: detector(frame, min_score=0), frames))
    batches = []
    detector.model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0].points)))
    monkeypatch.setattr("rgbdet.detector.CPU_BATCH", 16)
    for one, batched in zip(alone, detector(frames, min_score=0), strict=True):
        assert len(one) == len(batched) > 0
        rows = [np.c_[boxes.array, boxes.scores, boxes.class_ids] for boxes in (one, batched)]
        assert np.abs(rows[0][:, None] - rows[1]).max(-1).min(1).max() < 1e-4
    assert batches == [3, 1, 1]


@pytest.mark.parametrize(("same_object_iou", "labels"), [(0.25, ["crate"]), (0.6, ["crate", "floor lamp"])])
def test_a_model_may_show_two_objects_in_one_place(same_object_iou, labels):
    model = untrained("demf-votenet", [*FUSED, DETR[0], f"model.selection.same_object_iou={same_object_iou}"])
    seated, chair = [0, 2, 0.2, 0.6, 0.6, 1.3, 0], [0, 2.1, 0, 0.6, 0.6, 0.9, 0]
    found = Boxes.from_labels([seated, chair, seated], ["crate", "floor lamp", "bed"], [0.9, 0.8, 0.7])
    assert Detector(model).shown(found).labels == labels


def test_a_person_sees_one_box_an_object_best_first(tiny_model):
    detector, frame = Detector.load(tiny_model), render_room().frame()
    shown, every = detector(frame), detector(frame, min_score=0)
    assert 1 < len(shown) < len(every)
    assert set(shown) <= set(every)
    assert np.triu(box_iou(shown.array, shown.array), 1).max() <= 0.25
    assert (np.diff(shown.scores) <= 0).all() and shown.scores.min() >= 0.1
    assert list(detector(frame, min_score=0, seed=1)) != list(every)


def test_empty_depth_gives_no_boxes_and_says_why(tiny_model):
    room = render_room()
    boxes = Detector.load(tiny_model)(Frame(0 * room.depth, room.color, room.camera), min_score=0)
    assert len(boxes) == 0 and "no points" in boxes.notes[0]


def test_points_reach_the_model_in_random_order():
    points = np.random.default_rng(0).uniform(-2, 2, (20000, 3)) + np.array([0, 4, 0])
    frame = Frame.from_points(points[points[:, 0].argsort()], up=(0, 0, 1))
    drawn = Sample.draw(frame, 20000, np.random.default_rng(0), with_photo=False).points
    assert abs(np.corrcoef(np.arange(20000), drawn[:, 0])[0, 1]) < 0.05


def test_a_model_that_needs_a_photo_names_one_that_does_not():
    with pytest.raises(InputError, match="bundled or votenet"):
        Detector(untrained("demf-votenet", [*FUSED, DETR[0]]))(without_photo(render_room()))


def test_without_its_backbone_a_model_detects_from_points_and_says_so(
    tmp_path, random_backbones, monkeypatch, run_command
):
    save_model(untrained("bundled", DENSE), path := tmp_path / "model.safetensors")
    room, dataset = render_room(), write_dataset(tmp_path / "rooms", 2)
    blind = Detector.load(path)(without_photo(room), min_score=0)
    assert "no photo" in blind.notes[0]

    def unavailable(name):
        raise BackboneUnavailableError(f"{name} could not be fetched.")

    monkeypatch.setattr("rgbdet.models.image.backbone.fetch_weights", unavailable)
    assert list(Detector.load(path)(room.frame(), min_score=0)) == list(blind) != []
    status, printed, messages = run_command("detect", dataset, "--model", path, "--json")
    assert status == 0 and "points alone" in printed and "points alone" in messages
    assert run_command("evaluate", dataset, "--model", path)[0] == 2
    assert run_command("train", "finetune", dataset, "--from", path, "--out", tmp_path / "run")[0] == 2


def test_a_cached_backbone_is_not_asked_for_again(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", offline)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda **_: None)
    with pytest.raises(BackboneUnavailableError, match="timm/resnet18"):
        fetch_weights("resnet18.a1_in1k")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda **_: "cached.safetensors")
    assert fetch_weights("resnet18.a1_in1k") == "cached.safetensors"


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_a_device_that_is_not_there_is_refused(tiny_model, device):
    with pytest.raises(InputError, match="device"):
        Detector.load(tiny_model, device=device)


def test_backbones_are_fetched_at_a_pinned_revision(monkeypatch):
    asked, newest = [], "ab" * 20

    def cached(repo_id, filename, revision):
        asked.append(revision)
        return f"snapshots/{revision or newest}/{filename}"

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", cached)
    fetch_weights(load_recipe("bundled").pin_backbone().model.image.backbone)
    assert len(asked) == 1 and len(asked[0]) == 40
    other = load_recipe("bundled", ["model.image.backbone=resnet18.a1_in1k"]).pin_backbone()
    fetch_weights(other.model.image.backbone)
    assert asked[1:] == [None, newest]
