"""The bundled models on a CPU: a frame, a live stream, a folder, and a whole command.

python benchmarks/realtime.py DATASET RECORDING [--model NAME|FILE ...] [--only PART ...]

RECORDING has 640 x 480 frames with poses. Each figure is wall time, so run nothing else meanwhile.
"""

import argparse
import subprocess
import sys
from collections import deque
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from inference import as_arrays
from timing import median_seconds, yardstick_seconds

from rgbdet import Detector, Frame, Recording, Room
from rgbdet.data.datasets import open_dataset
from rgbdet.workflows.detect import detect_frames, export_frames
from rgbdet.workflows.export import Exporter

PARTS = ("frame", "stream", "folder", "command")
EXAMPLE = Path(__file__).parents[1] / "examples/room"


def time_frame(detector, dataset):
    arrays = cycle([as_arrays(dataset.frame(index)) for index in range(0, len(dataset), len(dataset) // 10)])
    seconds = median_seconds(lambda: detector(Frame(*next(arrays))), 20)
    return f"{1000 * seconds:.1f} ms, {seconds / yardstick_seconds():.2f} yardsticks"


def time_stream(detector, recording):
    """The delay runs from a frame's arrays to its boxes in the room. The next frame is always waiting."""
    stored = [(frame.depth, frame.color, frame.camera, frame.pose) for frame in recording]
    room, taken, delays = Room(recording.world), deque(), []

    def frames():
        for depth, color, camera, pose in stored:
            taken.append((perf_counter(), Frame(depth, color, camera, pose=pose, up="auto")))
            yield taken[-1][1]

    for boxes in detector.stream(frames()):
        start, frame = taken.popleft()
        room.add(frame, boxes)
        delays.append(1000 * (perf_counter() - start))
    median, worst = np.percentile(delays[2:], [50, 99])
    return (
        f"{1000 / np.mean(delays[2:]):.1f} frames a second, delay {median:.0f} ms, 99% within {worst:.0f} ms"
    )


def time_folder(detector, recording, count=30):
    sources = list(islice(recording.sources(range(len(recording))), count))
    frames = [source.read() for source in sources]
    detector(frames[0])
    for frame in frames:
        frame.notes  # noqa: B018  Finds the floor, which is part of reading.
    start = perf_counter()
    detector(frames)
    middle = perf_counter()
    deque(export_frames(detect_frames(sources, lambda: detector), Exporter(None)), maxlen=0)
    return f"{(perf_counter() - middle) / (middle - start):.2f} times the model alone"


def time_command(model):
    def seconds(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3)

    # The command ends without collecting garbage, so its baseline does too.
    bare = seconds("-c", "import torch, gc; gc.freeze()")
    return (
        f"{seconds('-m', 'rgbdet', 'detect', EXAMPLE, '--model', model) - bare:.2f} s more than {bare:.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("recording")
    parser.add_argument("--model", nargs="+", default=["bundled", "bundled-fast"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} threads, a yardstick of {1000 * yardstick_seconds():.1f} ms")
    for model in options.model:
        detector = Detector.load(model, device="cpu", precision=options.precision, points_only_fallback=False)
        for part in options.only:
            if part == "frame":
                result = time_frame(detector, open_dataset(options.dataset))
            elif part == "command":
                result = time_command(model)
            else:
                result = (time_stream if part == "stream" else time_folder)(
                    detector, Recording(options.recording)
                )
            print(f"{model[-30:]:32}{part:9}{result}", flush=True)


if __name__ == "__main__":
    main()
