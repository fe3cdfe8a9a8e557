"""What a new user tries first, from ordinary files to boxes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rgbdet
from rgbdet import Detector, Frame
from rgbdet.checkpoints.native import save_model
from rgbdet.io.ply_writer import encode_ply
from rgbdet.models.build import build_model
from rgbdet.models.system import Detections
from rgbdet.training.recipe import load_recipe
from rgbdet.viz.palette import class_colors
from tests.rooms import scan
from tests.scenes import SIZES, render_room, write_dataset
from tests.training.recipes import DENSE, DETR, FUSED

ROOM = Path(__file__).resolve().parents[2] / "examples/room"
CAMERAS = {
    "columns.json": json.dumps(
        {"width": 1280, "height": 720, "intrinsic_matrix": [900, 0, 0, 0, 900, 0, 640, 360, 1]}
    ),
    "ros.yaml": "image_width: 1280\nimage_height: 720\ncamera_matrix:\n  rows: 3\n  cols: 3\n"
    "  data: [900, 0, 640, 0, 900, 360, 0, 0, 1]\n",
}


def save_untrained(path, recipe, overrides=()):
    torch.manual_seed(0)
    model = build_model(load_recipe(recipe, list(overrides)).model, list(SIZES))
    for head in model.heads:
        head.regressor.bias.data[3:6] += 0.8
    save_model(model, path)
    return path


@pytest.fixture
def detect(run_command):
    def run(*arguments):
        status, output, errors = run_command("detect", *arguments, "--json", "--min-score", 0)
        assert status == 0, errors
        return json.loads(output)

    return run


def test_votenet_needs_no_compiler_and_no_gpu_and_stops_quietly_at_a_closed_pipe(tmp_path):
    assert not [path for path in Path(rgbdet.__file__).parent.rglob("*") if path.suffix in (".so", ".pyd")]
    model = save_untrained(tmp_path / "votenet.safetensors", "votenet")
    assert Detector.load(model).model.settings.inputs.points == 20_000
    bare = os.environ | {"PATH": "", "CC": "absent", "CXX": "absent", "CUDA_VISIBLE_DEVICES": ""}
    frames = write_dataset(tmp_path / "frames", [render_room(size=(200, 150))] * 3)
    command = [sys.executable, "-m", "rgbdet", "detect", frames, "--model", model, "--json", "--min-score=0"]
    with subprocess.Popen(command, env=bare, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        boxes = json.loads(process.stdout.readline())["boxes"]
        process.stdout.close()
        assert process.stderr.read() == b""
    assert boxes and np.isfinite([[*box["center"], *box["size"], box["score"]] for box in boxes]).all()


def test_a_gpu_is_refused_where_there_is_none(run_command, tiny_model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    status, output, errors = run_command("detect", ROOM, "--model", tiny_model, "--device", "cuda")
    assert (status, output) == (2, "") and "--device cpu" in errors


def test_a_fusion_model_from_three_ordinary_files(detect, run_command, tmp_path, random_backbones):
    room, depth, photo = render_room(size=(160, 90)), tmp_path / "depth.png", tmp_path / "color.jpg"
    for image, path in ((room.depth, depth), (room.color, photo)):
        Image.fromarray(image.repeat(8, 0).repeat(8, 1)).save(path)
    model, numbers = save_untrained(tmp_path / "a.safetensors", "bundled", DENSE), "900,900,640,360"
    found = detect(depth, "--color", photo, "--camera", numbers, "--model", model)
    assert found["boxes"] and found["notes"] == []
    for name, text in CAMERAS.items():
        (tmp_path / name).write_text(text)
        assert detect(depth, "--color", photo, "--camera", tmp_path / name, "--model", model) == found
    frame = Frame.read(depth=str(depth), color=str(photo), camera=str(tmp_path / "ros.yaml"))
    best = Detector.load(model)(frame, min_score=0)[0]
    assert best.center == pytest.approx(found["boxes"][0]["center"], abs=1e-5)

    blind = detect(depth, "--camera", numbers, "--model", model)
    assert blind["boxes"] and "points alone" in blind["notes"][0]
    needy = save_untrained(tmp_path / "b.safetensors", "demf-votenet", [*FUSED, DETR[0]])
    status, _, errors = run_command("detect", depth, "--camera", numbers, "--model", needy)
    assert status == 2 and "--color" in errors and "bundled or votenet" in errors


def test_every_depth_encoding_and_unit_gives_the_same_boxes(detect, tiny_model, tmp_path):
    depth, options = render_room().depth, ["--camera", "115.2,115.2,63.5,47.5", "--model", tiny_model]
    metres = depth.astype(np.float32) / 1000
    images = {"mm.png": depth, "mm.tiff": depth, "m.tiff": metres, "tum.png": depth * 5}
    for name, image in (images | {"rotated.png": depth << 3 | depth >> 13}).items():
        Image.fromarray(image).save(tmp_path / name)
    np.save(tmp_path / "m.npy", metres)
    expected = detect(tmp_path / "mm.png", *options)["boxes"]
    for name in ("mm.tiff", "m.tiff", "m.npy", "rotated.png"):
        assert detect(tmp_path / name, *options)["boxes"] == expected != []
    assert detect(tmp_path / "tum.png", *options, "--depth-unit", 0.0002)["boxes"] == expected


def test_a_clouds_colours_may_be_bytes_or_floats_but_its_coordinates_must_be_metres(
    run_command, tiny_model, tmp_path
):
    points = render_room().frame().points
    colors = np.random.default_rng(0).integers(0, 256, points.shape, dtype=np.uint8)
    (tmp_path / "bytes.ply").write_bytes(encode_ply(points, colors))
    (tmp_path / "dark.ply").write_bytes(encode_ply(points, colors % 2))
    np.save(tmp_path / "floats.npy", np.c_[points, colors / 255].astype(np.float32))
    as_bytes, as_floats, dark = (
        Frame.read(tmp_path / name).draw_colored_points(500, np.random.default_rng(0))
        for name in ("bytes.ply", "floats.npy", "dark.ply")
    )
    np.testing.assert_array_equal(as_bytes, as_floats)
    np.testing.assert_array_equal(dark[1], as_bytes[1] % 2)

    points = scan()
    np.save(tmp_path / "squeezed.npy", (points - points.min(0)) / np.ptp(points, axis=0))
    _, output, _ = run_command("detect", tmp_path / "squeezed.npy", "--model", tiny_model)
    assert "1 m across" in output and "real metres" in output


def test_the_file_and_the_picture_show_the_same_boxes_over_the_threshold(
    run_command, tiny_model, tmp_path, monkeypatch
):
    detector, chair = Detector.load(tiny_model), [1, 2, -0.6, 0.5, 0.6, 0.9, 0.3]
    rows = torch.tensor([[[0, 4, -1, 2, 1.5, 0.6, 0], [-1, 3, -1, 1.2, 0.8, 0.7, 0], chair]])
    scores, classes = torch.diag(torch.tensor([0.02, 0.6, 0.9]))[None], ("bed", "table", "chair")
    detector.classes, detector.class_columns = classes, np.arange(3)
    monkeypatch.setattr(detector, "infer", lambda *_: Detections(rows, scores, scores > 0))
    monkeypatch.setattr(Detector, "load", lambda *_, **__: detector)

    def saved(min_score):
        assert run_command("detect", ROOM, "--min-score", min_score, "--out", tmp_path)[0] == 0
        pixels = np.asarray(Image.open(tmp_path / "depth.png"))
        drawn = [name for name, color in class_colors([classes]).items() if (pixels == color).all(-1).any()]
        return json.loads((tmp_path / "depth.json").read_text()), drawn

    record, drawn = saved(0.3)
    first, second = record["boxes"]
    assert (first["label"], second["label"], drawn) == ("chair", "table", ["table", "chair"])
    assert (first["score"], second["score"]) == pytest.approx((0.9, 0.6))
    assert [*first["center"], *first["size"], first["yaw"]] == pytest.approx(chair)
    assert record["units"] == {"length": "metres", "angle": "radians"} and "upright" in record["axes"]
    record, drawn = saved(0.95)
    assert record["boxes"] == drawn == []


def test_every_real_sensors_folder_runs_with_no_option(run_command, tiny_model, shared):
    for folder in sorted((shared / "data/sensors").iterdir()):
        status, output, errors = run_command("detect", folder, "--model", tiny_model, "--json")
        inputs = sorted(path.stem for pattern in ("*.depth.png", "*.pcd") for path in folder.glob(pattern))
        assert (status, [json.loads(line)["frame"] for line in output.splitlines()]) == (0, inputs), errors
