"""Time and memory to turn a frame or a cloud into a model's points, at the usual size and at ten times it.

python benchmarks/frames.py FOLDER   (of depth frames with photos and cameras)
"""

import argparse
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from timing import median_seconds

from rgbdet import Frame
from rgbdet.io.cameras import write_camera
from rgbdet.io.folders import find_frames
from rgbdet.io.ply_writer import encode_ply

POINTS = 20_000


def draw(frame: Frame) -> None:
    for tile in frame.tiles():
        tile.frame.draw_points(POINTS, np.random.default_rng(0))


def measure(name: str, work: Callable[[], object], repeats: int) -> None:
    seconds = median_seconds(work, repeats)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{name:52}{1000 * seconds:10.1f}{peak / 2**20:10.1f}", flush=True)


def flat(rooms: int, points: int) -> np.ndarray:
    """The floors, ceilings and walls of a row of rooms, each 4 x 5 x 2.5 m."""
    rng = np.random.default_rng(0)
    unit = rng.random((points, 3))
    unit[np.arange(points), rng.integers(0, 3, points)] = rng.integers(0, 2, points)
    unit[:, 0] += rng.integers(0, rooms, points)
    return (unit * (4, 5, 2.5)).astype(np.float32)


def measure_at(frame: Frame, times: int, folder: Path) -> None:
    size = [round(length * times**0.5) for length in frame.camera.size]
    depth = np.rint(1000 * cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)).astype(np.uint16)
    camera = replace(
        frame.camera.resized(*size), depth_units_per_metre=1000, upright_from_camera=frame.upright_from_camera
    )
    files = folder / "depth.png", folder / "color.jpg", folder / "camera.json"
    cv2.imwrite(str(files[0]), depth)
    cv2.imwrite(str(files[1]), cv2.resize(frame.color, size))
    write_camera(files[2], camera)
    view, scan = Frame(depth, None, camera).points, flat(times, 1_000_000 * times)
    (folder / "view.ply").write_bytes(encode_ply(view, None))
    (folder / "scan.ply").write_bytes(encode_ply(scan, None))

    shape = f"{size[0]} x {size[1]}"
    measure(f"{shape} files, tilt stated", lambda: draw(Frame.read(*files)), 20)
    measure(f"{shape} files, up estimated", lambda: draw(Frame.read(*files, up="auto")), 20)
    measure(f"{shape} depth array, tilt stated", lambda: draw(Frame(depth, None, camera)), 20)
    measure(f"{shape} depth array, up estimated", lambda: draw(Frame(depth, None, camera, up="auto")), 20)
    measure(f"PLY of one view, {len(view):,} points", lambda: draw(Frame.read(folder / "view.ply")), 3)
    measure(
        f"PLY of {20 * times} square metres, {len(scan):,} points",
        lambda: draw(Frame.read(folder / "scan.ply")),
        1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    first = find_frames(parser.parse_args().folder)[0]
    cv2.setNumThreads(1)
    print(f"{f'To {POINTS:,} points a tile, on one thread':52}{'ms':>10}{'peak MiB':>10}")
    with TemporaryDirectory() as folder:
        for times in (1, 10):
            measure_at(Frame.read(first.depth, first.color, first.camera), times, Path(folder))


if __name__ == "__main__":
    main()
