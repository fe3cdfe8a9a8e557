"""Trains the bundled model from nothing, one stage a call. Repeat it until it prints the model's path.

python tools/train_bundled.py NYU NAMES WORK --models FOLDER --textures FOLDER [--minutes M] [--scale S]

NYU and NAMES are as `python -m tools.masks` needs them, and the two folders as `python -m tools.scenes` does.
The long stages stop and save after M minutes, and go on at the next call. S multiplies every stage's length.
The exit status is 0 when done, and 3 when there is more to do.
"""

import argparse
import shutil
import subprocess
import sys
from math import ceil
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
MORE_TO_DO = 3


def stages(nyu: Path, names: Path, work: Path, assets: list, scale: float) -> dict[str, list]:
    """Each one's Python arguments, by the name of what it makes in `work`."""
    rooms, first, labeller, labels, second, model = (
        work / name for name in ("rooms", "first", "labeller", "labels", "second", "bundled")
    )

    def train(dataset: Path, out: Path, epochs: int, *more: object) -> list:
        overrides = ["model.refiner=null", "validations=1", f"epochs={scale * epochs}"]
        return ["-m", "rgbdet", "train", "bundled", dataset, "--out", out, *overrides, *more]

    def refine(run: Path, out: Path, steps: int, dataset: Path, *more: object) -> list:
        length = ["epochs=0.001", f"min_steps={ceil(scale * steps)}"]
        return ["-m", "rgbdet", "train", "refiner", dataset, "--out", out, "--from", run, *length, *more]

    frames = ["--train", ceil(scale * 4000), "--val", ceil(scale * 200)]
    further = ["--from", first / "last.safetensors", "seed=1", "learning_rate=0.002"]
    return {
        rooms.name: ["-m", "tools.scenes", "dataset", rooms, *assets, *frames],
        first.name: train(nyu, first, 130),
        labeller.name: refine(first, labeller, 5000, rooms),
        labels.name: ["-m", "tools.masks", nyu, names, labeller / "last.safetensors", labels],
        second.name: train(labels, second, 90, *further, f"mix.dataset={rooms}", "mix.share=0.3"),
        model.name: refine(second, model, 30_000, labels, f"mix.dataset={rooms}", "mix.share=0.8"),
    }


def run_next_stage(plan: dict[str, list], work: Path, seconds: float) -> bool:
    """Whether all are then done."""
    waiting = [each for each in plan.items() if not (work / f".{each[0]}.done").exists()]
    if not waiting:
        return True
    name, arguments = waiting[0]
    is_resumable = arguments[0] == "-m"
    if not is_resumable and (work / name).is_dir():
        shutil.rmtree(work / name)
    print(f"Making {work / name}", file=sys.stderr)
    with subprocess.Popen([sys.executable, *map(str, arguments)], cwd=TOOLS.parent) as process:
        try:
            if process.wait(seconds if is_resumable else None):
                sys.exit(1)
        except subprocess.TimeoutExpired:
            process.terminate()
            return False
    (work / f".{name}.done").touch()
    return len(waiting) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nyu", type=Path)
    parser.add_argument("names", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--textures", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    work = options.work.resolve()
    if not (work / ".started").exists() and any(work.glob("*")):
        parser.error(f"{work} holds other files. Choose a new folder.")
    work.mkdir(parents=True, exist_ok=True)
    (work / ".started").touch()
    assets = ["--models", options.models.resolve(), "--textures", options.textures.resolve()]
    plan = stages(options.nyu.resolve(), options.names.resolve(), work, assets, options.scale)
    if not run_next_stage(plan, work, 60 * options.minutes):
        sys.exit(MORE_TO_DO)
    print(work / "bundled/last.safetensors")


if __name__ == "__main__":
    main()
