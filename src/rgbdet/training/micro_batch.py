"""One forward and backward pass, which adds to the gradients. A GPU replays it as a CUDA graph."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from rgbdet.fast.folding import autocast_to, folded
from rgbdet.fast.graphs import CudaGraphRunner, can_capture
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.stream import FrozenBackbone
from rgbdet.models.system import System

Module = TypeVar("Module", bound=nn.Module)
Terms = tuple[tuple[str, ...], Tensor]
"""The loss terms' names and values."""

_MIN_BOXES = 32


def micro_batch_step(
    model: System, gradients: Tensor, weight: float, dtype: torch.dtype
) -> Callable[[Batch], Terms]:
    """For a model in training, whose gradients are views of `gradients`. Each pass counts by `weight`."""
    device = next(model.parameters()).device
    take = partial(accumulate_gradients, with_folded_image(model, dtype), weight, dtype)
    if not (can_capture(device) and model.can_capture_training):
        return take
    return partial(_with_usual_shape, CudaGraphRunner(take, device, state=[gradients, *model.buffers()]))


def accumulate_gradients(model: System, weight: float, dtype: torch.dtype, batch: Batch) -> Terms:
    with autocast_to(dtype, batch.images.device):
        outputs = model(batch)
    terms = model.losses(outputs, batch)
    values = torch.stack(list(terms.values()))
    (weight * values.sum()).backward()
    return tuple(terms), values.detach()


def with_folded_image(model: System, dtype: torch.dtype) -> System:
    """The same layers and tensors, except that those of the image stream that never change are folded."""
    if isinstance(model.image, FrozenBackbone):
        return _with_part(
            model, "image", _with_part(model.image, "backbone", folded(model.image.backbone, dtype))
        )
    if model.image is None or any(parameter.requires_grad for parameter in model.image.parameters()):
        return model
    return _with_part(model, "image", folded(model.image, dtype))


def _with_part(module: Module, name: str, part: nn.Module) -> Module:
    twin = copy(module)
    twin._modules = {**module._modules, name: part}
    return twin


def _with_usual_shape(take: Callable[[Batch], Terms], batch: Batch) -> Terms:
    """Pads the true boxes, whose number would otherwise ask for many graphs."""
    assert batch.truth is not None
    count = max(_MIN_BOXES, 1 << (batch.truth.labels.shape[1] - 1).bit_length())
    return take(batch._replace(truth=batch.truth.padded(count)))
