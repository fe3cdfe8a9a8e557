"""An exported file beside its model in PyTorch: mAP of the best 128 objects, and time.

python benchmarks/onnx_file.py DATASET MODEL FILE.onnx [--frames N] [--python PYTHON] [--openvino]

Export the file at the size of the dataset's frames. `--python` runs it, and needs no PyTorch. Both sides are
given only the direction of up, since a dataset's own upright frame may also be turned about that.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from rgbdet import Boxes, Detector, Frame
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.workflows.onnx_file.graph import BOX_COUNT

RUN = """
import pathlib, sys, time, numpy
runtime, file, folder, threads = sys.argv[1:]
if runtime == "OpenVINO":
    import openvino
    model = openvino.compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": threads})
    run = lambda inputs: model(inputs).to_tuple()
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(file, options)
    run = lambda inputs: session.run(None, inputs)
times = []
for path in pathlib.Path(folder).glob("*.inputs.npz"):
    inputs, start = dict(numpy.load(path)), time.perf_counter()
    outputs = run(inputs)
    times.append(time.perf_counter() - start)
    numpy.savez(path.with_name(path.name.replace("inputs", runtime)), *outputs)
print(f"{runtime}: {1000 * numpy.median(times):.0f} ms a frame")
"""


def read_outputs(path, classes):
    boxes, scores, labels, upright = np.load(path).values()
    return Boxes(boxes.astype(float), labels, scores.astype(float), classes, upright.astype(float))[
        scores > 0
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "model", "file"):
        parser.add_argument(name)
    parser.add_argument("--frames", type=int, help="so many, evenly spaced")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--openvino", action="store_true", help="also run it in OpenVINO, with this Python")
    options = parser.parse_args()
    dataset = open_dataset(options.dataset, "val")
    indices = np.linspace(0, len(dataset) - 1, options.frames or len(dataset), dtype=int).tolist()
    detector, found = Detector.load(options.model, device="cpu", precision="float32"), {"PyTorch": []}
    runtimes = {"ONNX Runtime": options.python} | ({"OpenVINO": sys.executable} if options.openvino else {})
    with TemporaryDirectory() as folder:
        for index in indices:
            stated = dataset.frame(index)
            frame = Frame(stated.depth, stated.color, stated.camera, up=stated.upright_from_camera[2])
            found["PyTorch"].append(detector(frame, min_score=1e-30)[:BOX_COUNT])
            np.savez(
                Path(folder, f"{index}.inputs.npz"),
                depth=frame.depth,
                color=frame.color,
                intrinsics=np.float32([getattr(frame.camera, key) for key in ("fx", "fy", "cx", "cy")]),
                up=np.float32(frame.upright_from_camera[2]),
            )
        for name, python in runtimes.items():
            subprocess.run(
                [python, "-c", RUN, name, options.file, folder, str(torch.get_num_threads())], check=True
            )
            found[name] = [read_outputs(Path(folder, f"{i}.{name}.npz"), detector.classes) for i in indices]
    for name, results in found.items():
        summary = score_boxes(results, list(map(dataset.boxes, indices)), dataset.classes).summary()
        print(f"{name}: mAP {summary['mAP@0.25']:.1f} / {summary['mAP@0.5']:.1f} on {len(indices)} frames")


if __name__ == "__main__":
    main()
