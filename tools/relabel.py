"""Labels a dataset's training frames again, with a model's refiner and the frames' class masks.

python tools/relabel.py DATASET MODEL OUT

DATASET has mask/NAME.png and mask_classes.txt. OUT links to all of it but the training labels. Each box is
fitted to the points that the mask gives its class, and furniture that the mask shows gets the box it lacked.
"""

import argparse
from dataclasses import dataclass
from math import pi
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from rgbdet import Boxes, Frame, ops
from rgbdet.checkpoints.load import read_model
from rgbdet.data.datasets import open_dataset
from rgbdet.data.sample import Sample, collate
from rgbdet.io.labels import write_labels
from rgbdet.models.heads.refiner import Refiner, align_heading, shaken

TRIES = 32
OLD_SHARE = 0.3
"""Of an old box in its new one: the two labellers' errors are unrelated."""
FEWEST_OWN, FEWEST_NEW = 15, 150
"""Of every third pixel each way: to keep a box, and to add one."""
LEAST_FIT = 0.5


@dataclass
class Labeller:
    refiner: Refiner
    cloud: Tensor
    """As a `Batch` holds it."""

    @property
    def floor(self) -> Tensor:
        return self.cloud[0, 0, 2] - self.cloud[0, 0, 3]

    def settled(self, boxes: Tensor, label: int, passes: int) -> tuple[Tensor, Tensor]:
        """Where the refiner takes (N, 7) boxes, and the IoU that it expects of each."""
        for _ in range(passes):
            refined = self.refiner(boxes[None], torch.full((1, len(boxes)), label), self.cloud)
            boxes = refined.boxes[0]
        return boxes, refined.fit_logits[0].sigmoid()

    def refitted(self, box: Tensor, label: int, own: Tensor) -> Tensor:
        """The mean of many tries, by how well each fits and how many of the object's points it holds."""
        tries, fits = self.settled(torch.cat([box[None], shaken(box.expand(TRIES // 2, 7))]), label, 2)
        tries = align_heading(tries, box)
        weights = (fits * holds(tries, own, 0.02).float().mean(1)) ** 6 + 1e-12
        return (weights @ tries / weights.sum()).lerp(box, OLD_SHARE)

    def found(self, points: Tensor, label: int, size: Tensor) -> Tensor | None:
        """A box for some of these points, from tries of the class's usual size."""
        starts = points[torch.randint(len(points), (TRIES,))]
        angles = [cv2.minAreaRect(points[(points - at).norm(dim=1) < 0.7, :2].numpy())[2] for at in starts]
        yaws = torch.tensor(angles).deg2rad() + torch.randint(4, (TRIES,)) * pi / 2
        # What is seen of an object is its near side.
        behind = starts[:, :2] * (1 + size[:2].min() / 3 / starts[:, :2].norm(dim=1, keepdim=True))
        rest = torch.cat([self.floor + size[2:] / 2, size]).expand(TRIES, 4)
        tries, fits = self.settled(torch.cat([behind, rest, yaws[:, None]], dim=1), label, 4)
        counts = holds(tries, points, 0.02).sum(1)
        worth = fits**2 * counts * (fits > LEAST_FIT) * (counts >= FEWEST_NEW)
        return tries[worth.argmax()] if worth.any() else None


def holds(boxes: Tensor, points: Tensor, margin: float) -> Tensor:
    """(boxes, points)"""
    return ops.points_in_boxes(points[None], boxes[None] + 2 * margin * torch.tensor([0, 0, 0, 1, 1, 1, 0]))[
        0
    ]


def relabel_class(labeller: Labeller, old: Tensor, label: int, points: Tensor, size: Tensor) -> Tensor:
    """(N, 7) new boxes of one class, from its old ones and its points."""
    boxes = torch.zeros(0, 7)

    def is_new(box: Tensor) -> bool:
        return not (ops.paired_iou(box[None], boxes) > 0.2).any()

    if len(old):
        is_nearest = torch.cdist(old[:, :2], points[:, :2]).argmin(0) == torch.arange(len(old))[:, None]
        owned = holds(old, points, 0.25) & is_nearest
        for index in owned.sum(1).argsort(descending=True):
            if owned[index].sum() >= FEWEST_OWN:
                box = labeller.refitted(old[index], label, points[owned[index]])
                boxes = torch.cat([boxes, box[None]]) if is_new(box) else boxes
    points = points[~holds(boxes, points, 0.15).any(0)]
    while len(points) >= FEWEST_NEW and (box := labeller.found(points, label, size)) is not None:
        boxes = torch.cat([boxes, box[None]]) if is_new(box) else boxes
        points = points[~holds(box[None], points, 0.15)[0]]
    return boxes


def points_under(frame: Frame, mask: np.ndarray) -> Tensor:
    """Less the mask's edge, where the depth belongs to neither side."""
    rows, columns = 3 * np.array(np.nonzero(cv2.erode(mask.astype(np.uint8), np.ones((3, 3)))[::3, ::3]))
    points = frame.camera.unproject(columns, rows, frame.depth[rows, columns])
    return torch.tensor(points @ frame.upright_from_camera.T, dtype=torch.float32).view(-1, 3)


@torch.no_grad()
def relabel(root: Path, model_path: Path, out: Path) -> None:
    dataset, model = open_dataset(root, "train"), read_model(model_path).build_without_image().eval()
    lines = (root / "mask_classes.txt").read_text().splitlines()
    mask_ids = {name: int(number) for number, name in map(str.split, lines)}
    given = [dataset.boxes(index) for index in range(len(dataset))]
    sizes = np.concatenate([boxes.sizes for boxes in given])
    ids = np.concatenate([boxes.ids_in(model.classes) for boxes in given])
    classes = {label: name for label, name in enumerate(model.classes) if label in ids}

    (out / "labels").mkdir(parents=True)
    for part in {*root.iterdir(), *(root / "labels").iterdir()} - {root / "labels"}:
        if part.stem not in dataset.names:
            (out / part.relative_to(root)).symlink_to(part.resolve())
    for index, (name, old) in enumerate(zip(dataset.names, given, strict=True)):
        torch.manual_seed(index)
        frame = dataset.frame(index, color=False)
        sample = Sample.draw(frame, model.settings.inputs.points, np.random.default_rng(0), with_photo=False)
        labeller = Labeller(model.refiner, collate([sample], 1).points)
        mask = cv2.imread(str(root / "mask" / f"{name}.png"), cv2.IMREAD_UNCHANGED)
        new = [
            relabel_class(
                labeller,
                torch.tensor(old.array[old.ids_in(model.classes) == label], dtype=torch.float32),
                label,
                points_under(frame, mask == mask_ids[class_name]),
                torch.tensor(np.median(sizes[ids == label], axis=0), dtype=torch.float32),
            )
            for label, class_name in classes.items()
        ]
        labels = np.repeat(list(classes.values()), [len(boxes) for boxes in new]).tolist()
        boxes = Boxes.from_labels(torch.cat(new), labels, upright_from_camera=frame.upright_from_camera)
        write_labels(out / "labels" / f"{name}.json", boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("dataset", "model", "out"):
        parser.add_argument(argument, type=Path)
    relabel(*vars(parser.parse_args()).values())


if __name__ == "__main__":
    main()
