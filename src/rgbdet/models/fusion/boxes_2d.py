"""The frozen 2D detector's boxes, as ImVoteNet and TSFF read them."""

from typing import NamedTuple

import torch
from torch import Tensor

from rgbdet import ops
from rgbdet.geometry.batch import Batch


class Boxes2d(NamedTuple):
    """(B, K) boxes, best first."""

    corners: Tensor
    """(B, K, 4) left, top, right and bottom as fractions of the unpadded image."""
    exists: Tensor
    """(B, K): False for padding and for boxes that score too low."""
    semantics: Tensor
    """(B, K, classes): each box's score at its class, and zero elsewhere."""

    @classmethod
    def of(cls, batch: Batch, min_score: float, class_count: int) -> "Boxes2d":
        """Unpacks `batch.found_2d`. Only boxes that score above `min_score` exist."""
        assert batch.found_2d is not None
        corners, scores, labels = batch.found_2d.split([4, 1, 1], dim=-1)
        semantics = scores * (labels == torch.arange(class_count, device=labels.device))
        return cls(corners, scores[..., 0] > min_score, semantics)

    def semantics_at(self, rows: Tensor, is_inside: Tensor) -> Tensor:
        """(B, ..., classes) `semantics` at a (B, ...) index, and zeros where `is_inside` is False."""
        return ops.gather_rows(self.semantics, rows.where(is_inside, 0)) * is_inside[..., None]


def first_true(mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The (..., count) indices of the first True entries of a (..., N) mask, and which of them were found."""
    wanted = torch.arange(1, count + 1, dtype=torch.int32, device=mask.device).expand(*mask.shape[:-1], -1)
    places = torch.searchsorted(mask.cumsum(-1, dtype=torch.int32), wanted.contiguous())
    return places.clamp(max=mask.shape[-1] - 1), places < mask.shape[-1]
