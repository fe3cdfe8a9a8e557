"""Scoring a recording's merged room against a file of its true objects."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.evaluation.rooms import score_room
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.levelling import degrees_between
from rgbdet.io.labels import boxes_from_json, read_labels
from rgbdet.workflows.detect import Show, detect_recording
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.recording import Recording

if TYPE_CHECKING:
    from rgbdet.cluster import DistributedContext
    from rgbdet.detector import Detector

VERSION = 1
_MAX_UP_DEGREES = 20
"""Between the room's up and its true boxes'. More means that they are in different worlds."""

Accepted = Mapping[str, Collection[str]]
"""For a true class, the other names that count as right."""


def parse_accepted(rules: Iterable[str]) -> Accepted:
    """Reads rules such as `table=desk,stool`."""
    accepted: dict[str, list[str]] = {}
    for rule in rules:
        true, _, names = rule.partition("=")
        if not (true.strip() and names.strip()):
            raise InputError(
                f"--accept {rule} is not a true class and its other names, such as table=desk,stool."
            )
        accepted.setdefault(true, []).extend(names.split(","))
    return accepted


def evaluate_recording(
    recording: Recording,
    truth_file: Path,
    load_detector: Callable[[], "Detector"],
    distributed: "DistributedContext",
    *,
    show: Show,
    accept: Accepted | None = None,
    min_score: float | None = None,
    out: Path | None = None,
) -> None:
    """Merges a recording's frames as `detect` does, and scores the room.

    Args:
        recording: frames with poses.
        truth_file: a label file in the poses' world.
        load_detector: called once, when the first frame has been read.
        distributed: this process among those that share the frames.
        show: called on the first process with the scores, as from `score_room`.
        accept: other names that count as right.
        min_score: from 0 to 1. By default the model's.
        out: a folder for the scores, the room's list and its page.

    Raises:
        InputError: at the end, if any frame was skipped.
    """
    if recording.world is None:
        raise InputError(
            f"--room needs the poses of a recording, and {recording.path} has none that can be used."
        )
    truth, exporter = _read_truth(truth_file, recording.world.upright_from_world), Exporter(out, formats=())

    def score(record: dict[str, Any]) -> None:
        show(_summary(boxes_from_json(record, recording.name), truth, truth_file, accept, exporter))

    detect_recording(
        recording,
        load_detector,
        exporter,
        distributed,
        show_frame=lambda _: None,
        show_room=score,
        min_score=min_score,
    )


def evaluate_saved_room(
    room_file: Path, truth_file: Path, *, accept: Accepted | None = None, out: Path | None = None
) -> dict[str, Any]:
    """Scores a `room/objects.json`, or the line of `detect --room --json`. Returns as `score_room` does."""
    listed = read_labels(room_file)
    truth = _read_truth(truth_file, listed.upright_from_camera)
    return _summary(listed, truth, truth_file, accept, Exporter(out))


def _read_truth(path: Path, upright_from_world: np.ndarray) -> Boxes:
    truth = read_labels(path, upright_from_world)
    if not len(truth):
        raise InputError(f"{path} has no true box to score against. List the room's objects in it.")
    if (tilt := degrees_between(truth.upright_from_camera[2], upright_from_world[2])) > _MAX_UP_DEGREES:
        raise InputError(
            f"{path}: its up is {tilt:.0f} degrees from the room's. Give boxes in the poses' world, with the "
            '"upright_from_camera" of `rgbdet detect --room --json`.'
        )
    return truth


def _summary(
    listed: Boxes, truth: Boxes, truth_file: Path, accept: Accepted | None, exporter: Exporter
) -> dict[str, Any]:
    scores = score_room(listed, truth, accept)
    summary = {"version": VERSION, "truth": str(truth_file), **scores, "notes": list(listed.notes)}
    if exporter.folder is not None:
        exporter.folder.create()
        exporter.folder.write({"scores.json": json.dumps(summary, indent=1).encode()})
    return summary
