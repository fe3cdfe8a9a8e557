"""What each kind of fusion adds: twelve models trained alike, and scored on the validation frames.

python benchmarks/comparison DATASET OUT [--labels FOLDER] [--rendered FOLDER]

It writes OUT/table.md and OUT/gaps.png. With a GPU it trains the papers' sizes, and otherwise the small ones.
Repeat the command to resume it. Several copies may run at once, and share the trainings between them.
"""

import json
import logging
from argparse import ArgumentParser, Namespace, RawTextHelpFormatter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from time import process_time

import torch
from data import ShuffledPhotos, with_labels
from filelock import FileLock, Timeout
from report import Result, plot, table
from rows import DEMF_FCAF3D, FCAF3D, ROWS, Row

from rgbdet import Detector
from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_dataset
from rgbdet.io.atomic import write_text
from rgbdet.models.image.stream import keep_features
from rgbdet.training.recipe import load_recipe
from rgbdet.workflows.evaluate import evaluate_models
from rgbdet.workflows.train import train

# The final weights are kept, so that none are chosen on the frames that score them.
FINAL_WEIGHTS = ["validations=1", "validation_frames=2"]
# The papers' models differ in these as well as in their fusion.
ONE_HEAD = ["model.head.coding=face_distances", "model.points.sample_in_training=seeds"]
FULL_VOTING = ["model.points.candidates.widths=[256,256,256]", "batch_size=16", "learning_rate=0.004"]
FULL_SCHEDULE = ["schedule={warm_up: 0.03, drops: [], decay_from: 0.4}", "resources.feature_cache_gib=10"]
SMALL_EPOCHS, FULL_EPOCHS = 6, 100
BACKBONE_EPOCHS = {"votenet": 50, "fcaf3d": 16}


class Comparison:
    """The runs in `options.out`. Each is done once, and leaves a `result.json`."""

    def __init__(self, options: Namespace) -> None:
        self.options, self.out, self.is_full = options, options.out, options.size == "full"
        self.dataset, self.features = options.dataset, options.features or self.out / "features"
        self.out.mkdir(parents=True, exist_ok=True)
        if options.labels:
            with FileLock(self.out / ".dataset.lock"):
                self.dataset = with_labels(options.dataset, options.labels, self.out / "dataset")

    def once(self, name: str, work: Callable[[Path], Result], *, wait: bool = True) -> Result:
        """The result of `work` in the folder `name`. Without `wait`, it raises if another process has it."""
        path = self.out / name / "result.json"
        with FileLock(self.out / f".{name}.lock", blocking=wait):
            if not path.exists():
                write_text(path, json.dumps(work(path.parent)))
        return json.loads(path.read_bytes())

    def train(self, recipe: str, overrides: list[str], run: Path, start: Path | None = None) -> Result:
        """Trains or resumes a run, and gives its validation scores and the CPU time that this call took."""
        began, overrides = process_time(), [*overrides, f"resources.feature_folder={self.features}"]
        scores = train(recipe, self.dataset, run, start=start, overrides=overrides).scores
        return {key: scores[key] for key in scores if "2D mAP" in key} | {"seconds": process_time() - began}

    def detector_2d(self, name: str) -> Path:
        """Trains a 2D detector, and gives its run."""
        overrides = ["validations=1", *([*FULL_SCHEDULE, f"epochs={FULL_EPOCHS}"] if self.is_full else [])]
        self.once(name, partial(self.train, name if self.is_full else f"{name}-small", overrides))
        return self.out / name

    def point_backbone(self, family: str) -> list[str]:
        """Trains a small model's point backbone, and gives the overrides that start from it and freeze it."""
        rendered = self.options.rendered
        mix = [f"mix.dataset={rendered}", "mix.share=0.5"] if rendered else []
        overrides = [*FINAL_WEIGHTS, *mix, f"epochs={BACKBONE_EPOCHS[family]}"]
        self.once(f"{family}-backbone", partial(self.train, f"{family}-small", overrides))
        parts = ("backbone", "neck") if family == "fcaf3d" else ("backbone",)
        return [*(f"parts_from.{part}={self.out / family}-backbone" for part in parts), "freeze=[backbone]"]

    def train_and_score(self, row: Row, seed: int, run: Path) -> Result:
        """One training of a row, and its mean scores over the draws of points."""
        recipe, is_voting = row.recipes[self.is_full], row.recipes not in (FCAF3D, DEMF_FCAF3D)
        epochs = self.options.epochs or (FULL_EPOCHS if self.is_full else SMALL_EPOCHS)
        overrides = [*FINAL_WEIGHTS, *ONE_HEAD * is_voting, *row.changes, f"epochs={epochs}", f"seed={seed}"]
        # As in the papers, only the points are augmented.
        overrides.append("augment.photo_variants=1")
        if self.is_full:
            overrides += FULL_SCHEDULE + FULL_VOTING * is_voting
        else:
            overrides += self.point_backbone("votenet" if is_voting else "fcaf3d")
        settings, start = load_recipe(recipe, overrides).model, None
        if settings.has_2d_stage:
            start = self.detector_2d("faster-rcnn" if getattr(settings, "rcnn", None) else "deformable-detr")
        began = process_time()
        self.train(recipe, overrides, run, start)
        return self.score(run, with_shuffled=seed == 0) | {"seconds": process_time() - began}

    def score(self, run: Path, *, with_shuffled: bool) -> Result:
        """A run's scores in float32, and if it reads photos perhaps its mAP@0.25 with the wrong ones."""
        model, frames = read_model(run).build(), open_dataset(self.dataset)
        keep_features(model, self.features)
        detectors = [Detector(model.to("cuda" if torch.cuda.is_available() else "cpu"), precision="float32")]
        summary = evaluate_models(frames, detectors, seeds=self.options.draws).summary()
        scores = {key: summary[key] for key in ("mAP@0.25", "mAP@0.5")}
        if with_shuffled and model.image:
            scores["shuffled"] = evaluate_models(ShuffledPhotos(frames), detectors).summary()["mAP@0.25"]
        return scores

    def result(self, row: Row, seed: int, *, wait: bool = True) -> Result:
        """The scores of one training of a row, which is run if need be."""
        name = f"{row.name.lower().replace(' ', '-')}-{seed}"
        return self.once(name, partial(self.train_and_score, row, seed), wait=wait)


def parse_options() -> Namespace:
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--labels", type=Path, help="better training labels, from `python -m tools.masks`")
    parser.add_argument("--rendered", type=Path, help="rooms to mix in when training the point backbones")
    parser.add_argument("--features", type=Path, help="where DINOv2's features are kept")
    default_size = "full" if torch.cuda.is_available() else "small"
    parser.add_argument("--size", choices=("small", "full"), default=default_size)
    parser.add_argument("--epochs", type=float, help=f"of each row: {SMALL_EPOCHS} or {FULL_EPOCHS}, by size")
    parser.add_argument("--trainings", type=int, default=2, help="of each row")
    parser.add_argument("--draws", type=int, default=3, help="of the points, in scoring each training")
    parser.add_argument("--only", nargs="+", choices=[row.name for row in ROWS], metavar="ROW")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    comparison, seeds = Comparison(options), range(options.trainings)
    for seed, row in product(seeds, (row for row in ROWS if not options.only or row.name in options.only)):
        with suppress(Timeout):
            print(row.name, comparison.result(row, seed, wait=False), flush=True)
    if not options.only:
        results = {row.name: [comparison.result(row, seed) for seed in seeds] for row in ROWS}
        seconds = sum(json.loads(path.read_bytes())["seconds"] for path in options.out.glob("*/result.json"))
        text = f"{table(results)}\nThe runs took {seconds / 3600:.1f} hours of CPU time.\n"
        write_text(options.out / "table.md", text)
        plot(results, options.out / "gaps.png")
        print(text)


if __name__ == "__main__":
    logging.getLogger("rgbdet").addHandler(logging.StreamHandler())
    logging.getLogger("rgbdet").setLevel(logging.INFO)
    main()
