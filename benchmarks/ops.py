"""Each op beside its definition, and beside fpsample and Open3D.

python benchmarks/ops.py DATASET [--only OP ...]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, pairwise, repeat
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest.mock import patch

import numpy as np
import peers
import torch
from timing import median_seconds, plain_ops, yardstick_seconds
from torch import Tensor

from rgbdet import Frame, ops
from rgbdet.cluster import DistributedContext, choose_device
from rgbdet.data.datasets import open_dataset
from rgbdet.data.training_frames import SampleKey
from rgbdet.ops.dispatch import Op
from rgbdet.training.batching import AccumulationSchedule
from rgbdet.training.step import Stepper
from rgbdet.workflows.bench.room import labelled_batch, render
from rgbdet.workflows.bench.system import untrained

POINTS, PICKS, FRAMES = 20_000, 2048, 8
LEVELS = [(100, 140), (50, 70), (25, 35), (13, 18)]  # of an 800 x 1120 image


def read_clouds(folder: Path) -> Tensor:
    dataset = open_dataset(folder, "all")
    frames = (
        dataset.frame(index, color=False) for index in np.linspace(0, len(dataset) - 1, FRAMES, dtype=int)
    )
    return torch.tensor(np.stack([frame.draw_points(POINTS, np.random.default_rng(0)) for frame in frames]))


def cases(clouds: Tensor) -> Iterator[tuple[str, Op, tuple]]:
    """Calls at the models' sizes. Those with an argument that requires a gradient are timed backward too."""
    rand, randn = partial(torch.rand, device=clouds.device), partial(torch.randn, device=clouds.device)
    samples = ops.gather_rows(clouds, ops.furthest_points(clouds, PICKS))
    cloud, sample = clouds[:1], samples[:1]
    yield "2,048 of 20,000", ops.furthest_points, (cloud, PICKS)
    yield "2,048 in 20,000", ops.ball_query, (cloud, sample, 0.2, 64)
    yield "1,024 among 512", ops.three_nearest, (sample[:, :512], sample[:, :1024])

    boxes = torch.cat([sample[:, :1024], rand(1, 1024, 3) + 0.3, rand(1, 1024, 1) * 6], dim=-1)
    yield "256 boxes, 20,000 points", ops.count_points_in_boxes, (cloud, boxes[:, :256])
    yield "1,024 x 1,024", ops.paired_iou, (boxes[:, :, None], boxes[:, None])
    conflicts, scores = ops.paired_iou(boxes[:, :256, None], boxes[:, None, :256]) > 0.25, rand(1, 256)
    yield "256 boxes", ops.suppress, (conflicts, scores, scores > 0.1)

    first, second = (
        ops.ball_query(cloud, sample, 0.2, 64),
        ops.ball_query(samples, samples[:, :1024], 0.4, 32),
    )
    for level, points, index, widths in (
        (1, POINTS, first, (64, 64, 128)),
        (2, PICKS, second[:1], (128, 128, 256)),
    ):
        layers = [(randn(out, into) / into**0.5, randn(out)) for into, out in pairwise(widths)]
        terms = randn(1, points, widths[0]), randn(1, index.shape[1], widths[0])
        yield f"VoteNet's level {level}", ops.pooled_mlp, (*terms, index, layers)
    features = randn(FRAMES, PICKS, 128).bfloat16().requires_grad_()
    yield "8 x 1,024 x 32 x 128, bfloat16", ops.neighbour_max, (features, second)
    yield "1,024 x 512 x 256, ReLU", ops.linear, (randn(1024, 512), randn(256, 512), randn(256), True)

    axes = [[(torch.arange(size, device=clouds.device) + 0.5) / size for size in shape] for shape in LEVELS]
    cells = torch.cat([torch.cartesian_prod(*pair).flip(1) for pair in axes])
    values, weights = randn(1, len(cells), 8, 32), rand(1, len(cells), 8, 4, 4)
    places = cells[:, None, None, None] + randn(*weights.shape, 2) * 0.02
    yield "18,609 queries", ops.deformable_attention, (values, LEVELS, places, weights)
    few = [tensor[:, ::73].clone().requires_grad_() for tensor in (places, weights)]
    yield "255 queries", ops.deformable_attention, (values.clone().requires_grad_(), LEVELS, *few)

    half = torch.half if clouds.is_cuda else torch.float32
    offsets, logits, sizes = (
        2 * randn(*weights.shape, 2),
        randn(*weights.shape),
        cloud.new_tensor(LEVELS).flip(1),
    )
    aim = sizes, cells[None, :, None].expand(-1, -1, 4, -1), offsets.to(half), logits.to(half)
    yield "18,609 queries", ops.attend_around, (values.to(half), LEVELS, *aim)
    tokens = values.flatten(2).to(half)
    yield "18,609 x 256", ops.residual_norm, (tokens, tokens.flip(1), randn(256), randn(256), 1e-5)
    yield "18,609 x 256", ops.zero_rows_, (tokens, cells[None, :, 0] > 0.98)
    yield "20,000 x 64", ops.position_terms, (cloud, randn(3, 64), randn(1, POINTS, 64).to(half))
    terms = (randn(FRAMES, rows, 128).requires_grad_() for rows in (PICKS, 1024))
    yield "8 x 1,024 x 32 x 128, bfloat16", ops.pair_sums, (*terms, second, torch.bfloat16)
    yield "1,024 x 32 x 256, bfloat16", ops.group_max, (randn(1, 1024, 32, 256).bfloat16().requires_grad_(),)
    norm = (randn(64).requires_grad_() for _ in range(2))
    groups, statistics = randn(FRAMES * 1024, 16, 64).requires_grad_(), (randn(64), rand(64) + 1, 0.1, 1e-5)
    yield "8 x 1,024 x 16 x 64", ops.batch_norm_relu_max, (groups, *norm, *statistics)
    maps, kernel = (randn(*shape, 256).to(half).movedim(-1, 1) for shape in ((1, 50, 70), (256, 3, 3)))
    layer = kernel / 48, randn(256).to(half), (1, 1), (1, 1)
    yield "50 x 70 x 256, 3 x 3, shortcut", ops.relu_convolution, (maps, *layer, maps.clone())

    yield "1,024 boxes", ops.suppress_overlapping, (boxes, rand(1, 1024), boxes[..., 3] > 0, 0.25)
    yield "24 boxes, 20,000 points", ops.occupancy, (cloud, boxes[:, :24], 16, 12)
    corners = rand(1, 300, 2) * 600
    regions = torch.cat([corners, corners + 30 + 200 * rand(1, 300, 2)], dim=-1), (rand(1, 300) * 4).long()
    pyramid = [randn(1, *shape, 256).to(half).movedim(-1, 1) for shape in LEVELS]
    yield "300 regions", ops.pool_regions, (*regions, pyramid, (8, 16, 32, 64), 7)


def milliseconds(function, arguments: tuple, repeats: int) -> float:
    trained = [argument for argument in arguments if getattr(argument, "requires_grad", False)]

    def work() -> None:
        result = function(*arguments)
        if trained:
            torch.autograd.grad(result, trained, result.detach())

    return 1000 * median_seconds(work, repeats)


def compare_with_definitions(clouds: Tensor, repeats: int, only: list[str] | None) -> None:
    print(f"{'op':<23}{'work':<42}{'kernel, ms':>11}{'definition, ms':>16}{'ratio':>8}")
    for work, op, arguments in cases(clouds):
        if only and op.__name__ not in only:
            continue
        with torch.autocast("cuda", torch.float16, enabled=clouds.is_cuda and op is ops.pooled_mlp):
            tuned = milliseconds(op, arguments, repeats)
            with plain_ops():
                plain = milliseconds(op, arguments, min(repeats, 3))
        work += ", backward" * any(getattr(argument, "requires_grad", False) for argument in arguments)
        print(f"{op.__name__:<23}{work:<42}{tuned:>11.2f}{plain:>16.2f}{plain / tuned:>8.1f}", flush=True)


def compare_training_steps(repeats: int) -> None:
    """A whole step of `votenet-small` on the CPU, with the fused batch norm and its definition in turn."""
    recipe, model = untrained("votenet-small")
    size, context = recipe.batch_size, DistributedContext(torch.device("cpu"))
    stepper, numbers = Stepper(model, recipe, AccumulationSchedule.make(recipe, size, context)), count()
    micro_size = stepper.schedule.micro_batch_size
    batch = labelled_batch(Frame(*render()), recipe.model.inputs, micro_size, with_photo=False)
    passes, times = repeat((batch, [SampleKey(n, 0) for n in range(micro_size)])), defaultdict(list)
    for form in [ops.batch_norm_relu_max, ops.batch_norm_relu_max.definition] * (repeats + 1):
        with patch.object(ops, "batch_norm_relu_max", form):
            start = perf_counter()
            stepper.step(next(numbers), passes)
            times[form].append(1000 * (perf_counter() - start))
    tuned, plain = (median(each[1:]) for each in times.values())
    work = f"a step of votenet-small, {size} frames"
    print(f"{'batch_norm_relu_max':<23}{work:<42}{tuned:>11.2f}{plain:>16.2f}{plain / tuned:>8.1f}")


def own_methods(cloud: Tensor, centres: Tensor, boxes: Tensor) -> Iterator[peers.Method]:
    for function, *arguments in (
        (ops.furthest_points, cloud, PICKS),
        (ops.ball_query, cloud, centres, 0.2, 64),
        (ops.three_nearest, centres[:, :512], centres[:, :1024]),
        (ops.count_points_in_boxes, cloud, boxes),
        (ops.sparse.voxelize, cloud, cloud, 0.01),
    ):
        yield function.__name__, f"rgbdet, {cloud.device.type}", partial(function, *arguments)


def compare_with_peers(clouds: Tensor, device: torch.device, repeats: int) -> None:
    print()
    found, times = peers.installed(), defaultdict(lambda: defaultdict(list))
    for cloud in clouds.split(1):
        centres = ops.gather_rows(cloud, ops.furthest_points(cloud, PICKS))
        given = cloud, centres, torch.cat([centres[:, :256], torch.rand(1, 256, 4) + 0.3], dim=-1)
        ours = [
            own_methods(*(each.to(place) for each in given))
            for place in dict.fromkeys([device, cloud.device])
        ]
        for op, name, work in chain(*ours, peers.methods(found, *(each[0].numpy() for each in given))):
            times[op][name].append(milliseconds(work, (), repeats))
    print(f"{f'{len(clouds)} frames, at the sizes above':<53}{'median, ms':>12}{'slowest, ms':>13}")
    for op, by_name in times.items():
        for name, each in sorted(by_name.items(), key=lambda item: median(item[1])):
            print(f"{op:<23}{name:<30}{median(each):>12.2f}{max(each):>13.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--only", nargs="+", metavar="OP", help="time these, and no peers")
    options = parser.parse_args()
    torch.manual_seed(0)
    clouds, device = read_clouds(options.dataset), choose_device(options.device)
    print(f"{device}, {torch.get_num_threads()} threads, yardstick {yardstick_seconds():.3f} s.")
    compare_with_definitions(clouds.to(device), options.repeats, options.only)
    if device.type == "cpu" and (not options.only or "batch_norm_relu_max" in options.only):
        compare_training_steps(min(options.repeats, 7))
    if not options.only:
        compare_with_peers(clouds, device, min(options.repeats, 5))


if __name__ == "__main__":
    main()
