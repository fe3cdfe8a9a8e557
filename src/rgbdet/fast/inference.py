"""From a batch to its detections on the host."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from operator import itemgetter
from timeit import repeat
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rgbdet.cluster import is_out_of_memory
from rgbdet.errors import InputError
from rgbdet.fast.backbones import ReluConvolution
from rgbdet.fast.folding import autocast_to, folded
from rgbdet.fast.graphs import CudaGraphRunner, can_capture
from rgbdet.fast.int8 import can_use_int8, find_dinov2, quantize_image_stream
from rgbdet.geometry.batch import Batch
from rgbdet.models.image.stream import ImageStream
from rgbdet.models.layers import Linear
from rgbdet.models.system import Detections, System

logger = logging.getLogger(__name__)

Precision = Literal["auto", "float32", "float16", "int8"]
Checked = tuple[Detections, Tensor | None]
"""Detections and, in float16, a scalar that says whether the outputs they were decoded from are finite."""

# A layer's largest output on the first batch must leave a factor of 4 for later ones.
_LARGEST_OUTPUT = torch.finfo(torch.float16).max / 4
# Matrix units multiply float16 at least four times as fast as float32. Other cards gain nothing.
_MIN_HALF_SPEED_UP = 1.5

# For each model that has run out of memory, the most frames that it is now given at once.
_max_batch_sizes: WeakKeyDictionary[System, int] = WeakKeyDictionary()


def detect(model: System, batch: Batch) -> Detections:
    """Runs the model as it is, with no copy or graph. `batch` may be anywhere; the result is on the host."""

    @torch.inference_mode()
    def run(part: Batch) -> Detections:
        part = part.to(next(model.parameters()).device)
        return tree_map_only(Tensor, Tensor.cpu, model.decode(model(part), part))

    return _within_memory(run, model, batch)


def _within_memory(run: Callable[[Batch], Detections], model: System, batch: Batch) -> Detections:
    """`run(batch)`, in halves if it runs out of memory. The model's later batches are split beforehand."""
    count = len(batch.points)
    if count <= _max_batch_sizes.get(model, count):
        try:
            return run(batch)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if count == 1:
                device = next(model.parameters()).device
                cure = "" if device.type == "cpu" else ", or pass --device cpu"
                raise InputError(
                    f"{device} is out of memory for one frame. Close other programs{cure}."
                ) from None
        # Only here, after the `except`, are the failed call's tensors freed.
        _max_batch_sizes[model] = (count + 1) // 2
        logger.info("Out of memory for %d frames at once. Going on with %d.", count, (count + 1) // 2)
    size = _max_batch_sizes[model]
    parts = (tree_map_only(Tensor, itemgetter(slice(i, i + size)), batch) for i in range(0, count, size))
    return tree_map(_concatenate, *(_within_memory(run, model, part) for part in parts))


def _concatenate(*parts: Any) -> Tensor | None:
    """Joins (B, M, ...) tensors along B. A sparse model's differ in M, and are padded with zeros."""
    if parts[0] is None:
        return None
    return pad_sequence([frame for part in parts for frame in part], batch_first=True)


class Inference:
    """`detect` with a folded copy of the model, and on a GPU through CUDA graphs. Threads may share it.

    A batch that overflows float16 is done again in float32.
    """

    def __init__(self, model: System, precision: Precision = "auto") -> None:
        """Copies the model's present weights. `precision` is the learnt layers'; auto goes by the device."""
        if precision not in get_args(Precision):
            raise InputError(f"The precision is auto, float32, float16 or int8, not {precision!r}.")
        self._model, self._device = model, next(model.parameters()).device
        if precision == "float16" and self._device.type not in ("cuda", "cpu"):
            raise InputError(f"rgbdet has no float16 on {self._device.type}. Use precision='float32'.")
        is_half = _has_fast_half(self._device) if precision == "auto" else precision == "float16"
        self.dtype = torch.float16 if is_half else torch.float32
        self.copy = folded(model, self.dtype)
        wants_int8 = precision == "int8" or (precision == "auto" and find_dinov2(model) is not None)
        self._is_int8 = wants_int8 and can_use_int8(model)
        if self._is_int8:
            quantize_image_stream(self.copy)
        elif precision == "int8":
            raise InputError("int8 is for a model with an image stream, on an x86 CPU. Use precision='auto'.")
        self._runners = {self.dtype: _runner(self.copy, self._device, self.dtype)}
        self._lock, self._has_headroom = threading.Lock(), False

    @property
    def precision(self) -> str:
        """The narrowest type in use."""
        return "int8" if self._is_int8 else str(self.dtype).removeprefix("torch.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self._model, self.precision)

    def __call__(self, batch: Batch) -> Detections:
        """Detections on the host, from a batch on any device. A batch too large for memory is split."""
        return _within_memory(self._run, self._model, batch)

    @property
    def can_overlap(self) -> bool:
        """Whether it pays to call `with_frozen` on another thread. Larger models keep every core busy."""
        has_dinov2 = self._model.image is not None and find_dinov2(self._model.image) is not None
        return has_dinov2 and self._device.type == "cpu" and self.dtype == torch.float32

    @torch.inference_mode()
    def with_frozen(self, batch: Batch) -> Batch:
        """The batch with the frozen image layers' results, which a call then need not compute."""
        assert self.can_overlap and self.copy.image
        return self.copy.image.with_frozen(batch)

    def _run(self, batch: Batch) -> Detections:
        with self._lock:
            if self.dtype == torch.float16 and (found := self._in_half(batch)):
                return found
            if torch.float32 not in self._runners:
                logger.warning("Some values are too large for float16. Using float32 then, which is slower.")
                exact = folded(self._model, torch.float32)
                self._runners[torch.float32] = _runner(exact, self._device, torch.float32)
        return self._runners[torch.float32](batch)[0]

    def _in_half(self, batch: Batch) -> Detections | None:
        """The detections in float16, or None if it overflowed or has too little headroom."""
        # A fused ReLU may turn an overflow into zeros. Those layers read photos, whose range is fixed,
        # so the first photo shows whether the weights leave enough headroom.
        checks_headroom = not self._has_headroom and (self.copy.image is None or batch.images.numel() > 0)
        modules = self.copy.modules() if checks_headroom else []
        layers = [x for x in modules if isinstance(x, ReluConvolution | Linear)]
        peaks: list[Tensor] = []
        with _watching(layers, lambda output: peaks.append(output.abs().max())):
            found, is_finite = self._runners[torch.float16](batch)
        if peaks and not torch.stack(peaks).max() < _LARGEST_OUTPUT:
            self.dtype = torch.float32
            return None
        self._has_headroom |= checks_headroom
        return found if is_finite else None


@cache
def _has_fast_half(device: torch.device) -> bool:
    """Whether it has matrix units (tensor cores)."""
    major = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
    if major != 7:
        return major > 7
    # Of this generation the GTX 16, T400 to T1200 and MX cards have none, and no property says so.
    single, half = (_matmul_seconds(device, dtype) for dtype in (torch.float32, torch.float16))
    return single > _MIN_HALF_SPEED_UP * half


def _matmul_seconds(device: torch.device, dtype: torch.dtype, side: int = 2048) -> float:
    matrix = torch.ones(side, side, dtype=dtype, device=device)
    return min(repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=4))


def _runner(model: System, device: torch.device, dtype: torch.dtype) -> Callable[[Batch], Checked]:
    """`checked_detection`, from a batch anywhere to results on the host."""
    work = checked_detection(model, dtype)
    if can_capture(device) and model.can_capture_inference:
        return partial(_when_copied, CudaGraphRunner(work, device, _start_copy), device)
    # A sparse model's shapes depend on the scene, but not those of its image stream.
    maps = None
    if can_capture(device) and model.image:
        maps = CudaGraphRunner(partial(_frozen_maps, model.image, dtype), device)

    def run(batch: Batch) -> Checked:
        batch = batch.to(device)
        if maps is not None and batch.images.numel():
            batch = batch._replace(frozen_maps=maps((batch.images, batch.image_sizes)))
        found, is_finite = work(batch)
        return tree_map_only(Tensor, Tensor.cpu, found), is_finite

    return run


def checked_detection(model: System, dtype: torch.dtype) -> Callable[[Batch], Checked]:
    """The function that a graph captures: a folded model's forward pass, overflow check and decoding."""
    # NMS drops boxes that are not finite, so the check is on each detector's outputs before it.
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
    """Calls `see` with the output of each of these modules within the block."""
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(lambda _, __, output: see(output)))
        yield


def _start_copy(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", non_blocking=True, copy=True)


def _when_copied(replayed: CudaGraphRunner[Batch, Any], device: torch.device, batch: Batch) -> Any:
    result = replayed(batch)
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    return result
