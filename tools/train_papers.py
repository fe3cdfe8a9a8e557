"""Trains demf-small and tsff-small. Repeat the command to resume it.

python -m tools.train_papers COMPARISON ROOMS WORK

COMPARISON is the folder of `benchmarks/comparison` run with --labels, and ROOMS is what it had as --rendered.
The models are WORK/demf-small/best.safetensors and WORK/tsff-small/best.safetensors.
"""

import argparse
from pathlib import Path

from rgbdet.workflows.train import train

# The final weights are kept, so that none are chosen on the frames that score them.
COMMON = ["validations=1", "validation_frames=2", "learning_rate=0.004"]
# The first two levels of the point backbone are most of a step's time.
FIRST = ["freeze=[down.0,down.1]"]
LAST = ["freeze=[down]", "learning_rate=0.002", "schedule.decay_from=0.1", "model.fusion.ensemble=false"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("comparison", "rooms", "work"):
        parser.add_argument(name, type=Path)
    comparison, rooms, work = vars(parser.parse_args()).values()

    def run(recipe: str, start: Path, name: str, *own: str) -> Path:
        overrides = [*COMMON, f"resources.feature_folder={comparison / 'features'}", *own]
        weights = train(recipe, comparison / "dataset", work / name, start=start, overrides=overrides).weights
        print(weights)
        return weights

    mix, votenet = [f"mix.dataset={rooms}", "mix.photo_variants=1"], comparison / "votenet-backbone"
    first = run("demf-small", votenet, "demf-first", *FIRST, *mix, "mix.share=0.3", "epochs=28")
    run("demf-small", first, "demf-small", *LAST, *mix, "mix.share=0.2", "epochs=9", "seed=1")
    parts = [f"parts_from.{part}={first}" for part in ("backbone", "voting")]
    run("tsff-small", comparison / "faster-rcnn", "tsff-small", *FIRST, *parts, "epochs=24")


if __name__ == "__main__":
    main()
