"""An exported file beside its model in PyTorch: mAP of the best 128 objects, and time.

python benchmarks/onnx_file.py DATASET MODEL FILE.onnx [--frames N] [--python PYTHON]

Export the file at the size of the dataset's frames. `--python` runs it, and needs no PyTorch.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rgbdet import Boxes, Detector
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.workflows.onnx_file.graph import BOX_COUNT

RUN = """
import pathlib, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session, times = onnxruntime.InferenceSession(sys.argv[1], options), []
for path in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    inputs, start = dict(numpy.load(path)), time.perf_counter()
    outputs = session.run(None, inputs)
    times.append(time.perf_counter() - start)
    numpy.savez(path, *outputs)
print(f"ONNX Runtime: {1000 * numpy.median(times):.0f} ms a frame")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "model", "file"):
        parser.add_argument(name)
    parser.add_argument("--frames", type=int, help="so many, evenly spaced")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--threads", default="2")
    options = parser.parse_args()
    dataset = open_dataset(options.dataset, "val")
    indices = np.linspace(0, len(dataset) - 1, options.frames or len(dataset), dtype=int).tolist()
    detector, in_pytorch, in_file = Detector.load(options.model, device="cpu", precision="float32"), [], []
    with TemporaryDirectory() as folder:
        for index in indices:
            frame = dataset.frame(index)
            in_pytorch.append(detector(frame, min_score=1e-30)[:BOX_COUNT])
            intrinsics = np.float32([getattr(frame.camera, key) for key in ("fx", "fy", "cx", "cy")])
            up = np.float32(frame.upright_from_camera[2])
            np.savez(
                Path(folder, f"{index}.npz"),
                depth=frame.depth,
                color=frame.color,
                intrinsics=intrinsics,
                up=up,
            )
        subprocess.run([options.python, "-c", RUN, options.file, folder, options.threads], check=True)
        for index in indices:
            boxes, scores, labels, upright = np.load(Path(folder, f"{index}.npz")).values()
            found = Boxes(
                boxes.astype(float), labels, scores.astype(float), detector.classes, upright.astype(float)
            )
            in_file.append(found[scores > 0])
    for name, results in (("PyTorch", in_pytorch), ("the file", in_file)):
        summary = score_boxes(results, list(map(dataset.boxes, indices)), dataset.classes).summary()
        print(f"{name}: mAP {summary['mAP@0.25']:.1f} / {summary['mAP@0.5']:.1f} on {len(indices)} frames")


if __name__ == "__main__":
    main()
