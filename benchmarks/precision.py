"""mAP in a lower precision beside float32, on the same points.

python benchmarks/precision.py DATASET [MODEL ...] [--frames N] [--seed S] [--precision float16|int8]

A CPU multiplies the half-precision tensors in float32 and rounds the result, as a GPU's matrix units do.
"""

import argparse
from contextlib import nullcontext

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from rgbdet import Detector, ops
from rgbdet.data.datasets import open_dataset
from rgbdet.evaluation.scores import score_boxes
from rgbdet.threads import map_ahead

aten = torch.ops.aten
PRODUCTS = {aten.linear, aten.conv2d, aten.matmul, aten.scaled_dot_product_attention}
KEYS = ("mAP@0.25", "mAP@0.5")


class MatrixUnits(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket not in PRODUCTS or args[0].dtype != torch.float16:
            return function(*args, **kwargs or {})
        function = ops.linear if function.overloadpacket is aten.linear else function
        with torch.autocast("cpu", enabled=False):
            return function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {}).half()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("models", nargs="*", default=["bundled"])
    parser.add_argument("--frames", type=int, help="so many, evenly spaced")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=["float16", "int8"], default="float16")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    dataset = open_dataset(options.dataset, "val")
    indices = np.linspace(0, len(dataset) - 1, options.frames or len(dataset), dtype=int).tolist()
    truths = list(map(dataset.boxes, indices))
    print(f"{f'{len(indices)} frames':32}{'':10}{'float32':>9}{options.precision:>9}{'change':>8}")
    for model in options.models:
        exact = Detector.load(model, precision="float32", points_only_fallback=False)
        half, summaries = Detector(exact.model, precision=options.precision), []
        for detector in (exact, half):
            frames = map_ahead(lambda index, uses=exact.uses_photo: dataset.frame(index, color=uses), indices)
            is_emulated = detector.infer.precision == "float16" and detector.device.type == "cpu"
            with MatrixUnits() if is_emulated else nullcontext():
                found = detector(frames, min_score=0, seed=options.seed)
            summaries.append(score_boxes(found, truths, dataset.classes).summary())
        for key in KEYS:
            before, after = (summary[key] for summary in summaries)
            print(f"{model[-30:]:32}{key:10}{before:9.2f}{after:9.2f}{after - before:+8.2f}", flush=True)


if __name__ == "__main__":
    main()
