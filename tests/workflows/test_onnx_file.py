import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rgbdet import Detector, Frame, InputError, box_iou, ops
from rgbdet.checkpoints.native import save_model
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.geometry.batch import InputSettings
from rgbdet.geometry.depth_map import grid_pixels
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.models.image.backbone import BackboneUnavailableError
from rgbdet.workflows import onnx_file
from rgbdet.workflows.onnx_file.graph import INPUT_NAMES, Outputs, WholeDetector
from rgbdet.workflows.onnx_file.inputs import Inputs
from tests.fast.systems import narrow
from tests.scenes import render_room

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSES = ["chair", "bed", "night_stand"]


def inputs_of(frame):
    camera = frame.camera
    numbers = (
        np.float32([camera.fx, camera.fy, camera.cx, camera.cy]),
        np.float32(frame.upright_from_camera[2]),
    )
    return dict(zip(INPUT_NAMES, (frame.depth.copy(), frame.color, *numbers), strict=True))


def run_inputs(settings, arrays):
    return Inputs(settings, arrays["depth"].shape[::-1])(*map(torch.tensor, arrays.values()))


@pytest.fixture(scope="module")
def frame():
    return Frame.read(*(EXAMPLES / "room" / name for name in ("depth.png", "color.jpg", "camera.json")))


@pytest.fixture(scope="module")
def exported(frame, tmp_path_factory):
    pytest.importorskip("onnxscript")
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    try:
        onnx_file.export_onnx("bundled", path, frame.depth.shape[::-1], classes=CLASSES)
    except BackboneUnavailableError:
        pytest.skip("needs DINOv2 from Hugging Face")
    return path


# One test, since each process that runs a test would export again.
def test_the_bundled_models_file(exported, frame, tmp_path):
    import onnx
    import onnxruntime

    onnx.checker.check_model(model := onnx.load(exported))
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert str(EXAMPLES.parent).encode() not in exported.read_bytes()

    session, inputs = onnxruntime.InferenceSession(exported), inputs_of(frame)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    boxes, scores, labels, upright = session.run(list(Outputs._fields), inputs)
    assert boxes.shape == (128, 7) and (np.diff(scores) <= 0).all() and not boxes[scores == 0].any()
    np.testing.assert_allclose(upright, frame.upright_from_camera, atol=1e-5)
    expected = Detector.load(precision="float32")(frame, classes=CLASSES)
    overlaps = box_iou(expected.array, boxes[: len(expected) + 1])
    assert len(expected) >= 2 and overlaps.max(1).min() > 0.9
    assert [CLASSES[label] for label in labels[overlaps.argmax(1)]] == list(expected.labels)

    for nothing in (0, np.nan, np.inf, -1, 65.535):
        outputs = session.run(None, inputs | {"depth": np.full_like(frame.depth, nothing)})
        assert not any(each.any() for each in outputs[:3])

    np.savez(tmp_path / "frame.npz", **inputs)
    without_torch = (
        "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    )
    command = [
        sys.executable,
        "-c",
        without_torch,
        EXAMPLES / "run_onnx.py",
        exported,
        tmp_path / "frame.npz",
    ]
    assert subprocess.check_output(command, text=True).startswith(f"{CLASSES[labels[0]]} {scores[0]:.2f}")


@pytest.mark.parametrize("limits", [[448, 336], [150, 100], [900, 900]])
def test_the_batch_is_the_one_that_a_frame_gives(frame, limits):
    settings = InputSettings(points=4000, image_limits=limits, pad_to=14)
    batch, _ = run_inputs(settings, inputs_of(frame))
    sample = Sample.draw(frame, 4000, np.random.default_rng(0), with_photo=True)
    expected = collate([fit_to_model(sample, settings)], 14)
    assert_close(batch.image_sizes, expected.image_sizes)
    assert_close(batch.projection, expected.projection, rtol=1e-4, atol=1e-3)
    assert_close(batch.images, expected.images.float(), rtol=0, atol=2)
    assert_close(batch.points, expected.points, rtol=0, atol=1e-4)


def test_depth_that_misses_the_grid_still_gives_the_floor(frame):
    inputs = inputs_of(frame)
    inputs["depth"].flat[grid_pixels(*frame.depth.shape)] = 0
    points = run_inputs(InputSettings(points=4000), inputs)[0].points[0]
    assert abs(points[0, 2] - points[0, 3] - frame.floor) < 0.03


def test_points_far_under_the_floor_do_not_move_it(frame):
    inputs, rng = inputs_of(frame), np.random.default_rng(0)
    inputs["depth"][-60:, 280:360] *= rng.uniform(1.6, 1.62) * np.linspace(1, 1.3, 80, dtype=np.float32)
    points = run_inputs(InputSettings(points=4000), inputs)[0].points[0]
    assert abs(points[0, 2] - points[0, 3] - frame.floor) < 0.03 and points[:, 3].min() > -0.3


@pytest.mark.parametrize("up", [(0, -9.8, 0), (0.3, -1, -0.5), (0, 0, -1), (0, 0, 1)])
def test_the_upright_frame_is_the_usual_one(up):
    inputs = inputs_of(render_room().frame()) | {"up": np.float32(up)}
    np.testing.assert_allclose(
        run_inputs(InputSettings(), inputs)[1], upright_from_up(np.array(up)), atol=1e-6
    )


@pytest.mark.parametrize("name", ["furthest_points", "ball_query", "three_nearest", "suppress"])
def test_an_ops_onnx_form_gives_what_its_definition_does(name):
    torch.manual_seed(0)
    points, centres, scores = torch.rand(2, 200, 3), 1.5 * torch.rand(2, 30, 3), torch.rand(2, 40)
    arguments = {
        "furthest_points": (points, 20),
        "ball_query": (points, centres, 0.25, 6),
        "three_nearest": (points, centres),
        "suppress": (torch.rand(2, 40, 40) < 0.1, scores.round(decimals=1), torch.rand(2, 40) < 0.8),
    }[name]
    definition = getattr(ops, name).definition
    form = getattr(import_module(f"{definition.__module__}.onnx"), name)
    assert torch.equal(form.run(*arguments), definition(*arguments))


def test_no_clamp_has_an_int_and_a_float_bound(frame, named_file):
    """PyTorch's exporter fails on those. This finds them in the typed names' layers without an export."""
    kinds = set()

    class Clamps(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.clamp:
                kinds.add(frozenset(map(type, [*args[1:], *(kwargs or {}).values()])))
            return function(*args, **kwargs or {})

    detector = Detector.load(named_file, precision="float32").with_classes("bed,kettle")
    whole = WholeDetector(detector, frame.depth.shape[::-1])
    with torch.no_grad(), Clamps():
        whole(*map(torch.tensor, inputs_of(frame).values()))
    assert {float} in kinds and {int, float} not in kinds


def test_agreement_counts_boxes_that_differ_or_are_missing():
    boxes, scores, labels = torch.rand(4, 7), torch.tensor([0.9, 0.5, 0.2, 0]), torch.arange(4)
    first = Outputs(boxes, scores, labels, torch.eye(3))
    assert (
        onnx_file.agreement(first, Outputs(boxes.flip(0), scores.flip(0), labels.flip(0), torch.eye(3))) == 1
    )
    assert onnx_file.agreement(first, first._replace(labels=labels.clamp(max=1))) == 4 / 6
    assert onnx_file.agreement(first, first._replace(scores=scores * (scores > 0.3))) == 4 / 5
    assert onnx_file.agreement(first, first._replace(boxes=boxes * torch.nan)) == 0


def test_a_file_that_disagrees_is_not_written(tiny_model, tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(onnx_file, "_convert", lambda *_: b"")
    monkeypatch.setattr(onnx_file, "_agreement_in_runtime", lambda *_: 0.5)
    with pytest.raises(InputError, match="50%"):
        onnx_file.export_onnx(tiny_model, tmp_path / "model.onnx", (64, 48))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("out", "size", "cause"),
    [
        ("model.onnx", "640", "640x480"),
        ("model.onnx", "640x8", "from 32"),
        ("model.onnx", "99999x480", "to 4096"),
        ("model.safetensors", "640x480", "ends in .onnx"),
        ("model.onnx", "640x480", "kind fcaf3d"),
    ],
)
def test_what_cannot_be_exported_is_refused(out, size, cause, run_command, tmp_path):
    pytest.importorskip("onnxscript")
    save_model(narrow("fcaf3d"), path := tmp_path / "sparse.safetensors")
    status, _, errors = run_command("export", path, tmp_path / out, "--size", size)
    assert status == 2 and cause in errors and list(tmp_path.iterdir()) == [path]
