"""FCAF3D's time and memory at one and ten times a frame's voxels, and its convolutions beside a peer's.

python benchmarks/sparse.py DATASET [--device cuda] [--model NAME|FILE]

The peer is `spconv` on a CPU and `spconv-triton` on a GPU, if it can be imported.
"""

import argparse
import resource
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from timing import median_seconds, plain_ops, yardstick_seconds

from rgbdet import Detector
from rgbdet.cluster import choose_device
from rgbdet.data.datasets import open_dataset
from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.fast.folding import autocast_to
from rgbdet.fast.inference import Inference
from rgbdet.geometry.batch import Batch
from rgbdet.io.sunrgbd import CLASSES
from rgbdet.models.build import build_model
from rgbdet.models.sparse.layers import Convolution
from rgbdet.models.system import System
from rgbdet.ops.sparse import Sparse, voxelize
from rgbdet.training.recipe import load_recipe


def untrained(recipe: str) -> System:
    """With no least score, so that every box goes through suppression in every class: the slowest case."""
    torch.manual_seed(0)
    return build_model(load_recipe(recipe, ["model.selection.min_objectness=0"]).model, CLASSES).eval()


def peak_gigabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def network(inference: Inference, batch: Batch) -> object:
    with autocast_to(inference.dtype, batch.points.device):
        return inference.copy(batch)


def side_by_side(batch: Batch, copies: int) -> Batch:
    """One scene that holds so many copies, each a whole number of the coarsest cells from the last."""
    shifts = torch.arange(copies)[:, None, None] * torch.tensor([20.48, 0, 0, 0])
    points = (batch.points + shifts.to(batch.points)).flatten(0, 1)[None]
    return batch._replace(points=points, colors=batch.colors.repeat(1, copies, 1))


def compare_layers(model: System, batch: Batch, repeats: int) -> None:
    """Only those of stride 1: the peer's strided ones make other voxels. Both have their tables ready."""
    name = "spconv_triton" if batch.points.is_cuda else "spconv"
    try:
        peer = import_module(f"{name}.pytorch")
    except ImportError as error:
        print(f"Skipped {name}: {error}. It comes with: pip install {name}")
        return
    dtype = torch.half if batch.points.is_cuda else torch.float32
    calls = []
    for layer in model.modules():
        if isinstance(layer, Convolution) and layer.stride == 1 and not layer.is_generative:
            layer.register_forward_pre_hook(lambda layer, given: calls.append((layer, given[0])))
    model(batch)
    totals = np.zeros(2)
    print(f"\n{'voxels':>8}{'in':>5}{'out':>5}{'rgbdet ms':>11}{'peer ms':>9}{'error':>8}{'peer':>8}")
    for layer, (voxels, features) in list(calls):
        x, widths = Sparse(voxels, features.to(dtype)), layer.to(dtype).kernel.shape[1:]
        cells = (voxels.cells - voxels.cells.amin(0)).flip(1) // voxels.stride
        indices = torch.cat([voxels.scenes[:, None], cells], dim=1).int()
        theirs = peer.SubMConv3d(*widths, 3, padding=1, bias=False, indice_key="kept").to(x.features).eval()
        theirs.weight.copy_(layer.kernel.unflatten(0, (3, 3, 3)).movedim(-1, 0))
        result = theirs(peer.SparseConvTensor(x.features, indices, (cells.amax(0) + 1).tolist(), 1))
        with plain_ops():
            defined = layer(x).features.float()
        errors = [(each.features - defined).norm() / defined.norm() for each in (layer(x), result)]
        works = partial(layer, x), partial(theirs, result.replace_feature(x.features))
        times = [1000 * median_seconds(work, repeats) for work in works]
        totals += times
        sizes = f"{len(voxels):8}{widths[0]:5}{widths[1]:5}"
        print(f"{sizes}{times[0]:11.2f}{times[1]:9.2f}{errors[0]:8.0e}{errors[1]:8.0e}")
    print(f"{'all':>18}{totals[0]:11.1f}{totals[1]:9.1f}   {totals[1] / totals[0]:.2f} times as fast")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--frame", type=int, default=0)
    parser.add_argument("--model", help="an FCAF3D; without it, an untrained one")
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    device, repeats = choose_device(options.device), options.repeats
    frame = open_dataset(options.dataset, "all").frame(options.frame)
    model = (Detector.load(options.model).model if options.model else untrained("fcaf3d")).to(device)
    inputs, sparse = model.settings.inputs, model.settings.sparse
    sample = Sample.draw(frame, inputs.points, np.random.default_rng(0), with_photo=True, with_colors=True)
    batch = collate([fit_to_model(sample, inputs)], inputs.pad_to)._replace(truth=None).to(device)

    yardstick = yardstick_seconds()
    print(f"{frame.name} on {device}, {torch.get_num_threads()} threads; yardstick {1000 * yardstick:.0f} ms")
    print(f"{'':<38}{'ms':>8}{'yardsticks':>12}{'peak GB':>9}")
    print(f"{'the model, before any frame':<58}{peak_gigabytes(device):9.2f}")

    def show(what: str, seconds: float) -> None:
        print(f"{what:<38}{1000 * seconds:8.1f}{seconds / yardstick:12.1f}{peak_gigabytes(device):9.2f}")

    detector = Detector(model, precision="auto")
    show("frame to boxes", median_seconds(partial(detector, frame, min_score=0), repeats))
    show("batch to boxes", median_seconds(partial(detector.infer, batch), repeats))
    limit = sparse.max_voxels
    for copies in (1, 10):
        scene, sparse.max_voxels = side_by_side(batch, copies), copies * limit
        count = len(voxelize(scene.points[..., :3], scene.colors, sparse.voxel_size).voxels)
        seconds = median_seconds(partial(network, detector.infer, scene), max(1, repeats // copies))
        show(f"network alone, {count:,} voxels", seconds)
    sparse.max_voxels = limit
    if device.type == "cuda":
        fused = Inference(untrained("demf-fcaf3d").to(device))
        show("DeMF-FCAF3D, batch to boxes", median_seconds(partial(fused, batch), repeats))
    compare_layers(model, batch, repeats)


if __name__ == "__main__":
    main()
