"""Muon's step on hidden layers."""

import pytest
import torch

from rgbdet.training.muon import MuonAdamW, suits_muon


def step(gradient, found_inf=0.0):
    weight, bias = (torch.nn.Parameter(torch.zeros(shape)) for shape in (gradient.shape, 3))
    weight.grad, bias.grad = gradient, torch.ones(3)
    groups = [{"params": [each], "muon": suits_muon(each)} for each in (weight, bias)]
    optimizer = MuonAdamW(groups, lr=1.0, fused=True)
    optimizer.found_inf = torch.tensor(found_inf)
    optimizer.step()
    return weight.detach(), bias.detach()


@pytest.mark.parametrize("shape", [(48, 96), (96, 48)])
def test_it_moves_as_far_along_weak_directions_as_along_strong_ones(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    weight, bias = step(left * torch.logspace(0, -1.3, 48) @ right)
    along = -(left.T @ weight @ right.T).diagonal()
    assert along.min() > 0.5 * along.max() > 0
    assert bias.tolist() == pytest.approx([-1] * 3)


def test_a_gradient_that_is_not_finite_changes_nothing():
    weight, bias = step(torch.full((48, 48), torch.nan), found_inf=1.0)
    assert not weight.any() and not bias.any()
