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

PARTS = ("frame", "stream", "overlap", "folder", "command")
EXAMPLE = Path(__file__).parents[1] / "examples/room"
WARM_FRAMES, STREAM_SECONDS = 9, 4


def time_frame(detector, dataset):
    arrays = cycle([as_arrays(dataset.frame(index)) for index in range(0, len(dataset), len(dataset) // 10)])
    backbone, marks = detector.infer.copy.image.backbone, []
    with (
        backbone.register_forward_pre_hook(lambda *_: marks.append(perf_counter())),
        backbone.register_forward_hook(lambda *_: marks.append(perf_counter())),
    ):
        seconds = median_seconds(lambda: detector(Frame(*next(arrays))), 20)
    share = f"{1000 * np.median(np.diff(marks)[::2]):.1f} ms in the image backbone"
    return f"{1000 * seconds:.1f} ms, {seconds / yardstick_seconds():.2f} yardsticks; {share}"


def time_stream(detector, recording, overlap):
    """The delay runs from a frame's arrays to its boxes in the room. The next frame is always waiting."""
    stored = [(frame.depth, frame.color, frame.camera, frame.pose) for frame in recording]
    room, taken, times = Room(recording.world), deque(), []

    def frames():
        for depth, color, camera, pose in cycle(stored + stored[::-1]):
            taken.append((perf_counter(), Frame(depth, color, camera, pose=pose, up="auto")))
            yield taken[-1][1]
            if len(times) > WARM_FRAMES and perf_counter() > times[WARM_FRAMES][1] + STREAM_SECONDS:
                return

    for boxes in detector.stream(frames(), overlap=overlap):
        start, frame = taken.popleft()
        room.add(frame, boxes)
        times.append((start, perf_counter()))
    # Frames are counted as they are taken, so that emptying the pipeline does not flatter the rate.
    starts, ends = np.array(times[WARM_FRAMES:]).T
    last = (len(starts) - 1) // 3 * 3  # Overlapped frames are taken in threes.
    rate = last / (starts[last] - starts[0])
    median, worst = np.percentile(1000 * (ends - starts), [50, 99])
    return f"{rate:.1f} frames a second, delay {median:.0f} ms, 99% within {worst:.0f} ms"


def time_folder(detector, recording, count=30):
    sources = list(islice(recording.sources(range(len(recording))), count))
    frames = [source.read() for source in sources]
    detector(frames[0])
    for frame in frames:
        frame.notes  # noqa: B018  Finds the floor, which is part of reading.
    start = perf_counter()
    detector(frames)
    middle = perf_counter()
    deque(export_frames(detect_frames(sources, lambda: detector, overlap=True), Exporter(None)), maxlen=0)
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
            elif part == "folder":
                result = time_folder(detector, Recording(options.recording))
            else:
                result = time_stream(detector, Recording(options.recording), part == "overlap")
            print(f"{model[-30:]:32}{part:9}{result}", flush=True)


if __name__ == "__main__":
    main()
