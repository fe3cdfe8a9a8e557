"""A model as read from a file, before it is built."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rgbdet.errors import InputError
from rgbdet.models.build import build_model
from rgbdet.models.image.backbone import BackboneUnavailableError, is_public
from rgbdet.models.settings.architectures import ModelSettings
from rgbdet.models.system import System

# Allowed beyond the file's own, since timm builds a whole backbone before it drops the unused stages.
_SPARE_WEIGHTS = 2**28


def damaged(path: Path, fault: str) -> InputError:
    """The error for a model file with a `fault` that training would not have left in it."""
    return InputError(f"{path} {fault}. Use an unaltered checkpoint.")


@dataclass(frozen=True)
class StoredModel:
    """A model file's contents, with its tensors under rgbdet's names."""

    path: Path
    settings: ModelSettings
    classes: tuple[str, ...]
    tensors: dict[str, Tensor]

    def build(self, system: type[System] | None = None) -> System:
        """The model with its weights, in evaluation mode. `system` is its class, if a user defined that."""
        return self._load_weights(self._construct(is_bounded=not system, system=system), self.tensors)

    def build_without_image(self) -> System:
        """The model without its image stream, for detection from points alone."""
        tensors = {key: tensor for key, tensor in self.tensors.items() if not key.startswith("image.")}
        return self._load_weights(self._construct(is_bounded=True, with_image=False), tensors)

    def _construct(self, *, is_bounded: bool, **options: Any) -> System:
        if not self.classes:
            raise damaged(self.path, "names no class")
        weights = sum(tensor.numel() for tensor in self.tensors.values())
        try:
            with _AllocationLimit(2 * weights + _SPARE_WEIGHTS) if is_bounded else nullcontext():
                return build_model(self.settings, self.classes, **options)
        except BackboneUnavailableError:
            raise
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # timm raises any of these for a stage that the backbone lacks.
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise damaged(self.path, f"has settings that make no model ({error})") from error

    def _load_weights(self, model: System, tensors: dict[str, Tensor]) -> System:
        wanted = model.own_state()
        faults = {
            "missing": [key for key in wanted.keys() - tensors if not key.endswith("num_batches_tracked")],
            "left over": list(tensors.keys() - wanted),
            "of another shape": [k for k in wanted.keys() & tensors if wanted[k].shape != tensors[k].shape],
            "not finite, or not weights": [key for key in tensors if not _is_usable(key, tensors[key])],
        }
        if found := "; ".join(_listed(fault, sorted(keys)) for fault, keys in faults.items() if keys):
            raise damaged(self.path, f"has tensors that do not fit its model ({found})")
        model.load_state_dict(tensors, strict=False)
        return model.eval()


def _is_usable(key: str, tensor: Tensor) -> bool:
    if tensor.dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64):
        return False
    # Testing the sum is much faster than testing each number. The root catches negative variances.
    values = tensor.float().sqrt() if key.endswith(".running_var") else tensor.float()
    return bool(values.sum().isfinite())


def _listed(fault: str, keys: list[str]) -> str:
    return f"{len(keys)} {fault}: {', '.join(keys[:12])}{', ...' if len(keys) > 12 else ''}"


class _AllocationLimit(TorchFunctionMode):
    """Raises once this thread has asked for tensors of more than `numbers` elements in all.

    A damaged file must not allocate without bound. A public backbone is not in the file, and does not count.
    """

    def __init__(self, numbers: int) -> None:
        self._left = numbers

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.empty, torch.zeros, torch.ones, torch.randn) and args and not is_public.get():
            self._left -= torch.empty(*args, device="meta").numel()
            if self._left < 0:
                raise ValueError("they need far more weights than it holds")
        return function(*args, **kwargs or {})
