"""Furthest point sampling as one ONNX loop, where the definition would be unrolled."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import kernel


@kernel(torch.float32)
def furthest_points(points: Tensor, count: int) -> Tensor:
    return torch.stack([_sample(cloud, count) for cloud in points])


def _sample(cloud: Tensor, count: int) -> Tensor:
    axes = cloud.T.contiguous()

    def pick(step: Tensor, latest: Tensor, nearest: Tensor, picks: Tensor) -> tuple[Tensor, ...]:
        offsets = axes - axes.index_select(1, latest)
        nearest = nearest.minimum((offsets * offsets).sum(0))
        latest = nearest.argmax(0, keepdim=True)
        return step + 1, latest, nearest, picks.scatter(0, step, latest)

    step, latest, picks = (torch.zeros(size, dtype=torch.long) for size in (1, 1, count))
    start = step + 1, latest, torch.full((len(cloud),), torch.inf), picks
    return torch.while_loop(lambda step, _, __, ___: (step < count).reshape(()), pick, start)[-1]
