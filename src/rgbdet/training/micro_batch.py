"""One micro-batch of gradient accumulation: forward, losses and backward. A GPU replays it as a graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from rgbdet.fast.folding import autocast_to, folded
from rgbdet.fast.graphs import CudaGraphRunner, can_capture
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.stream import FrozenBackbone
from rgbdet.models.system import System, with_part

Terms = tuple[tuple[str, ...], Tensor]
"""The loss terms' names and values."""

# Nearly every frame has fewer true boxes, so one graph serves nearly every batch.
_MIN_BOXES = 32


def micro_batch_step(
    model: System, gradients: Tensor, weight: float, dtype: torch.dtype
) -> Callable[[Batch], Terms]:
    """Builds the function that adds one micro-batch's gradients, and gives its loss terms.

    Args:
        model: in training mode.
        gradients: the flat tensor of which the parameters' gradients are views.
        weight: multiplies the loss. It is one over the step's micro-batches on all processes.
        dtype: the learnt layers' type under autocast.
    """
    device = next(model.parameters()).device
    take = partial(accumulate_gradients, with_folded_image(model, dtype), weight, dtype)
    if not (can_capture(device) and model.can_capture_training):
        return take
    return partial(_with_padded_truth, CudaGraphRunner(take, device, state=[gradients, *model.buffers()]))


def accumulate_gradients(model: System, weight: float, dtype: torch.dtype, batch: Batch) -> Terms:
    """Adds the gradients of `weight` times the batch's loss, and gives the terms without that weight."""
    with autocast_to(dtype, batch.images.device):
        outputs = model(batch)
    terms = model.losses(outputs, batch)
    values = torch.stack(list(terms.values()))
    (weight * values.sum()).backward()
    return tuple(terms), values.detach()


def with_folded_image(model: System, dtype: torch.dtype) -> System:
    """A shallow copy of the model, in which the frozen layers of the image stream are folded."""
    if isinstance(model.image, FrozenBackbone):
        image = with_part(model.image, "backbone", folded(model.image.backbone, dtype))
        return with_part(model, "image", image)
    if model.image is None or any(parameter.requires_grad for parameter in model.image.parameters()):
        return model
    return with_part(model, "image", folded(model.image, dtype))


def _with_padded_truth(take: Callable[[Batch], Terms], batch: Batch) -> Terms:
    """Pads the true boxes to a power of two, since each number of them would need its own graph."""
    assert batch.truth is not None
    count = max(_MIN_BOXES, 1 << (batch.truth.labels.shape[1] - 1).bit_length())
    return take(batch._replace(truth=batch.truth.padded(count)))
