"""Writes what users store, as the installed version does: `python -m tests.released.make FOLDER`.

Each release gets a folder here, named by its version, which is never written again.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from safetensors import safe_open

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.data.sample import Sample, collate
from rgbdet.training.recipe import load_recipe
from rgbdet.training.step import Stepper
from rgbdet.workflows.prepare import prepare
from rgbdet.workflows.train import train
from tests.released.cases import RUNS, SYSTEMS
from tests.released.stand_ins import (
    best_detections,
    build_from_recipe,
    build_stand_in,
    tensor_shapes,
    training_losses,
    write_backbone,
)
from tests.scenes import SIZES, render_room, write_dataset


def write_json(path, value):
    Path(path).write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_prepared(name, seeds, scratch):
    prepare(write_dataset(scratch / name, [render_room(seed, (64, 48)) for seed in seeds]), name)
    shutil.rmtree(f"{name}/pictures")


def write_run(name, arguments, scratch):
    """A run stopped by Ctrl-C in the second of its four steps, and the weights that finishing it gives."""
    real = Stepper.step

    def step(self, number, passes):
        if number == 1:
            signal.raise_signal(signal.SIGINT)
        return real(self, number, passes)

    with patch.object(Stepper, "step", step), suppress(KeyboardInterrupt):
        train(dataset="dataset", out=name, device="cpu", **arguments)
    shutil.rmtree(f"{name}/tensorboard")
    Path(name, ".lock").unlink(missing_ok=True)

    train(dataset="dataset", out=shutil.copytree(name, scratch / name), device="cpu", **arguments)
    Path("finished").mkdir(exist_ok=True)
    shutil.copy(scratch / name / "last.safetensors", f"finished/{name}.safetensors")


def cluttered_sample(seed, count):
    """A room with `count` made-up boxes, so that some of an untrained model's votes land on an object."""
    frame, rng = render_room(seed).frame(), np.random.default_rng(0)
    sample = Sample.draw(frame, 1500, rng, with_photo=True, with_colors=True)
    centers = sample.points[:count] + rng.uniform(-0.5, 0.5, (count, 3))
    array = np.c_[centers, rng.uniform(0.5, 1.2, (count, 3)), rng.uniform(-np.pi, np.pi, count)]
    corners = np.sort(rng.uniform(0, sample.image_size, (count, 2, 2)), axis=1).reshape(-1, 4)
    labels = rng.integers(len(SIZES), size=count)
    return replace(sample, boxes=array, labels=labels, boxes_2d=corners).fitted(96, 64)


def write_batch(path):
    # The counts differ, so that one frame's boxes are padded.
    arrays = collate([cluttered_sample(0, 40), cluttered_sample(1, 60)], 32)._asdict()
    arrays |= {f"truth.{name}": array for name, array in arrays.pop("truth")._asdict().items()}
    np.savez_compressed(path, **{name: array for name, array in arrays.items() if array is not None})


def write_system(name, recipe, overrides, scratch):
    keys = load_recipe(recipe).model.selection.__struct_fields__
    keep_all = [f"model.selection.{key}=0" for key in ("min_points", "min_objectness") if key in keys]
    stored = {"recipe": recipe, "overrides": [*overrides, *keep_all], "classes": list(SIZES)}
    model = build_from_recipe(stored, Path())
    save_model(model, scratch / "model")
    with safe_open(scratch / "model", "pt") as file:
        stored |= {"metadata": file.metadata(), "shapes": tensor_shapes(model)}
    model = build_stand_in(stored, scratch)
    stored["found"] = best_detections(model, "batch.npz", 10).round(5).tolist()
    stored["losses"] = training_losses(model, "batch.npz")
    assert all(stored["losses"].values()), f"{name} has a loss of 0, which would pin nothing"
    Path("systems").mkdir(exist_ok=True)
    write_json(f"systems/{name}.json", stored)


def write_release(scratch):
    write_prepared("dataset", (0, 1), scratch)
    write_prepared("other-rooms", (2, 3), scratch)
    for name, arguments in RUNS.items():
        write_run(name, arguments, scratch)
    write_json("runs.json", RUNS)

    detect = [sys.executable, "-m", "rgbdet", "detect", "dataset", "--model=run", "--min-score=0", "--json"]
    Path("detections.jsonl").write_bytes(subprocess.check_output(detect))

    write_batch("batch.npz")
    write_json("found.json", best_detections(read_model("run").build(), "batch.npz", 10).round(5).tolist())
    with patch("rgbdet.models.image.backbone.fetch_weights", lambda name: write_backbone(name, scratch)):
        for name, (recipe, overrides) in SYSTEMS.items():
            write_system(name, recipe, overrides, scratch)


if __name__ == "__main__":
    # Runs store their paths, which must be relative.
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with TemporaryDirectory() as folder:
        write_release(Path(folder))
