"""Greedy NMS as an ONNX loop of a few passes, where the definition takes a step for each box."""

import torch
from torch import Tensor

from rgbdet.ops.dispatch import kernel


@kernel(torch.float32)
def suppress(conflicts: Tensor, scores: Tensor, eligible: Tensor) -> Tensor:
    index, own, other = torch.arange(scores.shape[1]), scores[:, :, None], scores[:, None]
    beats = (conflicts & ((own > other) | ((own == other) & (index[:, None] < index)))).float()
    allowed = eligible.float()

    # Each pass settles at least the next box.
    def settle(kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        unbeaten = allowed * (1 - (beats * kept[:, :, None]).amax(1))
        return unbeaten, (unbeaten - kept).abs().sum()

    return torch.while_loop(lambda _, changes: changes > 0, settle, (allowed.clone(), torch.ones(())))[0] > 0
