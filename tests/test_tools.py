"""The program that trains the bundled model's refiner, in miniature."""

import runpy
from pathlib import Path

import pytest

from rgbdet import Detector
from tests.scenes import write_dataset

TOOLS = Path(__file__).parents[1] / "tools"


def run_tool(name, *arguments, **constants):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend((TOOLS / name).parent)
        patch.setattr("sys.argv", [name, *map(str, arguments)])
        main = runpy.run_path(str(TOOLS / name))["main"]
        main.__globals__.update(constants)
        main()


def test_a_model_gains_a_refiner_and_keeps_its_first_stage(tiny_model, tmp_path):
    rooms, out = write_dataset(tmp_path / "rooms", 3), tmp_path / "refined.safetensors"
    run_tool("train_refiner.py", tiny_model, out, rooms, "--steps", 2, FEWEST_SAMPLES=4, FRAMES=8)
    before, after = (Detector.load(path).model.state_dict() for path in (tiny_model, out))
    assert all(after[name].equal(tensor) for name, tensor in before.items())
    assert after["refiner.convolutions.1.num_batches_tracked"] == 2
