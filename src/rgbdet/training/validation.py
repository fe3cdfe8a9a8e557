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


def validate(model: System, dataset: Dataset, limit: int | None, shard: DistributedContext) -> dict[str, Any]:
    """The summary that `evaluate` would give for the first process's model, on at most `limit` frames."""
    if shard.world_size > 1:
        for statistics in model.buffers():
            torch.distributed.broadcast(statistics, 0)
    detector = Detector(model.eval())
    spaced = np.linspace(0, len(dataset) - 1, min(limit or len(dataset), len(dataset)))
    indices = shard.share(spaced.round().astype(int).tolist())
    truths = []

    def read(index: int) -> Any:
        frame = dataset.frame(index, color=detector.uses_photo)
        truths.append(with_boxes_2d(dataset.boxes(index), frame) if model.is_2d else dataset.boxes(index))
        return frame

    predictions = list(detector.stream(map(read, indices), min_score=0))
    score = score_boxes_2d if model.is_2d else score_boxes
    return score(shard.gather(predictions), shard.gather(truths), dataset.classes).summary()


def require_photos(dataset: Dataset) -> None:
    """Looks at a few frames now, so that a split with no photos does not stop the run hours later."""
    for index in range(0, len(dataset), -(-len(dataset) // 50)):
        if dataset.frame(index).color is None:
            raise InputError(
                f"{dataset.names[index]} of {dataset.root} has no photo, which this model needs. Add it."
            )


def mean_aps(summary: dict[str, Any]) -> dict[str, float]:
    """The mean APs. There are none if the frames have no true box."""
    return {key: value for key, value in summary.items() if "mAP" in key and value is not None}
