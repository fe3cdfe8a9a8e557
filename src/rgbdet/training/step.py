"""One optimiser step, with gradient accumulation over micro-batches and processes."""

import logging
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rgbdet.cluster import read_later
from rgbdet.data.training_frames import SampleKey
from rgbdet.fast.folding import autocast_to
from rgbdet.geometry.batch import Batch
from rgbdet.models.system import System
from rgbdet.training.batching import AccumulationSchedule
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.micro_batch import Terms, micro_batch_step
from rgbdet.training.muon import MuonAdamW, suits_muon
from rgbdet.training.recipe import Recipe

logger = logging.getLogger(__name__)


class NotFiniteError(ArithmeticError):
    """The loss or gradient of `step` was not finite. `frames` are those that may be at fault."""

    def __init__(self, step: int, frames: list[int]) -> None:
        self.step, self.frames = step, frames


class _PendingCheck(NamedTuple):
    step: int
    is_finite: Callable[[], bool]
    results: list[tuple[Tensor, list[SampleKey]]]


class Stepper:
    """Holds the optimiser, and runs the model's learnt layers in mixed precision."""

    def __init__(self, model: System, recipe: Recipe, schedule: AccumulationSchedule) -> None:
        self.recipe, self.schedule, self.context = recipe, schedule, schedule.context
        self.model = model.to(self.context.device)
        self.cache: FeatureCache | None = None
        groups = _parameter_groups(model, recipe)
        self.optimizer = MuonAdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        precision = recipe.resources.precision
        is_mixed = precision == "bf16" or (precision == "auto" and _has_fast_bf16(self.context.device))
        self.dtype = torch.bfloat16 if is_mixed else torch.float32
        self._trained = [parameter for group in groups for parameter in group["params"]]
        self._gradients = _flatten_gradients(self._trained)
        self._pending: _PendingCheck | None = None
        if self.context.world_size > 1:
            for tensor in model.state_dict().values():
                torch.distributed.broadcast(tensor, 0)

    def autocast(self) -> torch.autocast:
        """The autocast of the run's precision."""
        return autocast_to(self.dtype, self.context.device)

    def rate(self, step: int) -> float:
        """The learning rate at a step, before any of the recipe's `rate_factors`."""
        return self.recipe.learning_rate * self.recipe.schedule.factor(step, self.schedule.steps)

    def step(self, step: int, micro_batches: Iterator[tuple[Batch, list[SampleKey]]]) -> dict[str, Tensor]:
        """One optimiser step with gradient accumulation. Gradients that are not finite are never applied.

        It does not wait for a GPU, so it raises `NotFiniteError` one step late. Call `check_last_step`
        before using the weights.

        Args:
            step: its number from 0, which sets the learning rate and the dropout.
            micro_batches: on the device, each with its frames. It takes one step's worth.

        Returns:
            Each loss term's mean over those micro-batches, as a scalar on the device.
        """
        self.model.train()
        self._gradients.zero_()
        results = []
        for position in self.schedule.first_positions(step):
            batch, keys = next(micro_batches)
            # Seeded by position, dropout is the same for any number of processes, and after resuming.
            torch.manual_seed(int(np.random.SeedSequence([self.recipe.seed, position]).generate_state(1)[0]))
            with self.autocast():
                batch = self.cache.attach(batch, keys) if self.cache else batch
            names, values = self._micro_batch_step(batch)
            results.append((values, keys))

        losses = torch.stack([values for values, _ in results])
        # The loss goes with the gradients, so that all processes stop together.
        self._gradients[-1] = losses.sum()
        self.context.all_reduce(self._gradients)
        norm = torch.nn.utils.clip_grad_norm_(self._trained, self.recipe.clip_norm)
        is_finite = (norm + self._gradients[-1]).isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(step) * group["factor"]
        # As for a gradient scaler, the fused optimiser then skips the step on the device.
        self.optimizer.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        self.optimizer.step()

        self.check_last_step()
        self._pending = _PendingCheck(step, read_later(is_finite), results)
        if not is_finite.is_cuda:
            self.check_last_step()
        return dict(zip(names, losses.mean(0), strict=True))

    def check_last_step(self) -> None:
        """Waits for the last step, and raises if its loss or gradient was not finite."""
        pending, self._pending = self._pending, None
        if pending and not pending.is_finite():
            raise NotFiniteError(pending.step, self._frames_at_fault(pending.results))

    @cached_property
    def _micro_batch_step(self) -> Callable[[Batch], Terms]:
        """Made at the first step, when a resumed run has its weights."""
        weight = 1 / (self.schedule.micro_batches * self.context.world_size)
        return micro_batch_step(self.model, self._gradients, weight, self.dtype)

    def _frames_at_fault(self, results: list[tuple[Tensor, list[SampleKey]]]) -> list[int]:
        """The frames of the micro-batches whose loss is not finite; all, if only the gradient is not."""
        checks = self.context.gather([(bool(values.isfinite().all()), keys) for values, keys in results])
        bad = [keys for is_finite, keys in checks if not is_finite] or [keys for _, keys in checks]
        return sorted({each.frame for keys in bad for each in keys})


def _parameter_groups(model: System, recipe: Recipe) -> list[dict[str, Any]]:
    """The trained parameters, grouped by their learning rate's factor and by whether Muon trains them."""
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    factors, unused = recipe.rate_factors, set(recipe.rate_factors)
    for name, parameter in model.named_parameters():
        named = factors.keys() & name.split(".")
        unused -= named
        if parameter.requires_grad:
            factor = min((factors[part] for part in named), default=1)
            uses_muon = recipe.optimizer == "muon" and suits_muon(parameter)
            groups.setdefault((factor, uses_muon), []).append(parameter)
    # A recipe that takes its model from elsewhere cannot know which parts that has.
    if unused and not recipe.model_from_start:
        logger.warning("rate_factors names no part of this model: %s.", ", ".join(sorted(unused)))
    return [{"params": each, "factor": factor, "muon": muon} for (factor, muon), each in groups.items()]


def _flatten_gradients(parameters: list[Tensor]) -> Tensor:
    """Makes the gradients views of one flat tensor, whose address a CUDA graph can rely on.

    It has one more element at its end, in which the loss is summed over processes.
    """
    sizes = [parameter.numel() for parameter in parameters]
    whole = parameters[0].new_zeros(sum(sizes) + 1)
    for parameter, part in zip(parameters, whole[:-1].split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return whole


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
