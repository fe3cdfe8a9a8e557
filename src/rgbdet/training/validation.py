"""Scoring the model during a run."""

from typing import Any

import numpy as np
import torch

from rgbdet.cluster import DistributedContext
from rgbdet.data.datasets.base import Dataset
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.detector import Detector
from rgbdet.errors import InputError
from rgbdet.evaluation.scores import score_boxes, score_boxes_2d
from rgbdet.models.system import System

# A sample finds a split that has no photos, without reading all of it.
_CHECKED_FRAMES = 50


def validate(
    model: System, dataset: Dataset, limit: int | None, context: DistributedContext
) -> dict[str, Any]:
    """Scores the first process's model, and gives the `Scores.summary`.

    Args:
        model: left in evaluation mode.
        dataset: the validation frames.
        limit: score at most this many, evenly spaced.
        context: the processes that share the frames. All must call this together.
    """
    if context.world_size > 1:
        for statistics in model.buffers():
            torch.distributed.broadcast(statistics, 0)
    detector = Detector(model.eval())
    spaced = np.linspace(0, len(dataset) - 1, min(limit or len(dataset), len(dataset)))
    indices = context.share(spaced.round().astype(int).tolist())
    truths = []

    def read(index: int) -> Any:
        frame = dataset.frame(index, color=detector.uses_photo)
        truths.append(with_boxes_2d(dataset.boxes(index), frame) if model.is_2d else dataset.boxes(index))
        return frame

    predictions = list(detector.stream(map(read, indices), min_score=0))
    score = score_boxes_2d if model.is_2d else score_boxes
    return score(context.gather(predictions), context.gather(truths), dataset.classes).summary()


def require_photos(dataset: Dataset) -> None:
    """Checks a sample of the frames for photos now, so that validation does not fail hours into a run."""
    for index in range(0, len(dataset), -(-len(dataset) // _CHECKED_FRAMES)):
        if dataset.frame(index).color is None:
            raise InputError(
                f"{dataset.names[index]} of {dataset.root} has no photo, which this model needs. Add it."
            )


def mean_aps(summary: dict[str, Any]) -> dict[str, float]:
    """The mAP entries of a `Scores.summary`, in percent."""
    return {key: value for key, value in summary.items() if "mAP" in key and value is not None}
