"""What each kind of fusion adds: seven models trained alike, and scored on the validation frames.

python benchmarks/comparison.py DATASET OUT

It needs a GPU; --miniature only checks that it runs. The same command again resumes it.
"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean, stdev

from learning import FRAMES, NARROWED, STILL, VOTING, copy_a_few

from rgbdet import Detector
from rgbdet.data.datasets import open_dataset
from rgbdet.io.atomic import write_text
from rgbdet.workflows.evaluate import evaluate_models
from rgbdet.workflows.train import train

# One validation, at the end, so that no weights are chosen on the frames that score them.
BOTH_STAGES = ["validations=1", "schedule={warm_up: 0.03, drops: [], decay_from: 0.4}"]
# One head, width and sampling for all, where the papers' models differ in these as well as in fusion.
ALIKE = [
    "model.head.coding=face_distances",
    "model.points.candidates.widths=[256,256,256]",
    "model.points.sample_in_training=seeds",
    "batch_size=16",
    "learning_rate=0.004",
    "resources.feature_cache_gib=10",
]
MODELS = {
    "VoteNet": ("votenet-improved", None, []),
    "self-attention only": ("demf-votenet", None, ["model.image=null"]),
    "DeMF-VoteNet": ("demf-votenet", "deformable-detr", []),
    "ImVoteNet": ("imvotenet-improved", "faster-rcnn", []),
    "TSFF": ("tsff", "faster-rcnn", []),
    "vote mapping only": ("tsff", "faster-rcnn", ["model.constraint=null"]),
    "constraint only": ("tsff", "faster-rcnn", ["model.vote_mapping=false"]),
}


def mean_and_spread(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def compare(root: Path, out: Path, epochs: int, seeds: int, draws: int, is_miniature: bool) -> str:
    def overrides(usual: list[str], narrow: list[str]) -> list[str]:
        return [*BOTH_STAGES, *usual, *([*STILL, *narrow] if is_miniature else []), f"epochs={epochs}"]

    starts, notes = {}, []
    for recipe in ("faster-rcnn", "deformable-detr"):
        trained = train(recipe, root, out / recipe, overrides=overrides([], NARROWED[recipe]))
        starts[recipe] = trained.weights
        notes.append(f"{recipe}: 2D mAP@0.5 {trained.scores['2D mAP@0.5']:.1f}")

    validation, lines = open_dataset(root), ["| Model | mAP@0.25 | mAP@0.5 |", "|---|--:|--:|"]
    for name, (recipe, start, changes) in MODELS.items():
        summaries = []
        for seed in range(seeds):
            run, own = out / f"{name.lower().replace(' ', '-')}-{seed}", [*changes, f"seed={seed}"]
            trained = train(
                recipe, root, run, start=starts.get(start), overrides=overrides(ALIKE, VOTING) + own
            )
            summaries.append(
                evaluate_models(validation, [Detector.load(trained.weights)], seeds=draws).summary()
            )
        figures = (mean_and_spread([each[key] for each in summaries]) for key in ("mAP@0.25", "mAP@0.5"))
        lines.append(f"| {name} | {' | '.join(figures)} |")
    method = (
        f"{epochs} epochs; the mean and standard deviation of {seeds} trainings, "
        f"each scored on {draws} draws of points in {len(validation)} frames."
    )
    warning = [f"A miniature on {FRAMES} training frames: these figures compare nothing."] * is_miniature
    return "\n".join([*lines, "", method, *notes, *warning, ""])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=100, help="of every training, in 2D and 3D")
    parser.add_argument("--seeds", type=int, default=3, help="trainings of each 3D model")
    parser.add_argument("--draws", type=int, default=3, help="scorings of each training")
    parser.add_argument("--miniature", action="store_true", help="narrow models on a few frames")
    given = parser.parse_args()
    logging.getLogger("rgbdet").addHandler(logging.StreamHandler())
    logging.getLogger("rgbdet").setLevel(logging.INFO)
    root = given.out / "frames" if given.miniature else given.dataset
    if given.miniature and not root.exists():
        copy_a_few(given.dataset, root)
    table = compare(root, given.out, given.epochs, given.seeds, given.draws, given.miniature)
    write_text(given.out / "table.md", table)
    print(table)


if __name__ == "__main__":
    main()
