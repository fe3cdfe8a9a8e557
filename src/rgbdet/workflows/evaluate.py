"""Scoring models, or saved predictions, on a labelled dataset."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rgbdet.cluster import DistributedContext
from rgbdet.data.datasets import Dataset
from rgbdet.data.datasets.relabelled import Relabelled
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.detector import Classes, Detector
from rgbdet.errors import InputError
from rgbdet.evaluation.confusion import confident_boxes, confusion_matrix
from rgbdet.evaluation.matching import RULE_2D, RULE_3D, BoxTable, Matches, Rule, match_boxes
from rgbdet.evaluation.scores import Scores
from rgbdet.evaluation.trials import Trial, summarise_trials
from rgbdet.frame import Up
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.levelling import degrees_between
from rgbdet.io.class_names import find_class, find_spelling, parse_names
from rgbdet.io.labels import read_predictions
from rgbdet.progress import track
from rgbdet.threads import map_ahead

log = logging.getLogger(__name__)

VERSION = 1
# Every model and seed runs on this many frames before more are read. They fill batches, in little memory.
_FRAMES_AT_ONCE = 32
# Keeps the summary short.
_MAX_NOTES = 5
# Half of the 90 degrees by which a camera's axes and an upright cloud's differ.
_MAX_UP_DEGREES = 45
# Predictions whose lowest score is this or more were probably filtered by a threshold.
_FILTERED_SCORE = 0.1

_FrameResult = tuple[Matches, Boxes]
"""What is kept of one frame's detections: their matches, and the confident ones."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of each trial, and what is needed to draw them."""

    dataset: Dataset
    truths: list[Boxes]
    trials: list[Trial]
    confident: dict[str, list[Boxes]]
    """By model, each frame's boxes as a person is shown them, under the first seed."""

    def summary(self) -> dict[str, Any]:
        """Ready for JSON. The top-level figures are means over the trials."""
        return {
            "version": VERSION,
            "dataset": str(self.dataset.root),
            "label_set": self.dataset.label_set,
            "frames": len(self.dataset),
            **summarise_trials(self.trials),
            "notes": self.notes(),
        }

    def notes(self) -> list[str]:
        """The commonest notes of the frames' detections, such as a missing photo, with their counts."""
        frames = zip(*self.confident.values(), strict=True)
        counts = Counter(note for each in frames for note in dict.fromkeys(n for b in each for n in b.notes))
        total = len(self.dataset)
        return [f"{count} of {total} frames: {note}" for note, count in counts.most_common(_MAX_NOTES)]


def evaluate_models(
    dataset: Dataset,
    detectors: Sequence[Detector],
    *,
    classes: Classes = None,
    seeds: int = 1,
    up: Up = None,
    distributed: DistributedContext | None = None,
) -> Evaluation:
    """Runs and scores models on a dataset.

    Args:
        dataset: the split to score.
        detectors: all 3D or all 2D.
        seeds: how many samplings of the points each model is scored on.
        up: as for `Frame`. None uses the labels' upright frame.
        distributed: splits the frames among processes, each of which gets the whole result.
    """
    distributed = distributed or DistributedContext(torch.device("cpu"))
    if classes is not None:
        dataset = _only_classes(dataset, classes)
        detectors = [detector.with_classes(dataset.classes) for detector in detectors]
    named = _distinct_names(detectors)
    if len({detector.is_2d for detector in detectors}) > 1:
        raise InputError(f"{', '.join(named)} mix 2D and 3D models. Evaluate each kind by itself.")
    rule = RULE_2D if any(detector.is_2d for detector in detectors) else RULE_3D
    scorer = _Scorer(dataset, (name for each in detectors for name in each.classes), rule)
    for model, detector in named.items():
        scorer.check_classes(model, detector.classes)

    runs = [(model, seed) for model in named for seed in range(seeds)]
    indices = distributed.share(range(len(dataset)))
    color = any(detector.uses_photo for detector in detectors)
    frames = map_ahead(partial(dataset.frame, color=color, up=up), indices, ahead=_FRAMES_AT_ONCE)
    detections = (
        (run, boxes)
        for part in iter(lambda: list(islice(frames, _FRAMES_AT_ONCE)), [])
        for run in runs
        for boxes in named[run[0]].stream(part, min_score=0, seed=run[1])
    )
    outcomes: dict[tuple[str, int | None], list[_FrameResult]] = {run: [] for run in runs}
    with closing(frames):
        for run, boxes in track(
            detections, "Evaluating", len(indices) * len(runs), show=distributed.is_first
        ):
            outcomes[run].append(scorer.outcome(indices[len(outcomes[run])], boxes))
    scored = scorer.evaluation({run: distributed.gather(own) for run, own in outcomes.items()})
    shown = {model: list(map(named[model].shown, own)) for model, own in scored.confident.items()}
    return replace(scored, confident=shown)


def evaluate_predictions(dataset: Dataset, path: Path, only: Classes = None) -> Evaluation:
    """Scores the lines of `rgbdet detect --json`, which must cover every frame of the dataset's split."""
    by_name = read_predictions(path)
    if missing := [name for name in dataset.names if name not in by_name]:
        raise InputError(
            f"{path} has no line for {len(missing)} of the {len(dataset)} frames to score, such as "
            f"{missing[0]!r}; its first is for {next(iter(by_name))!r}. Detect in all of them, or "
            'choose another --split. A frame in which nothing was found needs a line with "boxes": [].'
        )
    if others := len(by_name) - len(dataset):
        log.warning("%s: %d frames are not in this split, and are not scored.", path, others)
    predictions = [dataset.in_own_axes(index, by_name[name]) for index, name in enumerate(dataset.names)]
    if only is not None:
        dataset = _only_classes(dataset, only)
        predictions = [_in_classes(boxes, dataset.classes) for boxes in predictions]
    scores = np.concatenate([boxes.scores for boxes in predictions])
    if len(scores) and _FILTERED_SCORE <= scores.min() < 1:
        log.warning(
            "%s has no score under %.2f. AP counts faint boxes too: detect with --min-score 0.",
            path,
            scores.min(),
        )
    classes = list(dict.fromkeys(name for boxes in predictions for name in boxes.classes))
    scorer = _Scorer(dataset, classes, RULE_3D)
    _check_axes(dataset, path, predictions, scorer.truths)
    if classes and set(scorer.renamed.values()).isdisjoint(dataset.classes):
        log.warning("%s has none of the dataset's classes, only: %s.", path, ", ".join(classes))
    return scorer.evaluation({(path.name, None): [scorer.outcome(*each) for each in enumerate(predictions)]})


class _Scorer:
    """A dataset's true boxes, all read at the start so that a bad label file stops the job at once."""

    def __init__(self, dataset: Dataset, detected_classes: Iterable[str], rule: Rule) -> None:
        self.dataset, self.rule = dataset, rule
        self.truths = [_read_truth(dataset, index, rule) for index in range(len(dataset))]
        if not self.truths or not len(BoxTable.of(self.truths, self.truths, dataset.classes, rule).class_ids):
            raise InputError(
                f"{dataset.root}: none of these {len(dataset)} frames has a true {rule.prefix}box to score "
                "against. Label some, or choose another --split. Clicks and rectangles are only for training."
            )
        spelt = {name: find_spelling(name, dataset.classes) for name in detected_classes}
        self.renamed = {name: name if own is None else dataset.classes[own] for name, own in spelt.items()}
        self.classes = tuple(dict.fromkeys((*dataset.classes, *self.renamed.values())))

    def check_classes(self, model: str, classes: Sequence[str]) -> None:
        wanted, known = self.dataset.classes, {self.renamed[name] for name in classes}
        if known.isdisjoint(wanted):
            raise InputError(
                f"{model} detects {', '.join(classes)}, but {self.dataset.root} is labelled with "
                f"{', '.join(wanted)}. Rename the labels, or train on them with `rgbdet train finetune`."
            )
        if unknown := [name for name in wanted if name not in known]:
            log.warning("%s does not know these classes, so cannot find them: %s.", model, ", ".join(unknown))

    def outcome(self, index: int, boxes: Boxes) -> _FrameResult:
        boxes = replace(boxes, classes=tuple(self.renamed[name] for name in boxes.classes))
        matches = match_boxes([boxes], [self.truths[index]], self.classes, self.rule)
        return matches, confident_boxes(boxes, self.rule)

    def evaluation(self, outcomes: Mapping[tuple[str, int | None], list[_FrameResult]]) -> Evaluation:
        trials: list[Trial] = []
        first_confident: dict[str, list[Boxes]] = {}
        for (model, seed), frames in outcomes.items():
            matches, confident = zip(*frames, strict=True)
            confusion = confusion_matrix(confident, self.truths, self.classes, self.rule)
            trials.append(Trial(model, seed, Scores.of(matches, self.classes, self.rule), confusion))
            first_confident.setdefault(model, list(confident))
        return Evaluation(self.dataset, self.truths, trials, first_confident)


def _only_classes(dataset: Dataset, classes: str | Sequence[str]) -> Dataset:
    """The dataset with only those of its classes that are named."""
    found = {name: find_class(name, dataset.classes) for name in parse_names(classes)}
    if missing := [name for name, index in found.items() if index is None]:
        fault = f"{dataset.root} has no labels of {', '.join(missing)}"
        if len(missing) == len(found):
            raise InputError(f"{fault}. Give --classes some of its own: {', '.join(dataset.classes)}.")
        log.warning("%s, so those are not scored.", fault)
    return Relabelled(
        dataset, [name for index, name in enumerate(dataset.classes) if index in found.values()]
    )


def _in_classes(boxes: Boxes, classes: tuple[str, ...]) -> Boxes:
    """Those of the boxes whose labels name one of `classes`, under that name."""
    found = (find_class(name, classes) for name in boxes.classes)
    ids = np.array([-1 if index is None else index for index in found], dtype=np.int64)[boxes.class_ids]
    return replace(boxes[ids >= 0], class_ids=ids[ids >= 0], classes=classes)


def _read_truth(dataset: Dataset, index: int, rule: Rule) -> Boxes:
    boxes = dataset.boxes(index)
    # A clicked object has no box to score against, so a detection of its class cannot be called wrong.
    boxes = replace(boxes, unlabelled=(*boxes.unlabelled, *(click.label for click in dataset.clicks(index))))
    lacks_2d = len(boxes) and (boxes.boxes_2d is None or np.isnan(boxes.boxes_2d).any())
    return with_boxes_2d(boxes, dataset.frame(index)) if rule == RULE_2D and lacks_2d else boxes


def _distinct_names(detectors: Sequence[Detector]) -> dict[str, Detector]:
    """By their own names, numbered if any two share one."""
    named = {detector.name: detector for detector in detectors}
    if len(named) == len(detectors):
        return named
    return {f"{detector.name} ({number})": detector for number, detector in enumerate(detectors, 1)}


def _check_axes(dataset: Dataset, path: Path, predictions: list[Boxes], truths: list[Boxes]) -> None:
    """Refuses predictions whose up differs from the labels' in most frames, and warns if only in some."""
    angles = {
        name: degrees_between(found.upright_from_camera[2], true.upright_from_camera[2])
        for name, found, true in zip(dataset.names, predictions, truths, strict=True)
        if len(found)
    }
    if not (tipped := [name for name, angle in angles.items() if angle > _MAX_UP_DEGREES]):
        return
    fault = (
        f"{path}: in {len(tipped)} of {len(angles)} frames with boxes, up is far from the labels': by "
        f"{angles[tipped[0]]:.0f} degrees in {tipped[0]!r}."
    )
    if len(tipped) > len(angles) / 2:
        raise InputError(
            f"{fault} Predictions made from clouds do not fit depth images, nor the reverse. Detect in the "
            'dataset\'s own files, or correct "upright_from_camera".'
        )
    log.warning("%s Their boxes will count as wrong.", fault)
