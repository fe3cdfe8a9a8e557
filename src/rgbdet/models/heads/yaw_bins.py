"""Yaw as one of twelve bins and a residual: 12 logits, then 12 residuals in half bins."""

from math import tau

from torch import Tensor
from torch.nn import functional

from rgbdet.geometry.box_tensors import wrap_angle
from rgbdet.models.heads.targets import Assignment

BINS = 12
CHANNELS = 2 * BINS
_WIDTH = tau / BINS
_RESIDUAL_WEIGHT = 10  # as in mmdetection3d's VoteNet


def encode(yaw: Tensor) -> tuple[Tensor, Tensor]:
    """The (...) bin indices of (...) yaws in radians, and their residuals from -1 to 1."""
    shifted = (yaw % tau + _WIDTH / 2) % tau
    index = (shifted / _WIDTH).long().clamp(max=BINS - 1)
    return index, 2 * (shifted / _WIDTH - index) - 1


def decode(code: Tensor) -> Tensor:
    """(..., 1) yaws in [-pi, pi), from a (..., 24) code."""
    index = code[..., :BINS].argmax(-1, keepdim=True)
    return wrap_angle((index + code[..., BINS:].gather(-1, index) / 2) * _WIDTH)


def losses(code: Tensor, assigned: Assignment) -> dict[str, Tensor]:
    """The bins' cross-entropy and the true bin's smooth L1 loss, for a (B, M, 24) code."""
    index, residual = encode(assigned.boxes[..., 6])
    bin_loss = functional.cross_entropy(code[..., :BINS].transpose(1, 2), index, reduction="none")
    predicted = code[..., BINS:].gather(-1, index[..., None])[..., 0]
    error = functional.smooth_l1_loss(predicted, residual, reduction="none")
    return {
        "yaw_bin": assigned.mean_over_positives(bin_loss),
        "yaw_residual": _RESIDUAL_WEIGHT * assigned.mean_over_positives(error),
    }
