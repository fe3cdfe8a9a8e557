"""FCAF3D's neck: a top-down pyramid of generative convolutions, which also create voxels in empty space."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from rgbdet.models.settings.parts import SparseSettings
from rgbdet.models.sparse.layers import ConvNorm, Convolution
from rgbdet.ops import sparse
from rgbdet.ops.sparse import Sparse


class Neck(nn.Module):
    """Upsamples each level into the next finer one and prunes it. Every output has `width` channels."""

    def __init__(self, settings: SparseSettings, width: int) -> None:
        super().__init__()
        self.settings, elu = settings, nn.ELU(inplace=True)
        self.up = nn.ModuleList(
            nn.Sequential(
                ConvNorm(Convolution(coarse, fine, 2, is_generative=True), elu),
                ConvNorm(Convolution(fine, fine), elu),
            )
            for fine, coarse in pairwise(settings.widths)
        )
        self.out = nn.ModuleList(ConvNorm(Convolution(each, width), elu) for each in settings.widths)

    def forward(self, levels: list[Sparse], classify: Callable[[Tensor], Tensor]) -> list[Sparse]:
        """Gives each level's features, finest first.

        Args:
            levels: the backbone's, finest first.
            classify: from (N, width) features to class logits, by which the next finer level is pruned.
        """
        x, limit = levels[-1], self.settings.max_voxels
        outputs = [self.out[-1](x)]
        for level in reversed(range(len(levels) - 1)):
            x = sparse.union(self.up[level](x), levels[level])
            if len(x.voxels) > limit and max(x.voxels.counts) > limit:
                scores = classify(outputs[0].features).detach().amax(1, keepdim=True)
                x = prune_to_top_k(x, outputs[0].with_features(scores), limit)
            outputs.insert(0, self.out[level](x))
        return outputs


def prune_to_top_k(x: Sparse, scores: Sparse, limit: int) -> Sparse:
    """Each scene's `limit` voxels with the highest interpolated score; the first on ties."""
    values = sparse.interpolate(scores, x.voxels.scenes, x.voxels.cells.to(scores.features.dtype))[:, 0]
    keep = torch.zeros_like(values, dtype=torch.bool)
    for mask, part in zip(keep.split(x.voxels.counts), values.split(x.voxels.counts), strict=True):
        mask[part.argsort(descending=True, stable=True)[:limit]] = True
    return sparse.prune(x, keep)
