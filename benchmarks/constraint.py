"""The share of votes near a true centre, before and after TSFF's constraint.

python benchmarks/constraint.py DATASET MODEL [FRAMES]

MODEL is any that votes. The constraint is given the true 2D boxes, and also its own if it has one.
"""

import sys
from dataclasses import replace

import numpy as np
import torch

from rgbdet import Detector
from rgbdet.data.datasets import open_dataset
from rgbdet.data.photo_boxes import with_boxes_2d
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.models.fusion.boxes_2d import Boxes2d
from rgbdet.models.fusion.constraint import sample_round_robin, votes_in_boxes


@torch.inference_mode()
def counts(detector: Detector, frame, boxes):
    """For each set of votes: its size, how many are near a centre, and how many centres have one near."""
    settings = detector.model.settings
    sample = Sample.draw(frame, settings.inputs.points, np.random.default_rng(0), with_photo=True)
    boxes_2d = with_boxes_2d(boxes, frame).boxes_2d
    sample = replace(sample, boxes=boxes.array, labels=boxes.class_ids, boxes_2d=boxes_2d)
    batch = collate([fit_to_model(sample, settings.inputs)], settings.inputs.pad_to).to(detector.device)
    outputs, truth, count = detector.model(batch), batch.truth, settings.points.candidates.count
    votes = outputs.votes.positions
    is_near = (torch.cdist(votes, truth.boxes[..., :3])[0] < settings.head.positive_radius) & (
        truth.labels >= 0
    )

    sets = {"before: votes": is_near, "before: candidates": is_near[:count]}
    given = {"true boxes": votes_in_boxes(votes, Boxes2d(truth.boxes_2d, truth.is_in_photo, None), batch)}
    if outputs.constrained:
        given["its own boxes"] = outputs.constrained.copies
    for name, copies in given.items():
        sets[f"after, {name}: votes"] = is_near[copies[0, :-1].any(0)]
        sets[f"after, {name}: candidates"] = is_near[sample_round_robin(copies, count, 0)[1][0]]
    return {name: [len(near), int(near.any(1).sum()), int(near.any(0).sum())] for name, near in sets.items()}


def main(root: str, model: str, frames: str = "100") -> None:
    dataset, detector = open_dataset(root), Detector.load(model)
    indices = np.unique(np.linspace(0, len(dataset) - 1, int(frames)).astype(int)).tolist()
    rows, objects = [], 0
    for index in indices:
        frame = dataset.frame(index)
        boxes = dataset.boxes(index).relevelled(frame.upright_from_camera)
        rows.append(counts(detector, frame, boxes))
        objects += len(boxes)
    print(f"{len(indices)} frames, {objects} objects; near is near a true centre")
    print(f"{'':34} {'a frame':>8} {'near':>7} {'objects with one near':>22}")
    for name in rows[0]:
        total, near, covered = np.sum([row[name] for row in rows], axis=0)
        print(f"{name:34} {total / len(rows):8.0f} {near / max(total, 1):7.1%} {covered / objects:22.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
