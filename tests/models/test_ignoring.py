"""Regions to ignore and classes without labels are neither learnt as background nor scored."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbdet import Boxes
from rgbdet.data.datasets import open_dataset
from rgbdet.data.sample import collate
from rgbdet.data.training_frames import AugmentSettings, TrainingFrames
from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.batch import IGNORED
from rgbdet.io.labels import read_labels, write_labels
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe
from tests.scenes import NARROW, SIZES, render_room, write_dataset
from tests.training.recipes import DENSE, DETR, RCNN, SPARSE

EVERYWHERE = Boxes.from_labels([[0, 0, 0, 90, 90, 90, 0]], ["crate"], boxes_2d=[[-1, -1, 999, 999]])
BACKGROUND_TERMS = {
    "votenet": ([*NARROW, "model.refiner={count: 8}"], ["objectness", "refined_fit"]),
    "bundled": (DENSE, ["seed_class", "objectness", "refined_fit"]),
    "fcaf3d": (SPARSE, ["class"]),
    "deformable-detr": (DETR, ["class"]),
    "faster-rcnn": (RCNN, ["class"]),
}


@pytest.mark.parametrize("name", BACKGROUND_TERMS)
@pytest.mark.parametrize("kind", ["background", "ignored", "unlabelled"])
def test_only_background_is_learnt_as_background(name, kind, tmp_path, random_backbones):
    overrides, terms = BACKGROUND_TERMS[name]
    room = render_room()
    everywhere = replace(EVERYWHERE, upright_from_camera=room.boxes.upright_from_camera)
    changes = {"ignored": {"ignored": everywhere}, "unlabelled": {"unlabelled": tuple(SIZES)}}.get(kind, {})
    folder = write_dataset(tmp_path / "data", [room])
    (folder / "classes.txt").write_text("\n".join(SIZES))
    write_labels(next((folder / "labels").iterdir()), replace(room.boxes[:0], **changes))
    torch.manual_seed(0)
    model = build_model(load_recipe(name, overrides).model, list(SIZES))
    frames = TrainingFrames(open_dataset(folder, "all"), model.settings.inputs, AugmentSettings(), "optional")
    batch = collate([frames.sample(0)[0]], 32)
    assert (batch.truth.labels == IGNORED).sum() == (kind == "ignored")
    losses = model.losses(model(batch), batch)
    assert [bool(losses[term] > 0) for term in terms] == [kind == "background"] * len(terms)


def test_a_label_file_keeps_ids_regions_and_unlabelled_classes(tmp_path):
    rows = [[n, 2, 0, 1, 1, 1, 0] for n in range(3)]
    boxes = replace(Boxes.from_labels(rows, ["a", "b", "c"]), ids=np.array([7, 8, 9]), unlabelled=("d",))
    write_labels(tmp_path / "a.json", boxes.ignoring(np.array([False, True, False])))
    read = read_labels(tmp_path / "a.json")
    assert (read.labels, [box.id for box in read], read.unlabelled) == (["a", "c"], [7, 9], ("d",))
    assert (read.ignored.array.tolist(), read.ignored.ids.tolist()) == ([rows[1]], [8])


@pytest.mark.parametrize(("kind", "expected"), [("plain", 50), ("ignored", 100), ("unlabelled", 100)])
def test_a_detection_that_cannot_be_judged_is_not_a_false_positive(kind, expected):
    both = Boxes.from_labels([[5, 2, 0, 1, 1, 1, 0], [0, 2, 0, 1, 1, 1, 0]], ["a", "a"], [0.9, 0.8])
    truth = {
        "plain": both[1:],
        "ignored": both.ignoring(np.array([True, False])),
        "unlabelled": replace(both[1:], unlabelled=("a",)),
    }[kind]
    assert score_boxes([both], [truth], ["a"]).summary()["mAP@0.25"] == expected


@pytest.mark.parametrize("categories", [{"a": 0, "b": 1}, {"DontCare": -1, "a": 0, "b": 1}])
def test_mmdetection3ds_label_of_minus_one_is_a_region_to_ignore(tmp_path, categories):
    instances = [{"bbox_3d": [n, 2, 0, 1, 1, 1, 0], "bbox_label_3d": n} for n in (1, -1, 0)]
    frame = {"lidar_points": {"lidar_path": "7.bin", "num_pts_feats": 6}, "instances": instances}
    content = {"metainfo": {"categories": categories}, "data_list": [frame]}
    (path := tmp_path / "my_infos_val.pkl").write_bytes(pickle.dumps(content))
    dataset = open_dataset(path, "val")
    assert (dataset.classes, dataset.boxes(0).labels) == (("a", "b"), ["b", "a"])
    assert dataset.boxes(0).ignored.centers.tolist() == [[-1, 2, 0]]
