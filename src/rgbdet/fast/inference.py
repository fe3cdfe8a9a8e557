"""From a batch to its detections on the host."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from rgbdet.errors import InputError
from rgbdet.fast.backbones import ReluConvolution
from rgbdet.fast.folding import autocast_to, folded
from rgbdet.fast.graphs import Replayed, can_capture
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.stream import ImageStream
from rgbdet.models.layers import Linear
from rgbdet.models.system import Detections, System

logger = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "float16"]
Checked = tuple[Detections, Tensor | None]
"""In float16, with whether all that they come from is finite."""

# The most that a layer may give on the first batch, which leaves room for later ones.
_LARGEST_OUTPUT = torch.finfo(torch.float16).max / 4


def detect(model: System, batch: Batch) -> Detections:
    """With the model just as it is."""
    with torch.inference_mode():
        batch = batch.to(next(model.parameters()).device)
        return Detections(*(part.cpu() for part in model.decode(model(batch), batch)))


class Inference:
    """`detect` with a folded copy of the model, and on a GPU through CUDA graphs. Threads may share it.

    A batch that overflows float16 is done again in float32.
    """

    def __init__(self, model: System, precision: Precision = "auto") -> None:
        if precision not in ("auto", "float32", "float16"):
            raise InputError(f"The precision is auto, float32 or float16, not {precision!r}.")
        self._model, self._device = model, next(model.parameters()).device
        if precision == "float16" and self._device.type not in ("cuda", "cpu"):
            raise InputError(f"rgbdet has no float16 on {self._device.type}. Use precision='float32'.")
        is_half = _has_fast_half(self._device) if precision == "auto" else precision == "float16"
        self.dtype = torch.float16 if is_half else torch.float32
        self.copy = folded(model, self.dtype)
        self._runners = {self.dtype: _runner(self.copy, self._device, self.dtype)}
        self._lock, self._has_room = threading.Lock(), False

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self._model, str(self.dtype).removeprefix("torch."))

    def __call__(self, batch: Batch) -> Detections:
        with self._lock:
            if self.dtype == torch.float16 and (found := self._in_half(batch)):
                return found
            if torch.float32 not in self._runners:
                logger.warning("Some values are too large for float16. Using float32 then, which is slower.")
                exact = folded(self._model, torch.float32)
                self._runners[torch.float32] = _runner(exact, self._device, torch.float32)
        return self._runners[torch.float32](batch)[0]

    def _in_half(self, batch: Batch) -> Detections | None:
        # A fused ReLU may turn an overflow into zeros. Those layers read photos, whose range is fixed,
        # so the first photo shows whether the weights leave room.
        is_proof = not self._has_room and (self.copy.image is None or batch.images.numel() > 0)
        layers = (
            [x for x in self.copy.modules() if isinstance(x, ReluConvolution | Linear)] if is_proof else []
        )
        peaks: list[Tensor] = []
        with _watching(layers, lambda output: peaks.append(output.abs().max())):
            found, is_finite = self._runners[torch.float16](batch)
        if peaks and not torch.stack(peaks).max() < _LARGEST_OUTPUT:
            self.dtype = torch.float32
            return None
        self._has_room |= is_proof
        return found if is_finite else None


def _has_fast_half(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    # The GTX 16 series has the capability and not the matrix units.
    card = torch.cuda.get_device_properties(device)
    return card.major >= 7 and "GTX 16" not in card.name


def _runner(model: System, device: torch.device, dtype: torch.dtype) -> Callable[[Batch], Checked]:
    """`checked_detection`, from a batch anywhere to results on the host."""
    work = checked_detection(model, dtype)
    if can_capture(device) and model.can_capture_inference:
        return partial(_when_copied, Replayed(work, device, _start_copy), device)
    # A sparse model's shapes depend on the scene, but not those of its image stream.
    maps = None
    if can_capture(device) and model.image:
        maps = Replayed(partial(_frozen_maps, model.image, dtype), device)

    def run(batch: Batch) -> Checked:
        batch = batch.to(device)
        if maps is not None and batch.images.numel():
            batch = batch._replace(frozen_maps=maps((batch.images, batch.image_sizes)))
        found, is_finite = work(batch)
        return Detections(*(part.cpu() for part in found)), is_finite

    return run


def checked_detection(model: System, dtype: torch.dtype) -> Callable[[Batch], Checked]:
    """All that a graph holds, for a folded model."""
    # Suppression drops what is not finite, so the check is on what each detector gives before that.
    watched = [part for part in model.modules() if isinstance(part, System) and dtype == torch.float16]

    @torch.inference_mode()
    def work(batch: Batch) -> Checked:
        outputs: list[Any] = []
        with autocast_to(dtype, batch.images.device), _watching(watched, outputs.append):
            result = model(batch)
        exact = [x for x in tree_leaves(outputs) if isinstance(x, Tensor) and x.dtype == torch.float32]
        is_finite = nn.utils.get_total_norm(exact, 1).isfinite() if exact else None
        return model.decode(result, batch), is_finite

    return work


def _frozen_maps(stream: ImageStream, dtype: torch.dtype, photos: tuple[Tensor, Tensor]) -> list[Tensor]:
    with torch.inference_mode(), autocast_to(dtype, photos[0].device):
        return stream.frozen_maps(*photos)


@contextmanager
def _watching(modules: Iterable[nn.Module], see: Callable[[Any], None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: see(output)))
        yield


def _start_copy(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", non_blocking=True, copy=True)


def _when_copied(replayed: Replayed[Batch, Any], device: torch.device, batch: Batch) -> Any:
    result = replayed(batch)
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return result
