"""Inputs that the ops' tests share."""

import torch


def cloud(kind, size, frames=2):
    """(frames, size, 3) float32 points."""
    points = torch.rand(frames, size, 3)
    if kind == "lattice":  # full of exact ties and repeats
        return (points * 4).floor() / 4
    if kind == "strided":
        return torch.rand(size, 4, frames).permute(2, 0, 1)[..., :3]
    if kind == "far":
        return points - 1000
    if kind == "outlier":
        points[:, -1] = 1e6
    if kind == "one place":
        points[:] = points[:, :1].clone()
    if kind == "broken":
        points[:, ::7, 0], points[:, 1::11, 1], points[:, 2::13, 2] = torch.nan, torch.inf, -1e38
    return points


CLOUDS = ["uniform", "lattice", "strided", "far", "outlier", "one place"]


def random_boxes(*shape):
    """(*shape, 7) boxes around the unit cube."""
    return torch.rand(*shape, 7) * torch.tensor([1, 1, 1, 1, 1, 1, 14]) - torch.tensor([0, 0, 0, 0, 0, 0, 7])


def with_gradients(call, inputs, upstream):
    """The result of `call(*inputs)`, and then each input's gradient."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    result = call(*inputs)
    return result, *torch.autograd.grad(result, inputs, upstream.to(result.dtype))
