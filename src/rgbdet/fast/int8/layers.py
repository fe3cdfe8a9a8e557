"""Convolutions and linear layers in 8 bits, for ResNets, feature pyramids and deformable encoders."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rgbdet.fast.backbones import ReluConvolution
from rgbdet.fast.int8.products import Weights, empty, multiply, pack_layer, quantize
from rgbdet.fast.int8.vectors import LANES, ROWS, filled, load, maximum, store
from rgbdet.models.layers import Linear
from rgbdet.ops.cpu_runtime import Array, compiled, parallel_for

# So many output pixels' patches stay in the second-level cache.
_PIXELS = 8 * ROWS
_NO_SHORTCUT = np.zeros((0, 0), np.float32)


def quantize_layers(stream: nn.Module) -> None:
    """Replaces each layer of a folded image stream whose widths are whole vectors."""
    for parent in list(stream.modules()):
        for name, layer in list(parent.named_children()):
            # Deformable attention's `offsets` are coordinates.
            if type(layer) in (Linear, nn.Conv2d, ReluConvolution) and name != "offsets" and _fits(layer):
                setattr(parent, name, (Int8Linear if type(layer) is Linear else Int8Convolution)(layer))


def _fits(layer: Any) -> bool:
    is_plain = type(layer) is not nn.Conv2d or (
        (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and isinstance(layer.padding, tuple)
    )
    return is_plain and all(width % LANES == 0 for width in layer.weight.shape[:2])


class Int8Linear(nn.Module):
    """Stands in for a `Linear`."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weights, self.width = pack_layer(layer.weight, layer.bias), len(layer.weight)

    def forward(self, rows: Tensor, relu: bool = False) -> Tensor:
        """Maps (..., in) float32 `rows` to (..., out), with a ReLU if `relu` is set."""
        result = rows.new_empty(*rows.shape[:-1], self.width)
        matrix, out = rows.flatten(0, -2), result.flatten(0, -2)
        _in_chunks(_linear, out, matrix, self.weights, relu)
        return result


class Int8Convolution(nn.Module):
    """Stands in for an `nn.Conv2d` or a `ReluConvolution`."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weights = pack_layer(layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias)
        self.width, self.has_relu = len(layer.weight), isinstance(layer, ReluConvolution)
        self.geometry = np.array([layer.weight.shape[2:], layer.stride, layer.padding])

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """Convolves (B, C, H, W) float32 `maps`, and adds any `shortcut` of the output's shape."""
        (kernel, stride, padding), size = self.geometry, np.array(maps.shape[2:])
        rows, columns = ((size + 2 * padding - kernel) // stride + 1).tolist()
        result = torch.empty(len(maps), rows, columns, self.width)
        for frame, out in enumerate(result):
            added = _NO_SHORTCUT if shortcut is None else _pixels(shortcut[frame])
            layout = (*size.tolist(), columns), self.geometry
            arguments = _pixels(maps[frame]), *layout, self.weights, added, self.has_relu
            _in_chunks(_convolve, out.flatten(0, 1), *arguments)
        return result.permute(0, 3, 1, 2)


def _pixels(maps: Tensor) -> Tensor:
    return maps.permute(1, 2, 0).flatten(0, 1)


def _in_chunks(kernel: Any, out: Tensor, *arguments: Any) -> None:
    parallel_for(kernel, -(-len(out) // _PIXELS), 8 * _PIXELS * out.shape[1], out, *arguments)


@compiled
def _linear(start: int, stop: int, out: Array, rows: Array, weights: Weights, has_relu: bool) -> None:
    for top in range(start * _PIXELS, stop * _PIXELS, _PIXELS):
        _finish(multiply(quantize(rows[top : top + _PIXELS]), weights), rows[:0], has_relu, out, top)


@compiled
def _convolve(
    start: int,
    stop: int,
    out: Array,
    pixels: Array,
    sizes: tuple[int, int, int],
    geometry: Array,
    weights: Weights,
    shortcut: Array,
    has_relu: bool,
) -> None:
    """`sizes` are the input's height and width, and the output's width. Each patch has its own scale."""
    (height, width, columns), (kernel, stride, padding), channels = sizes, geometry, pixels.shape[1]
    for top in range(start * _PIXELS, stop * _PIXELS, _PIXELS):
        patches = empty(min(_PIXELS, len(out) - top), kernel[0] * kernel[1] * channels)
        for row in range(len(patches)):
            for tap in range(kernel[0] * kernel[1]):
                y = (top + row) // columns * stride[0] + tap // kernel[1] - padding[0]
                x = (top + row) % columns * stride[1] + tap % kernel[1] - padding[1]
                is_inside = 0 <= y < height and 0 <= x < width
                for c in range(0, channels, LANES):
                    values = load(pixels, y * width + x, c) if is_inside else filled(0)
                    store(patches, row, tap * channels + c, values)
        _finish(multiply(quantize(patches), weights), shortcut, has_relu, out, top)


@compiled
def _finish(sums: Array, shortcut: Array, has_relu: bool, out: Array, top: int) -> None:
    for row in range(len(sums)):
        for c in range(0, sums.shape[1], LANES):
            values = load(sums, row, c)
            if len(shortcut):
                values = values + load(shortcut, top + row, c)
            store(out, top + row, c, maximum(values, 0) if has_relu else values)
