"""Trains the bundled model. Repeat the command to resume; it prints the model's path when it is done.

python -m tools.train_bundled NYU NAMES LABELLER WORK --models FOLDER --textures FOLDER [--scale S]

NYU and NAMES are as `python -m tools.masks` needs them, and the two folders as `python -m tools.scenes` does.
LABELLER is release 0.2.0's bundled.safetensors. Its refiner completes the labels, and starts the new refiner.
"""

import argparse
import subprocess
import sys
from math import ceil
from pathlib import Path

from rgbdet.training.recipe import load_recipe

ROOT = Path(__file__).resolve().parents[1]
LAST = "last.safetensors"
REFINER = [
    "model.refiner={any_size: true, training_boxes: 32}",
    "mix.share=0.75",
    "batch_size=8",
    "optimizer=muon",
    "learning_rate=0.0015",
]
DETECTOR = ["freeze=[refiner]", "mix.share=0.4"]
JOINT = [
    "mix.share=0.55",
    "augment.degrade.no_photo=0.6",
    "learning_rate=0.001",
    "schedule={warm_up: 0.05, decay_from: 0.2}",
]
"""The refiner learns from the first stage's own boxes, and both get more practice without a photo."""


def stages(options: argparse.Namespace) -> dict[Path, list]:
    """Each stage's arguments to `python -m`, by the folder that it makes. Every stage can be resumed."""
    work, scale = options.work, options.scale
    rooms, labels, features = work / "rooms", work / "labels", work / "features"
    refiner, detector, joint, naming = (work / name for name in ("refiner", "detector", "joint", "naming"))

    def train(recipe: str, start: Path, out: Path, epochs: float, *overrides: str) -> list:
        # The last weights are kept, so scoring during training would choose nothing.
        common = [f"mix.dataset={rooms}", "validations=1", "validation_frames=2", f"epochs={scale * epochs}"]
        return ["rgbdet", "train", recipe, labels, "--from", start, "--out", out, *common, *overrides]

    with_photos = ["mix.photo_variants=1", f"resources.feature_folder={features}"]
    return {
        rooms: [
            *("tools.scenes", "dataset", rooms, "--models", options.models, "--textures", options.textures),
            *("--train", ceil(scale * 4000), "--val", ceil(scale * 200)),
        ],
        labels: ["tools.masks", options.nyu, options.names, options.labeller, labels],
        refiner: train("refiner", options.labeller, refiner, 25, *REFINER),
        detector: train(
            "bundled",
            refiner / LAST,
            detector,
            load_recipe("bundled").epochs,
            *with_photos,
            *DETECTOR,
        ),
        joint: train("bundled", detector / LAST, joint, 12, *with_photos, *JOINT),
        naming: [
            *("tools.naming", joint / LAST, labels, rooms, naming),
            *("--names", options.names, "--recipe", "bundled", "--features", features),
        ],
    }


def full_path(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("nyu", "names", "labeller", "work"):
        parser.add_argument(name, type=full_path)
    for name in ("--models", "--textures"):
        parser.add_argument(name, type=full_path, required=True)
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the frames rendered and the epochs"
    )
    parser.add_argument("--until", help="stop after the stage of this name")
    options = parser.parse_args()
    for out, arguments in stages(options).items():
        is_done = options.work / f".{out.name}.done"
        if not is_done.exists():
            print(f"Making {out}", file=sys.stderr)
            if subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=ROOT, check=False).returncode:
                sys.exit(1)
            is_done.touch()
        if out.name == options.until:
            break
    print(out / LAST if (out / LAST).exists() else out)


if __name__ == "__main__":
    main()
