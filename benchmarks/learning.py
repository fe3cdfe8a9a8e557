"""Whether each recipe, narrowed for a CPU, learns a few real frames from scratch.

python benchmarks/learning.py DATASET [RECIPE ...]

DATASET is in the project's own layout. The frames are scored as they were trained on.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from rgbdet.data.datasets import open_dataset
from rgbdet.workflows.train import train

FRAMES = 6
STILL = [
    "augment={mirror: false, turn: 0, scale: 0, rescale_photo: false}",
    "schedule={warm_up: 0.03, drops: [], decay_from: 0.4}",
    "model.inputs.image_limits=[160,120]",
    "validations=1",
]
VOTING = [
    "model.inputs.points=3000",
    "model.points.levels=[{count: 512, radius: 0.25, neighbours: 8, widths: [16, 32]},"
    " {count: 256, radius: 0.5, neighbours: 8, widths: [32, 64]},"
    " {count: 64, radius: 1.2, neighbours: 8, widths: [64, 64]}]",
    "model.points.seed_width=64",
    "model.points.candidates={count: 128, radius: 0.3, neighbours: 8, widths: [64, 64]}",
    "model.head.width=64",
    "epochs=700",
    "learning_rate=0.015",
]
NARROWED = {
    "votenet": VOTING,
    "votenet-improved": VOTING,
    "deformable-detr": [
        "model.image={backbone: resnet18.a1_in1k, width: 64, encoder_layers: 1, hidden: 128, heads: 4}",
        "model.detr={queries: 20, layers: 2, dropout: 0}",
        "resources.device_batch=6",
        "epochs=300",
        "learning_rate=0.002",
    ],
    "demf-votenet": [*VOTING, "model.fusion.hidden=128"],
    "bundled": ["model.inputs.points=3000", "model.image.width=32", "epochs=400"],
    "faster-rcnn": [
        "model.image={backbone: resnet18.a1_in1k, width: 32}",
        "model.rcnn={anchor_size: 4, proposals: 64, examples: 32, hidden: 128}",
        "resources.device_batch=6",
        "epochs=200",
        "learning_rate=0.002",
    ],
    "tsff": VOTING,
    "imvotenet": VOTING,
    "imvotenet-improved": VOTING,
    "imvotenet-detr": VOTING,
    "imvotenet-demf": [*VOTING, "model.fusion.hidden=128"],
}
STARTS_FROM = {
    **dict.fromkeys(["demf-votenet", "imvotenet-detr", "imvotenet-demf"], "deformable-detr"),
    **dict.fromkeys(["tsff", "imvotenet", "imvotenet-improved"], "faster-rcnn"),
}


def copy_a_few(root: Path, folder: Path) -> Path:
    dataset = open_dataset(root, "train")
    spread = range(0, len(dataset), max(1, len(dataset) // 50))
    names = [dataset.names[index] for index in spread if len(dataset.boxes(index)) > 1][:FRAMES]
    for part in ("depth", "color", "camera", "labels"):
        (folder / part).mkdir(parents=True)
        for path in (path for name in names for path in (root / part).glob(f"{name}.*")):
            shutil.copy(path, folder / part)
    for split in ("train", "val"):
        (folder / f"{split}.txt").write_text("\n".join(names))
    return folder


def main(root: str, *recipes: str) -> None:
    with TemporaryDirectory() as scratch:
        dataset = copy_a_few(Path(root), Path(scratch, "frames"))
        for recipe in recipes or NARROWED:
            start, began = STARTS_FROM.get(recipe), perf_counter()
            overrides = [*STILL, *NARROWED[recipe]]
            trained = train(
                recipe,
                dataset,
                Path(scratch, recipe),
                start=start and Path(scratch, start),
                overrides=overrides,
            )
            scores = ", ".join(f"{key} {value:.1f}" for key, value in trained.scores.items() if "mAP" in key)
            print(f"{recipe:20} {perf_counter() - began:5.0f} s  {scores}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
