"""What faults of other cameras cost a model on a labelled dataset, and how well up and the floor are found.

python benchmarks/conditions.py DATASET [--model NAME|FILE] [--every N] [--only CONDITION ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import thread_time

import cv2
import numpy as np

from rgbdet import Camera, Detector, Frame
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.levelling import degrees_between

TURNED_FROM_CAMERA = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
SHARE_UNDER = 0.02


def estimated(frame: Frame, rng: np.random.Generator) -> Frame:
    return Frame(frame.depth, frame.color, frame.camera, up="auto")


def turned(frame: Frame, rng: np.random.Generator) -> Frame:
    """The frame on its side, with the turn given and the tilt left to be estimated."""
    old = frame.camera
    camera = Camera(old.height, old.width, old.fy, old.fx, old.cy, old.width - 1 - old.cx)
    return Frame(
        np.rot90(frame.depth), None if frame.color is None else np.rot90(frame.color), camera, rotate=90
    )


def sunk(choose: Callable) -> Callable:
    """Moves the pixels that rank first along their rays, to between 0.2 and 1 m under the floor."""

    def condition(frame: Frame, rng: np.random.Generator) -> Frame:
        rows, columns = np.nonzero(frame.depth)
        depth = frame.depth.copy()
        points = frame.camera.unproject(columns, rows, depth[rows, columns]) @ frame.upright_from_camera.T
        rank, drop = choose(points, frame.floor, rng)
        downward = points[:, 2] < -0.1 * depth[rows, columns]
        chosen = np.argsort(np.where(downward, rank, np.inf))[
            : min(int(SHARE_UNDER * len(rows)), downward.sum())
        ]
        depth[rows[chosen], columns[chosen]] *= (frame.floor - drop[chosen]) / points[chosen, 2]
        return Frame(depth, frame.color, frame.camera, up=frame.upright_from_camera)

    return condition


def speckle(points: np.ndarray, floor: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.random(len(points)), rng.uniform(0.2, 1, len(points))


def puddle(points: np.ndarray, floor: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One patch of the lowest surface, which mirrors a smooth, sloping thing."""
    centre = points[rng.choice(np.flatnonzero(points[:, 2] < floor + 0.05))]
    distances = np.linalg.norm((points - centre) * (1, 1, 5), axis=1)
    return distances, 0.2 + 0.8 * np.minimum(distances / np.quantile(distances, SHARE_UNDER), 1)


def speckled_cloud(frame: Frame, rng: np.random.Generator) -> Frame:
    points = frame.points.copy()
    chosen = rng.random(len(points)) < SHARE_UNDER
    points[chosen, 2] = frame.floor - rng.uniform(0.2, 1, chosen.sum())
    tilt = frame.upright_from_camera
    return Frame.from_points(points @ np.linalg.inv(tilt).T, color=frame.color, camera=frame.camera, up=tilt)


def hidden_floor(frame: Frame, rng: np.random.Generator, *, give_height: bool = False) -> Frame:
    """Without the lowest 35 cm, if the frame shows its floor."""
    if frame.report()["floor"]["source"] != "plane":
        return frame
    rows, columns = np.indices(frame.depth.shape)
    heights = frame.camera.unproject(columns, rows, frame.depth) @ frame.upright_from_camera[2] - frame.floor
    height = -frame.floor if give_height else None
    depth = frame.depth * (heights > 0.35)
    return Frame(depth, frame.color, frame.camera, up=frame.upright_from_camera, camera_height=height)


def coarse(frame: Frame, rng: np.random.Generator) -> Frame:
    """The depth averaged down to the size of an iPhone's."""
    depth = cv2.resize(frame.depth, (256, 192), interpolation=cv2.INTER_AREA)
    return Frame(depth, frame.color, frame.camera.resized(256, 192), up=frame.upright_from_camera)


def holed(frame: Frame, rng: np.random.Generator) -> Frame:
    """A fifth of the depth is missing, in discs of 4 to 16% of the width."""
    is_read, (height, width) = np.ones(frame.depth.shape, dtype=np.uint8), frame.depth.shape
    while is_read.mean() > 0.8:
        cv2.circle(
            is_read, rng.integers((width, height)).tolist(), int(rng.uniform(0.02, 0.08) * width), 0, -1
        )
    return Frame(frame.depth * is_read, frame.color, frame.camera, up=frame.upright_from_camera)


CONDITIONS = {
    "stated": lambda frame, rng: frame,
    "estimated": estimated,
    "turned": turned,
    "coarse": coarse,
    "holes": holed,
    "speckle": sunk(speckle),
    "puddle": sunk(puddle),
    "speckled-cloud": speckled_cloud,
    "hidden-floor": hidden_floor,
    "height-given": partial(hidden_floor, give_height=True),
    "no-photo": lambda frame, rng: Frame(frame.depth, None, frame.camera),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--split", default="val")
    parser.add_argument("--model", help="also score this model under each condition")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    arguments = parser.parse_args()
    dataset = open_dataset(arguments.dataset, arguments.split)
    detector = Detector.load(arguments.model, points_only_fallback=False) if arguments.model else None
    indices = range(0, len(dataset), arguments.every)
    print(f"{len(indices)} frames. Errors are against the stated tilt and the clean frame's floor.")
    print(f"{'':15}{'up, degrees':>16}{'doubtful':>10}{'floor 0.1 m':>16}{'CPU ms':>8}{'mAP':>12}")
    print(f"{'':15}{'median':>8}{'95%':>8}{'':>10}{'low':>8}{'high':>8}{'':>8}{'0.25':>8}{'0.5':>6}")
    for name in arguments.only:
        measures, found = [], []
        for index in indices:
            clean = dataset.frame(index, color=bool(detector and detector.uses_photo))
            start = thread_time()
            frame = CONDITIONS[name](clean, np.random.default_rng(index))
            seconds = thread_time() - start
            tilt = frame.upright_from_camera @ (TURNED_FROM_CAMERA if name == "turned" else np.eye(3))
            error = degrees_between(tilt[2], clean.upright_from_camera[2])
            measures.append((error, frame.report()["up"]["doubtful"], frame.floor - clean.floor, seconds))
            if detector:
                found.append(replace(detector(frame, min_score=0), upright_from_camera=tilt))
        errors, doubtful, floor_off, times = np.array(measures).T
        row = f"{name:15}{np.median(errors):8.2f}{np.percentile(errors, 95):8.2f}"
        row += f"{doubtful.mean():10.1%}{np.mean(floor_off < -0.1):8.1%}{np.mean(floor_off > 0.1):8.1%}"
        row += f"{1000 * np.median(times):8.1f}" if name in ("estimated", "turned") else " " * 8
        if detector:
            summary = score_boxes(
                found, [dataset.boxes(index) for index in indices], dataset.classes
            ).summary()
            row += f"{summary['mAP@0.25']:8.1f}{summary['mAP@0.5']:6.1f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
