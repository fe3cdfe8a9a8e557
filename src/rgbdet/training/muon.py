"""Muon (Jordan et al., 2024): momentum, orthogonalised before each step. It needs fewer steps than AdamW."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAMW_RMS = 0.2
"""The size of AdamW's usual update. Scaled to it, both can share a learning rate (Liu et al., 2025)."""
_MIN_SIDE = 48
"""A narrower matrix is an input or output layer, which AdamW trains better."""


def suits_muon(parameter: Tensor) -> bool:
    """Whether it is a hidden layer's weights."""
    return parameter.ndim >= 2 and min(_as_matrix(parameter).shape) >= _MIN_SIDE


def _as_matrix(weights: Tensor) -> Tensor:
    """A sparse convolution's kernel is (offsets, in, out). Other layers have their outputs first."""
    return weights.flatten(0, 1) if weights.ndim == 3 else weights.flatten(1)


class MuonAdamW(torch.optim.AdamW):
    """AdamW, except for the groups that have `muon` set.

    `torch.optim.Muon` works in bfloat16, which most CPUs emulate slowly, and cannot skip a step on a GPU.
    """

    found_inf: Tensor

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Updates every parameter, unless `found_inf` is set."""
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group["muon"]:
                self._orthogonal_step(group)

    def _orthogonal_step(self, group: dict[str, Any]) -> None:
        is_finite, by_shape = self.found_inf == 0, defaultdict(list)
        for parameter in group["params"]:
            state = self.state[parameter]
            if not state:
                # AdamW expects a step count in every state that it loads.
                state |= {"momentum": torch.zeros_like(parameter), "step": parameter.new_zeros(())}
            gradient = parameter.grad.where(is_finite, state["momentum"])
            nesterov = _as_matrix(gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM))
            by_shape[nesterov.shape].append((parameter, nesterov))
        rate = group["lr"] * is_finite
        for shape, pairs in by_shape.items():
            updates = _orthogonalise(torch.stack([each for _, each in pairs])) * (
                _ADAMW_RMS * max(shape) ** 0.5
            )
            for (parameter, _), update in zip(pairs, updates, strict=True):
                parameter -= rate * (update.reshape(parameter.shape) + group["weight_decay"] * parameter)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of (N, R, C) matrices near to 1, by Muon's Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
