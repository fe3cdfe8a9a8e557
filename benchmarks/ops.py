"""Each op beside its definition, and sampling beside fpsample: python benchmarks/ops.py FRAMES"""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from timing import median_seconds, yardstick_seconds
from torch import Tensor

from rgbdet import Frame, ops
from rgbdet.io.folders import find_frames
from rgbdet.ops.dispatch import Op

POINTS, PICKS, FRAMES = 20_000, 2048, 8
LEVELS = [(100, 140), (50, 70), (25, 35), (13, 18)]  # of an 800 x 1120 image


def read_clouds(folder: Path) -> Tensor:
    found = find_frames(folder)
    chosen = (found[index] for index in np.linspace(0, len(found) - 1, FRAMES, dtype=int))
    frames = (Frame.read(files.depth, None, files.camera) for files in chosen)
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


def milliseconds(function, arguments: tuple, trained: list[Tensor], repeats: int) -> float:
    def work() -> None:
        result = function(*arguments)
        if trained:
            torch.autograd.grad(result, trained, result.detach())

    return 1000 * median_seconds(work, repeats)


def compare_with_definitions(clouds: Tensor) -> None:
    print(f"{'op':<23}{'work':<42}{'kernel, ms':>11}{'definition, ms':>16}{'ratio':>8}")
    for work, op, arguments in cases(clouds):
        trained = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
        with torch.autocast("cuda", torch.float16, enabled=clouds.is_cuda and op is ops.pooled_mlp):
            tuned, plain = (
                milliseconds(op, arguments, trained, 20),
                milliseconds(op.definition, arguments, trained, 3),
            )
        work += ", backward" if trained else ""
        print(f"{op.__name__:<23}{work:<42}{tuned:>11.2f}{plain:>16.2f}{plain / tuned:>8.1f}", flush=True)


def compare_with_fpsample(clouds: Tensor) -> None:
    import fpsample

    methods = {
        "rgbdet": lambda cloud: ops.furthest_points(torch.from_numpy(cloud)[None], PICKS)[0].numpy(),
        "fpsample, plain": partial(fpsample.fps_sampling, n_samples=PICKS, start_idx=0),
        "fpsample, k-d tree": partial(fpsample.bucket_fps_kdtree_sampling, n_samples=PICKS, start_idx=0),
    }
    for height in (3, 5, 7, 9):
        method = partial(fpsample.bucket_fps_kdline_sampling, n_samples=PICKS, h=height, start_idx=0)
        methods[f"fpsample, k-d line, h={height}"] = method
    print(f"\n{f'2,048 of 20,000, {len(clouds)} frames':<30}{'median, ms':>12}{'slowest, ms':>13}")
    for name, method in methods.items():
        times = [milliseconds(method, (cloud,), [], 5) for cloud in clouds.numpy()]
        print(f"{name:<30}{median(times):>12.2f}{max(times):>13.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="a folder of depth frames with their camera files")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    clouds = read_clouds(options.frames)
    print(f"{options.device}, {torch.get_num_threads()} threads, yardstick {yardstick_seconds():.3f} s.")
    compare_with_definitions(clouds.to(options.device))
    if find_spec("fpsample"):
        compare_with_fpsample(clouds)
    else:
        print("\nTo time fpsample too: pip install fpsample")


if __name__ == "__main__":
    main()
