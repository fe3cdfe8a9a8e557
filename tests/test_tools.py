"""The programs that make the bundled model's data and its refiner, in miniature."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from rgbdet import Detector, ops
from rgbdet.data.datasets import open_dataset
from tests.scenes import write_dataset

TOOLS = Path(__file__).parents[1] / "tools"


def run_tool(name, *arguments, **constants):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend((TOOLS / name).parent)
        patch.setattr("sys.argv", [name, *map(str, arguments)])
        main = runpy.run_path(str(TOOLS / name))["main"]
        main.__globals__.update(constants)
        main()


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    run_tool("rooms/render.py", folder, "--frames", 12)
    return open_dataset(folder, "train")


def pixels_in_boxes(frame, boxes):
    rows, columns = np.indices(frame.depth.shape)
    points = frame.camera.unproject(columns, rows, frame.depth) @ frame.upright_from_camera.T
    is_inside = ops.points_in_boxes(torch.tensor(points).view(1, -1, 3), torch.tensor(boxes.array)[None])[0]
    return is_inside.view(-1, *rows.shape).numpy() & (points[..., 2] > frame.floor + 0.1)


def test_rendered_boxes_hold_points_and_stand_on_one_floor(rendered):
    frames = [(rendered.frame(index), rendered.boxes(index)) for index in range(len(rendered))]
    assert sum(len(boxes) for _, boxes in frames) > 20
    for frame, boxes in frames:
        if len(boxes):
            assert pixels_in_boxes(frame, boxes).any((1, 2)).all()
            assert np.ptp(boxes.array[:, 2] - boxes.array[:, 5] / 2) < 0.3


def test_a_model_gains_a_refiner_and_keeps_its_first_stage(tiny_model, tmp_path):
    rooms, out = write_dataset(tmp_path / "rooms", 3), tmp_path / "refined.safetensors"
    run_tool("train_refiner.py", tiny_model, out, rooms, "--steps", 2, FEWEST_SAMPLES=4, FRAMES=8)
    before, after = (Detector.load(path).model.state_dict() for path in (tiny_model, out))
    assert all(after[name].equal(tensor) for name, tensor in before.items())
    assert after["refiner.convolutions.1.num_batches_tracked"] == 2
