"""Writes what users store, as the installed version does: `python -m tests.released.make FOLDER`.

Each release gets a folder here, named by its version, which is never written again.
"""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from safetensors import safe_open

from rgbdet.checkpoints.load import read_model
from rgbdet.checkpoints.native import save_model
from rgbdet.data.sample import Sample, collate
from rgbdet.models import settings
from rgbdet.models.build import build_model
from rgbdet.training.recipe import Recipe, load_recipe
from rgbdet.training.step import Stepper
from rgbdet.workflows.prepare import prepare
from rgbdet.workflows.train import train
from tests.released.stand_ins import best_detections, write_backbone, write_weights
from tests.scenes import NARROW, SIZES, render_room, write_dataset
from tests.training.recipes import DETR, FUSED, GUIDED, PUBLIC, RCNN, SPARSE_FUSED

KEEP_ALL = ["model.selection={min_points: 0, min_objectness: 0}"]
SYSTEMS = {
    "votenet-improved": NARROW,
    "bundled": PUBLIC,
    "demf-votenet": [*FUSED, DETR[0]],
    "demf-fcaf3d": [*SPARSE_FUSED, DETR[0]],
    "faster-rcnn": RCNN,
    "deformable-detr": DETR,
    **GUIDED,
}
TINY = [
    "model.inputs.points=1500",
    "model.points={seed_width: 8, candidates: {count: 16, neighbours: 8, widths: [8]}}",
    "model.points.levels=[{count: 128, radius: 0.4, neighbours: 8, widths: [8, 8]},"
    " {count: 64, radius: 0.8, neighbours: 8, widths: [8]},"
    " {count: 8, radius: 2, neighbours: 8, widths: [8]}]",
    "model.head.width=8",
    *KEEP_ALL,
    "epochs=4",
    "resources.precision=float32",
]


def write_json(path, value):
    path.write_text(json.dumps(value) + "\n")


def write_run(out, scratch):
    """Stopped by Ctrl-C in the second of its four steps."""
    prepare(write_dataset(scratch / "rooms", [render_room(n, (64, 48)) for n in range(2)]), out / "dataset")
    shutil.rmtree(out / "dataset/pictures")
    real = Stepper.step

    def step(self, number, passes):
        if number == 1:
            signal.raise_signal(signal.SIGINT)
        return real(self, number, passes)

    with patch.object(Stepper, "step", step), suppress(KeyboardInterrupt):
        train("votenet", out / "dataset", out / "run", overrides=TINY, device="cpu")
    shutil.rmtree(out / "run/tensorboard")
    (out / "run/.lock").unlink(missing_ok=True)

    def command(*arguments):
        return subprocess.check_output([sys.executable, "-m", "rgbdet", *arguments, "--json"], cwd=out)

    (out / "detections.jsonl").write_bytes(command("detect", "dataset", "--model=run", "--min-score=0"))
    write_json(out / "command.json", TINY)


def write_systems(out, scratch):
    frame, rng = render_room().frame(), np.random.default_rng(0)
    batch = collate([Sample.draw(frame, 1500, rng, with_photo=True, with_colors=True).fitted(96, 64)], 32)
    batch = batch._replace(truth=None)
    np.savez_compressed(out / "batch.npz", **{k: v for k, v in batch._asdict().items() if v is not None})
    (out / "systems").mkdir()
    for name, overrides in SYSTEMS.items():
        model = build_model(load_recipe(name, [*overrides, *KEEP_ALL]).model, list(SIZES))
        save_model(model, scratch / name)
        with safe_open(scratch / name, "pt") as file:
            metadata = file.metadata()
        shapes = {key: tensor.shape for key, tensor in model.own_state().items()}
        model = read_model(write_weights(shapes, scratch / name, metadata)).build()
        found = best_detections(model, out / "batch.npz", 10).round(5).tolist()
        write_json(out / f"systems/{name}.json", {"metadata": metadata, "shapes": shapes, "found": found})
    model = read_model(out / "run").build()
    write_json(out / "found.json", best_detections(model, out / "batch.npz", 10).round(5).tolist())


def write_defaults(out):
    defaults = {name: kind for name, kind in vars(settings).items() if name.endswith("Settings")}
    del defaults["AbstractionSettings"]
    write_json(
        out / "defaults.json",
        {name: asdict(kind()) for name, kind in (defaults | {"Recipe": Recipe}).items()},
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        out, scratch = Path(sys.argv[1]), Path(folder)
        write_run(out, scratch)
        with patch("rgbdet.models.image.backbone.fetch_weights", lambda name: write_backbone(name, scratch)):
            write_systems(out, scratch)
        write_defaults(out)
