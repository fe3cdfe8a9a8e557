"""Each H100 target's floors from counted arithmetic and memory traffic, and its launches. Needs no GPU.

python benchmarks/floors.py [SYSTEM ...]

Both count only the layers that multiply or sample: each reads and writes its tensors once, in half precision,
and every other step is taken to be free. Launches are PyTorch's operations and the project's kernels.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
from targets import TARGETS
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from rgbdet import Frame
from rgbdet.fast.folding import folded
from rgbdet.fast.inference import checked_detection
from rgbdet.models.settings.architectures import GuidedSettings
from rgbdet.ops import dispatch
from rgbdet.training.micro_batch import accumulate_gradients, with_folded_image
from rgbdet.workflows.bench.room import labelled_batch, render
from rgbdet.workflows.bench.system import untrained

sys.path.append(str(Path(__file__).parents[1]))
from tests.fast.fake_gpu import Launches, shapes_only, to_fake

# Measured on an H100: a large half-precision product, and a large copy.
FLOPS, BYTES = 798e12, 3.0e12


def pair_flops(_, __, index, layers):
    distinct = (index != index[..., :1]).sum() + index[..., 0].numel()
    return 2 * int(distinct) * sum(weight.numel() for weight, _ in layers)


OP_FLOPS = {
    "pooled_mlp": pair_flops,
    "gathered_product": lambda _, weights, table: 2 * int((table >= 0).sum()) * weights[0].numel(),
    "attend_around": lambda values, *rest: 8 * rest[-1].numel() * values.shape[-1],
}


@contextmanager
def around_ops(see):
    """Calls `see(op, arguments, result)` after each op that it `wants`, and hides that op's steps."""
    run, inside = dispatch.Op._run, []

    def watched(op, *arguments, **options):
        if inside or not see.wants(op):
            return run(op, *arguments, **options)
        with _disable_current_modes():
            inside.append(op)
            result = run(op, *arguments, **options)
        see(op, arguments, result)
        inside.pop()
        return result

    with patch.object(dispatch.Op, "_run", watched):
        yield


class Work(TorchDispatchMode):
    """The operations and bytes of one frame, and apart from those the weights' bytes."""

    def __init__(self, model):
        super().__init__()
        self.totals, self.weights = Counter(), {each.data_ptr() for each in model.parameters()}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, packet = function(*args, **kwargs or {}), function.overloadpacket
        if packet is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:
            self.add(4 * args[0].numel() * args[1].shape[2], args, result)
        elif packet in flop_registry:
            self.add(flop_registry[packet](*args, **kwargs or {}, out_val=result), args, result)
        return result

    def wants(self, op):
        return op.__name__ in OP_FLOPS

    def __call__(self, op, arguments, result):
        self.add(OP_FLOPS[op.__name__](*arguments), arguments, result)

    def add(self, flops, *tensors):
        self.totals["flops"] += flops
        for each in tree_leaves(tensors):
            if isinstance(each, torch.Tensor):
                self.totals["weights" if each.data_ptr() in self.weights else "bytes"] += 2 * each.numel()


def prepared(system, is_training, size=1):
    model = untrained(system)[1].train(is_training)
    batch = labelled_batch(Frame(*render()), model.settings.inputs, size, with_photo=model.image is not None)
    return model, batch if is_training else batch._replace(truth=None)


def as_cached(model, batch):
    """Training keeps a 2D detector's output."""
    with torch.no_grad():
        return (
            model.image.with_frozen(batch)
            if model.training and isinstance(model.settings, GuidedSettings)
            else batch
        )


@cache
def count_work(system, is_training):
    model, batch = prepared(system, is_training)
    batch = as_cached(model, batch)
    with patch("rgbdet.ops.dense.cpu._HAS_ONEDNN", False), Work(model) as work, around_ops(work):
        if is_training:
            accumulate_gradients(model, 1, torch.float32, batch)
        else:
            torch.no_grad()(model)(batch)
    return work.totals


class SparseLaunches(Launches):
    """A sparse model needs values. It runs on the CPU, and each op also on empty tensors as on a GPU."""

    def wants(self, op):
        return dispatch._find_kernel(op._family, "gpu", op.__name__) is not None

    def __call__(self, op, arguments, _):
        with _disable_current_modes(), shapes_only(inner := Launches()):
            given = to_fake(arguments, "cuda")
            if op.__name__ in ("gathered_product", "linear", "relu_convolution"):
                given = [
                    each.half() if getattr(each, "dtype", None) == torch.float32 else each for each in given
                ]
            with inner:
                op(*given)
        self.counts += inner.counts


def count_launches(system, is_training, size):
    """Those that the host makes one by one, and those in a graph."""
    model, batch = prepared(system, is_training, min(size, 2))
    if not model.can_capture_inference:
        batch = model.image.with_frozen(batch) if model.image else batch
        detect = checked_detection(folded(model, torch.float32), torch.float32)
        with SparseLaunches() as launches, around_ops(launches):
            detect(batch)
        return launches.counts, "one by one"
    with shapes_only(launches := Launches()):
        if is_training:
            model = with_folded_image(to_fake(model, "cpu"), torch.bfloat16)
            with torch.autocast("cpu"):
                batch = as_cached(model, to_fake(batch, "cpu"))
            run = lambda: accumulate_gradients(model, 1, torch.bfloat16, batch)  # noqa: E731
        else:
            detect, batch = (
                checked_detection(folded(to_fake(model, "cuda"), torch.half), torch.half),
                to_fake(batch, "cuda"),
            )
            run = lambda: detect(batch)  # noqa: E731
        run()
        launches.counts.clear()
        with launches:
            run()
    return launches.counts, "in one graph"


def main(*systems):
    print(f"{'':30}{'target':>7}{'GFLOP':>9}{'MB':>8}{'arithmetic':>12}{'traffic':>9}{'launches':>10}")
    for target in (each for each in TARGETS if not systems or each.system in systems):
        is_training = target.work == "training"
        work, (launches, how) = (
            count_work(target.system, is_training),
            count_launches(target.system, is_training, target.batch),
        )
        flops, traffic = target.batch * work["flops"], target.batch * work["bytes"] + work["weights"]
        print(
            f"{target!s:30}{target.ms:7.1f}{flops / 1e9:9.1f}{traffic / 1e6:8.0f}{1000 * flops / FLOPS:12.2f}"
            f"{1000 * traffic / BYTES:9.2f}{launches.total():10} {how}",
            flush=True,
        )
    print("Times are milliseconds. They leave out furthest point sampling, whose steps follow one another.")


if __name__ == "__main__":
    main(*sys.argv[1:])
