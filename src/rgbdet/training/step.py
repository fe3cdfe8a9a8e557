"""One update of the weights."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rgbdet.data.training_frames import Drawn
from rgbdet.geometry.batch import Batch
from rgbdet.models.system import System
from rgbdet.training.batching import Plan
from rgbdet.training.feature_cache import FeatureCache
from rgbdet.training.recipe import Recipe

if TYPE_CHECKING:
    from lightning_fabric import Fabric

logger = logging.getLogger(__name__)


class NotFiniteError(ArithmeticError):
    def __init__(self, frames: list[int]) -> None:
        self.frames = frames


class Stepper:
    """Holds the optimiser, and runs the model's learnt layers in mixed precision."""

    def __init__(self, model: System, recipe: Recipe, plan: Plan, fabric: "Fabric") -> None:
        self.model, self.recipe, self.plan, self.fabric = model.to(fabric.device), recipe, plan, fabric
        self.cache: FeatureCache | None = None
        self._synchronised = fabric.setup_module(model)
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in model.named_parameters():
            factor = min(
                (recipe.rate_factors[part] for part in name.split(".") if part in recipe.rate_factors),
                default=1,
            )
            if parameter.requires_grad:
                groups.setdefault(factor, []).append(parameter)
        parts = {part for name, _ in model.named_parameters() for part in name.split(".")}
        # A recipe that takes its model from elsewhere cannot know which parts that has.
        if (unknown := recipe.rate_factors.keys() - parts) and not recipe.model_from_start:
            logger.warning("rate_factors names no part of this model: %s.", ", ".join(sorted(unknown)))
        self.optimizer = torch.optim.AdamW(
            [{"params": parameters, "factor": factor} for factor, parameters in groups.items()],
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        precision = recipe.resources.precision
        self.is_mixed = precision == "bf16" or (precision == "auto" and _has_fast_bf16(fabric.device))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.fabric.device.type, torch.bfloat16, enabled=self.is_mixed)

    def rate(self, step: int) -> float:
        return self.recipe.learning_rate * self.recipe.schedule.factor(step, self.plan.steps)

    def step(self, step: int, passes: Iterator[tuple[Batch, list[Drawn]]]) -> dict[str, Tensor]:
        """Takes this step's passes, and gives the mean of each loss term. Bad gradients are never applied."""
        self.model.train()
        self.optimizer.zero_grad()
        results = []
        for position in (positions := self.plan.first_positions(step)):
            batch, drawn = next(passes)
            # Dropout follows the frames, whichever process has them and wherever the run was resumed.
            torch.manual_seed(int(np.random.SeedSequence([self.recipe.seed, position]).generate_state(1)[0]))
            with self.fabric.no_backward_sync(self._synchronised, enabled=position != positions[-1]):
                with self.autocast():
                    batch = self.cache.attach(batch, drawn) if self.cache else batch
                    outputs = self._synchronised(batch)
                terms = self.model.losses(outputs, batch)
                values = torch.stack(list(terms.values()))
                self.fabric.backward(values.sum() / len(positions))
            results.append((values.detach(), drawn))

        losses = torch.stack([values for values, _ in results])
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_norm)
        # Summed over processes, so that all of them stop together.
        if not self.fabric.strategy.all_reduce(norm + losses.sum()).isfinite():
            raise NotFiniteError(self._suspects(results))
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(step) * group["factor"]
        self.optimizer.step()
        return dict(zip(terms, losses.mean(0), strict=True))

    def _suspects(self, results: list[tuple[Tensor, list[Drawn]]]) -> list[int]:
        """The frames of the passes whose loss is not finite, or of all passes if only the gradient is not."""
        passes = self.plan.shard.gather([(bool(values.isfinite().all()), drawn) for values, drawn in results])
        bad = [drawn for is_finite, drawn in passes if not is_finite] or [drawn for _, drawn in passes]
        return sorted({each.frame for drawn in bad for each in drawn})


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
