"""Renders depth frames of random rooms, with exact boxes and no photos, in the project's dataset layout.

python tools/rooms/render.py OUT [--frames N]
"""

import argparse
import json
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import cv2
import numba
import numpy as np
from layout import Placed, random_room
from numpy.random import Generator

from rgbdet import Boxes
from rgbdet.io.labels import boxes_to_json
from rgbdet.io.sunrgbd import CLASSES

WIDTH, HEIGHT = 192, 144
MARGIN = 0.025
"""Metres that people leave around an object when they draw its box."""


@numba.njit
def _span(start: float, step: float, low: float, high: float) -> tuple[float, float]:
    first, second = (low - start) / (step + 1e-12), (high - start) / (step + 1e-12)
    return min(first, second), max(first, second)


@numba.njit
def _hit(part: np.ndarray, eye: np.ndarray, dx: float, dy: float, dz: float) -> float:
    """How far along a ray a part begins; infinite if the ray misses it."""
    x, dx = eye[0] - part[7] * (eye[2] - part[4]), dx - part[7] * dz
    near, far = _span(eye[2], dz, part[4], part[5])
    if part[6]:
        rx, ry = (part[1] - part[0]) / 2, (part[3] - part[2]) / 2
        x, y, dx, dy = (x - part[0]) / rx - 1, (eye[1] - part[2]) / ry - 1, dx / rx, dy / ry
        a, b = dx * dx + dy * dy + 1e-12, x * dx + y * dy
        square = b * b - a * (x * x + y * y - 1)
        if square < 0:
            return np.inf
        near, far = max(near, (-b - square**0.5) / a), min(far, (-b + square**0.5) / a)
    else:
        (x0, x1), (y0, y1) = _span(x, dx, part[0], part[1]), _span(eye[1], dy, part[2], part[3])
        near, far = max(near, x0, y0), min(far, x1, y1)
    return near if 0 < near < far else np.inf


@numba.njit
def _distances(parts: np.ndarray, hull: np.ndarray, eye: np.ndarray, rays: np.ndarray) -> np.ndarray:
    nearest = np.full(len(rays), np.inf)
    for index in range(len(rays)):
        dx, dy, dz = rays[index, 0], rays[index, 1], rays[index, 2]
        if _hit(hull, eye, dx, dy, dz) < np.inf:
            for part in parts:
                nearest[index] = min(nearest[index], _hit(part, eye, dx, dy, dz))
    return nearest


def _turn(yaw: float) -> np.ndarray:
    return cv2.Rodrigues(np.array([0, 0, yaw], dtype=float))[0]


def cast(half: np.ndarray, room: list[Placed], eye: np.ndarray, rays: np.ndarray) -> np.ndarray:
    """(1 + pieces, rays): the depth of the room's shell, and of each piece as if it stood alone."""
    walls = np.where(rays > 0, np.r_[half, 2.7], np.r_[-half, 0])
    depths = [((walls - eye) / (rays + 1e-12)).min(1)]
    for piece, x, y, yaw in room:
        hull, turn = np.r_[piece.bounds.ravel(), 0, 0], _turn(yaw)
        depths.append(
            _distances(np.array(piece.parts, dtype=float), hull, (eye - (x, y, 0)) @ turn, rays @ turn)
        )
    return np.array(depths)


def as_sensed(depth: np.ndarray, rng: Generator) -> np.ndarray:
    """Thin things vanish or thicken, edges wander and smear, and surfaces wave."""

    def waves(cells: int) -> np.ndarray:
        return cv2.resize(rng.standard_normal((cells, cells), dtype=np.float32), (WIDTH, HEIGHT))

    rows, columns = np.indices(depth.shape, dtype=np.float32)
    depth = (
        cv2.erode(depth.astype(np.float32), np.ones((2, 2)))
        if rng.random() < 0.5
        else depth.astype(np.float32)
    )
    depth = cv2.remap(
        depth, columns + 0.7 * waves(48), rows + 0.7 * waves(48), cv2.INTER_NEAREST, borderMode=1
    )
    depth = cv2.medianBlur(depth, 3)
    smeared = (waves(10) + rng.uniform(-1.5, 0.5)).clip(0, 1)
    depth += smeared * (cv2.GaussianBlur(depth, (0, 0), rng.uniform(0.8, 2.5)) - depth)
    return depth * (1 + depth * rng.uniform(0.0005, 0.002) * (waves(12) + waves(80)))


def views(rng: Generator) -> Iterator[tuple[np.ndarray, dict, Boxes]]:
    """Up to three frames of one room: the depth in metres, the camera file, and the boxes that show."""
    half, room = random_room(rng)
    boxes = np.array([each.box for each in room]).reshape(-1, 7)
    for _ in range(3 if room else 0):
        target = boxes[rng.integers(min(len(room), 6)), :2]
        eyes = rng.uniform(-1, 1, (30, 2)) * (half - 0.15)
        is_clear = (
            np.linalg.norm(eyes[:, None] - boxes[:, :2], axis=-1) > boxes[:, 3:5].max(1) / 2 + 0.3
        ).all(1)
        eyes = eyes[is_clear & (np.abs(np.linalg.norm(eyes - target, axis=1) - 2.8) < 1.5)]
        if not len(eyes):
            continue
        eye = np.r_[eyes[0], np.clip(rng.normal(1.35, 0.2), 0.6, 1.9)]
        heading = np.arctan2(*(target - eye[:2])[::-1]) - np.pi / 2 + rng.normal(0, 0.25)
        pitch = np.arctan2(eye[2] - 0.6, np.linalg.norm(target - eye[:2])) + rng.normal(-0.07, 0.11)
        tilt = cv2.Rodrigues(np.array([-np.pi / 2 - pitch, 0, 0]))[0]
        focal, cx, cy = WIDTH * rng.uniform(0.7, 1), (WIDTH - 1) / 2, (HEIGHT - 1) / 2
        rows, columns = np.indices((HEIGHT, WIDTH)).reshape(2, -1)
        rays = (
            np.c_[(columns - cx) / focal, (rows - cy) / focal, np.ones(len(rows))] @ (_turn(heading) @ tilt).T
        )
        depths = cast(half, room, eye, rays)
        seen = np.bincount(depths.argmin(0), minlength=len(depths))[1:]
        local = np.c_[
            (boxes[:, :3] - eye) @ _turn(heading), boxes[:, 3:6] + 2 * MARGIN, boxes[:, 6] - heading
        ]
        local[:, 6] = (local[:, 6] + np.pi) % (2 * np.pi) - np.pi
        area = focal**2 * local[:, 3:5].mean(1) * local[:, 5] / np.square(local[:, :3]).sum(1)
        shown = [i for i, each in enumerate(room) if each.piece.label and seen[i] > max(40, 0.09 * area[i])]
        ids = np.array([CLASSES.index(room[i].piece.label) for i in shown], dtype=np.int64)
        camera = {"width": WIDTH, "height": HEIGHT, "fx": focal, "fy": focal, "cx": cx, "cy": cy}
        yield (
            as_sensed(depths.min(0).reshape(HEIGHT, WIDTH), rng),
            camera | {"upright_from_camera": tilt.tolist()},
            Boxes(local[shown], ids, np.ones(len(ids)), CLASSES, tilt),
        )


def write_rooms(out: Path, frames: int) -> list[str]:
    """Writes the frames and gives their names."""
    for folder in ("depth", "camera", "labels"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    names = [f"rendered-{index:05}" for index in range(frames)]
    endless = (view for seed in count() for view in views(np.random.default_rng(seed)))
    for name, (depth, camera, boxes) in zip(names, islice(endless, frames), strict=True):
        cv2.imwrite(str(out / "depth" / f"{name}.png"), (1000 * depth).round().astype(np.uint16))
        (out / "camera" / f"{name}.json").write_text(json.dumps(camera))
        (out / "labels" / f"{name}.json").write_text(json.dumps(boxes_to_json(boxes)))
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--frames", type=int, default=12_000)
    arguments = parser.parse_args()
    names = write_rooms(arguments.out, arguments.frames)
    (arguments.out / "train.txt").write_text("\n".join(names))
    (arguments.out / "classes.txt").write_text("\n".join(CLASSES))


if __name__ == "__main__":
    main()
