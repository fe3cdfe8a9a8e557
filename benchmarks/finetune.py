"""Fine-tunes the bundled model on 50 frames of classes that it has never seen, and scores it on others.

python benchmarks/finetune.py DATASET OUT [CLASS ...]

DATASET is in the project's layout, with mask/NAME.png and mask_classes.txt. Boxes are fitted to the masks.
"""

import shutil
import sys
from pathlib import Path
from time import perf_counter

import cv2
import numpy as np

from rgbdet import Boxes, Frame
from rgbdet.data.datasets import open_dataset
from rgbdet.io.labels import write_labels
from rgbdet.workflows.train import train

TRAINING_FRAMES = 50
FEWEST_PIXELS = 1000


def fit_boxes(frame: Frame, mask: np.ndarray) -> list[list[float]]:
    """The tightest upright box around each large blob, less its edge and its strays in depth."""
    count, blobs = cv2.connectedComponents(mask.astype(np.uint8))
    boxes = []
    for blob in (blobs == index for index in range(1, count)):
        rows, columns = np.nonzero(cv2.erode(blob.astype(np.uint8), np.ones((5, 5))))
        if blob.sum() < FEWEST_PIXELS or len(rows) < 100:
            continue
        depths = frame.depth[rows, columns]
        strays = np.abs(depths - np.median(depths))
        points = frame.camera.unproject(columns, rows, depths)[strays <= 3 * np.median(strays) + 0.05]
        points = points @ frame.upright_from_camera.T.astype(np.float32)
        center, sides, degrees = cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))
        low, high = points[:, 2].min(), points[:, 2].max()
        size = np.maximum([*sides, high - low], 0.1)
        boxes.append([*center, (low + high) / 2, *size, np.radians(degrees)])
    return boxes


def write_dataset(root: Path, folder: Path, classes: list[str]) -> None:
    lines = (root / "mask_classes.txt").read_text().splitlines()
    ids = {name: int(number) for number, name in map(str.split, lines)}
    dataset, names = open_dataset(root, "train"), []
    for index, name in enumerate(dataset.names):
        mask = cv2.imread(str(root / "mask" / f"{name}.png"), cv2.IMREAD_UNCHANGED)
        if not np.isin(mask, [ids[label] for label in classes]).any():
            continue
        frame = dataset.frame(index, color=False)
        found = [(box, label) for label in classes for box in fit_boxes(frame, mask == ids[label])]
        if found:
            names.append(name)
            boxes = Boxes.from_labels(
                *zip(*found, strict=True), upright_from_camera=frame.upright_from_camera
            )
            write_labels(folder / "labels" / f"{name}.json", boxes)
    for part in ("depth", "color", "camera"):
        (folder / part).mkdir(exist_ok=True)
        for path in (path for name in names for path in (root / part).glob(f"{name}.*")):
            shutil.copyfile(path, folder / part / path.name)
    # Neighbouring names show the same room, so the splits are made of runs of them.
    runs = np.array_split(names, 12)
    first, second = (np.concatenate(runs[start::2]) for start in (0, 1))
    spread = np.linspace(0, len(first) - 1, min(TRAINING_FRAMES, len(first))).astype(int)
    (folder / "train.txt").write_text("\n".join(first[spread]))
    (folder / "val.txt").write_text("\n".join(second))
    print(f"{len(spread)} training frames, {len(second)} others")


def main(root: str, out: str, *classes: str) -> None:
    write_dataset(Path(root), Path(out, "frames"), list(classes or ("lamp", "television")))
    began = perf_counter()
    trained = train("finetune", Path(out, "frames"), Path(out, "run"))
    print(f"{perf_counter() - began:.0f} s, validation included: {trained.scores}")


if __name__ == "__main__":
    main(*sys.argv[1:])
