"""The files that the manual's examples speak of, made small and only when one is named."""

import json
import shutil
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from rgbdet.checkpoints.native import save_model
from rgbdet.io.cameras import write_camera
from rgbdet.io.ply_writer import encode_ply
from rgbdet.models.build import build_model
from rgbdet.training.recipe import load_recipe
from tests import miniature
from tests.checkpoints.test_importer import CONFIG, mmdetection3d_state
from tests.manual.pages import ROOT
from tests.named_models import named_model
from tests.scenes import NARROW, SIZES, render_room, write_dataset
from tests.training.recipes import DENSE, DETR, FUSED, GUIDED, RCNN, SPARSE, SPARSE_FUSED
from tests.walks import box_walk, write_walk

NARROWED = {
    "finetune": [],
    "bundled": DENSE,
    "votenet": NARROW,
    "votenet-improved": NARROW,
    "deformable-detr": DETR,
    "demf-votenet": FUSED,
    "faster-rcnn": RCNN,
    "fcaf3d": SPARSE,
    "demf-fcaf3d": SPARSE_FUSED,
    **GUIDED,
}


def write_model(path, recipe="bundled"):
    """An untrained model that is sure of its first class, so that every example has boxes to work on."""
    torch.manual_seed(0)
    model = build_model(load_recipe(recipe, NARROWED[recipe]).model, list(SIZES))
    for head in model.heads:
        objectness = head.quality if recipe == "bundled" else head.objectness
        objectness.bias.data[1] = head.classifier.bias.data[0] = 8
    if model.refiner:
        model.refiner.correction.bias.data[-1] = model.refiner.classifier.bias.data[0] = 8
    path.parent.mkdir(parents=True, exist_ok=True)
    save_model(model, path)
    return path


def write_bundled(path):
    """Stands in for the bundled model, and takes typed names as that does."""
    model = named_model(list(SIZES))
    for head in model.heads:
        head.quality.bias.data[1] = head.classifier.bias.data[0] = 8
    model.refiner.correction.bias.data[-1] = model.refiner.classifier.bias.data[0] = 8
    save_model(model, path)
    return path


def _run(folder, recipe="bundled"):
    write_model(folder / "best.safetensors", recipe)


def _checkpoint(path):
    meta = {"CLASSES": ("table", "sofa"), "config": CONFIG}
    torch.save({"state_dict": mmdetection3d_state(), "meta": meta}, path)


def _unlabelled(folder):
    shutil.rmtree(write_dataset(folder, 3) / "labels")
    for split in ("train", "val"):
        (folder / f"{split}.txt").unlink()


def _clicked(folder):
    _unlabelled(folder)
    for photo in (folder / "color").iterdir():
        shape = {"label": "fan", "points": [[10, 20], [60, 80]], "shape_type": "rectangle"}
        photo.with_suffix(".json").write_text(json.dumps({"shapes": [shape]}))


def _cloud(path):
    frame = render_room().frame()
    path.write_bytes(encode_ply(frame.points, frame.point_colors))


def _walk(kind, path):
    write_walk(kind, path.with_name(f"{path.name}.made"), box_walk(3)).rename(path)


def _sunrgbd(write, folder, **options):
    another = miniature.Shot("kv2/kinect2data/c", "train", [miniature.Thing("sofa")])
    write(folder, [*miniature.shots(), another], **options)


def make_props(names, frame_size):
    """Makes those of these paths that are known and missing. A single frame has `frame_size` pixels."""

    def photo(path):
        Image.fromarray(render_room(size=frame_size).color).save(path)

    makers = {
        "depth.png": lambda path: Image.fromarray(render_room(size=frame_size).depth).save(path),
        "camera.json": lambda path: write_camera(path, render_room(size=frame_size).camera),
        **dict.fromkeys(["color.jpg", "photo.jpg"], photo),
        **dict.fromkeys(["scan.ply", "flat.ply"], _cloud),
        **dict.fromkeys(["frames", "new-frames"], _unlabelled),
        **dict.fromkeys(["DATASET", "NYU", "my-frames", "sunrgbd"], partial(write_dataset, frames=2)),
        **dict.fromkeys(["run", "runs/0"], _run),
        "clicked-frames": _clicked,
        "runs/tsff": partial(_run, recipe="tsff"),
        "work_dirs/votenet/latest.pth": _checkpoint,
        "OFFICIAL_SUNRGBD": partial(_sunrgbd, miniature.write_download),
        "data/sunrgbd": partial(_sunrgbd, miniature.write_mmdet3d, sign=1, as_dict=True),
        "walk.bag": partial(_walk, "ROS 1"),
        "scan.r3d": partial(_walk, "Record3D"),
        "rgbd_dataset_freiburg1_room": partial(_walk, "TUM"),
    }
    for name in names:
        path = Path(name.replace("*", "0"))
        if name.startswith("examples/") and not path.exists():
            shutil.copytree(ROOT / "examples/room", "examples/room")
        elif path.as_posix() in makers and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            makers[path.as_posix()](path)
