"""Scores on NYU's validation frames, for the benchmarks of typed names and of teaching."""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from rgbdet import Boxes, Detector
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.io.labels import boxes_to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "nyu", type=Path, help="in the project's layout, with fine_mask/ and fine_classes.txt"
    )
    parser.add_argument(
        "frames", type=Path, help="lists validation frames; names.json and the scorer are beside it"
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")


class Frames:
    """The listed validation frames, and the names that no model was trained on."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self.dataset = options, open_dataset(options.nyu, "val")
        self.dataset.names = options.frames.read_text().split()
        self.typed: dict[str, list[str]] = json.loads(options.frames.with_name("names.json").read_bytes())[
            "typed"
        ]
        self._fine_names = (options.nyu / "fine_classes.txt").read_text().splitlines()

    def mask_of(self, frame: str, fine_names: list[str]) -> np.ndarray:
        """(H, W): which pixels of any of NYU's frames have one of these names."""
        ids = cv2.imread(str(self._options.nyu / "fine_mask" / f"{frame}.png"), cv2.IMREAD_UNCHANGED)
        return np.isin(ids, [self._fine_names.index(name) for name in fine_names])

    def detect(self, detector: Detector) -> list[Boxes]:
        """Every box of each frame."""
        found = detector.stream(map(self.dataset.frame, range(len(self.dataset))), min_score=0)
        return [replace(boxes, data={}) for boxes in found]

    def furniture_map(self, found: list[Boxes]) -> float:
        """mAP@0.25 against the true boxes."""
        truths = [self.dataset.boxes(index) for index in range(len(self.dataset))]
        return score_boxes(found, truths, self.dataset.classes).summary()["mAP@0.25"]

    def print_mask_ap(self, found: list[Boxes], names: dict[str, list[str]]) -> None:
        """Runs `score_on_masks.py`, for classes with these fine names."""
        options = self._options
        options.out.mkdir(parents=True, exist_ok=True)
        own = (boxes[boxes.ids_in(list(names)) >= 0] for boxes in found)
        records = (boxes_to_json(*each, corners=False) for each in zip(own, self.dataset.names, strict=True))
        (options.out / "found.jsonl").write_text("\n".join(map(json.dumps, records)))
        (options.out / "names.json").write_text(json.dumps(names))
        scorer = [sys.executable, options.frames.with_name("score_on_masks.py"), options.nyu]
        scored = [
            options.out / "found.jsonl",
            "--names",
            options.out / "names.json",
            "--frames",
            options.frames,
        ]
        sys.stdout.flush()
        subprocess.run([*scorer, *scored], check=True)
