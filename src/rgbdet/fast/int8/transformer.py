"""A DINOv2 block whose six matrix products are in 8 bits. The tokens between blocks stay float32."""

from math import e, log2, pi
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from rgbdet.fast.int8.products import (
    MAX_CODE,
    Rows,
    Weights,
    empty,
    empty_rows,
    multiply,
    pack,
    pack_layer,
    quantize,
)
from rgbdet.fast.int8.vectors import (
    LANES,
    ROWS,
    exp2,
    filled,
    lane_max,
    lane_sum,
    load,
    maximum,
    rounded,
    store,
)
from rgbdet.models.image.dinov2 import HEAD_WIDTH, Block
from rgbdet.models.layers import Linear
from rgbdet.ops.cpu_runtime import Array, array, compiled, parallel_for

# So many tokens' hidden layer, and so many queries' attention weights, stay in the second-level cache.
_MLP_TOKENS, _QUERIES = 100, 8 * ROWS
# GELU's usual tanh form is x / (1 + 2 ** (x (a + b x²))).
_GELU_A = -2 * (2 / pi) ** 0.5 * log2(e)
_GELU_B = 0.044715 * _GELU_A
_LOG_MAX_CODE = log2(MAX_CODE)
_MASKED_LOGIT = -1e30


class Int8Block(nn.Module):
    """Stands in for a `Block` in inference on the CPU."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.eps = block.norm1.eps
        weight, bias = _after_norm(block.norm1, block.attn["qkv"])
        # Each head gets its own queries, keys and values. The queries give logits to base 2.
        gains = torch.tensor([log2(e) / HEAD_WIDTH**0.5, 1, 1]).repeat_interleave(HEAD_WIDTH)
        weight, bias = (each.unflatten(0, (3, -1, HEAD_WIDTH)).unbind(1) for each in (weight, bias))
        self.heads = [
            pack_layer(w.flatten(0, 1), b.flatten(), gains) for w, b in zip(weight, bias, strict=True)
        ]
        project, narrow = (cast(Linear, each) for each in (block.attn["proj"], block.mlp["fc2"]))
        self.layers = (
            pack_layer(project.weight, project.bias, block.ls1["gamma"]),
            pack_layer(*_after_norm(block.norm2, block.mlp["fc1"])),
            pack_layer(narrow.weight, narrow.bias, block.ls2["gamma"]),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """Maps (B, T, C) tokens to as many."""
        result = np.empty(tokens.shape, np.float32)
        for before, after in zip(array(tokens), result, strict=True):
            self._run(before, after)
        return torch.from_numpy(result)

    def _run(self, tokens: Array, result: Array) -> None:
        count, threads = len(tokens), torch.get_num_threads()
        normed, attended = _quantize_normed(tokens, self.eps), np.empty_like(tokens)
        parts = threads * -(-count // (threads * _MLP_TOKENS))

        def attend(start: int, stop: int) -> None:
            for head in range(start, stop):
                _attend(normed, self.heads[head], attended, head * HEAD_WIDTH)

        def mix(start: int, stop: int) -> None:
            for part in range(start, stop):
                some = slice(count * part // parts, count * (part + 1) // parts)
                _mix(tokens[some], attended[some], *self.layers, self.eps, result[some])

        parallel_for(attend, len(self.heads), tokens.size * HEAD_WIDTH)
        parallel_for(mix, parts, tokens.size * HEAD_WIDTH)


def _after_norm(norm: nn.Module, layer: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and bias of a linear layer that includes the gain and shift of the layer norm before it."""
    (gain, shift), (weight, bias) = norm.parameters(), layer.parameters()
    return weight * gain, bias + weight @ shift


@compiled
def _quantize_normed(tokens: Array, eps: float) -> Rows:
    """The layer norm of the tokens, without gain or shift. It changes only the meaning of their codes."""
    rows, width = quantize(tokens), tokens.shape[1]
    terms = rows.terms
    for row in range(len(tokens)):
        sums, squares = filled(0), filled(0)
        for column in range(0, width, LANES):
            values = load(tokens, row, column)
            sums, squares = sums + values, squares + values * values
        mean = lane_sum(sums) / width
        deviation = np.sqrt(max(lane_sum(squares) / width - mean * mean, 0.0) + eps)
        terms[row, 0], terms[row, 1] = terms[row, 0] / deviation, (terms[row, 1] - mean) / deviation
    return rows


@compiled
def _attend(normed: Rows, head: Weights, attended: Array, left: int) -> None:
    """One head's attention, into the columns of (T, C) `attended` from `left`."""
    projected, count = multiply(normed, head), len(attended)
    padded, width = -(-count // LANES) * LANES, np.intp(HEAD_WIDTH)
    queries, keys, values = empty(count, width), empty(padded, width), empty(width, padded)
    # Keys and values are centred, which leaves more codes for their differences. Softmax ignores the keys'
    # mean. The values' mean is added back, and so stands in for the weights that round to zero.
    means = empty(np.intp(1), 3 * width)
    for column in range(0, 3 * width, LANES):
        sums = filled(0)
        for row in range(count):
            sums = sums + load(projected, row, column)
        store(means, 0, column, sums / count)
    for column in range(0, width, LANES):
        for row in range(count):
            store(queries, row, column, load(projected, row, column))
            store(keys, row, column, load(projected, row, width + column) - load(means, 0, width + column))
        for row in range(count, padded):
            store(keys, row, column, filled(0))
    for top in range(0, padded, LANES):
        for channel in range(HEAD_WIDTH):
            store(values, channel, top, filled(0))
            mean = means[0, 2 * HEAD_WIDTH + channel]
            for row in range(np.uintp(top), np.uintp(min(top + LANES, count))):
                values[channel, row] = projected[row, 2 * HEAD_WIDTH + channel] - mean
    packed_keys, packed_values = pack(keys), pack(values)
    for row in range(count, padded):
        packed_keys.terms[2, row] = _MASKED_LOGIT

    for top in range(0, count, _QUERIES):
        logits = multiply(quantize(queries[top : top + _QUERIES]), packed_keys)
        sampled = multiply(_softmax(logits), packed_values)
        for row in range(len(sampled)):
            for column in range(0, width, LANES):
                value = load(sampled, row, column) + load(means, 0, 2 * width + column)
                store(attended, top + row, left + column, value)


@compiled
def _softmax(logits: Array) -> Rows:
    """Of logits to base 2. Each row's largest weight gets the largest code."""
    count, width = logits.shape
    codes, terms = empty_rows(count, width)
    for row in range(count):
        peaks, sums = load(logits, row, 0), filled(0)
        for column in range(LANES, width, LANES):
            peaks = maximum(peaks, load(logits, row, column))
        peak = lane_max(peaks)
        for column in range(0, width, LANES):
            weights = exp2(load(logits, row, column) - peak + _LOG_MAX_CODE)
            store(codes, row, column, rounded(weights))
            sums = sums + weights
        terms[row, 0], terms[row, 1] = 1 / lane_sum(sums), 0
    return Rows(codes, terms)


@compiled
def _mix(
    tokens: Array, attended: Array, project: Weights, widen: Weights, narrow: Weights, eps: float, out: Array
) -> None:
    """All that follows attention, which is the same for each token."""
    _add(tokens, multiply(quantize(attended), project), out)
    hidden = multiply(_quantize_normed(out, eps), widen)
    for row in range(len(hidden)):
        for column in range(0, hidden.shape[1], LANES):
            x = load(hidden, row, column)
            store(hidden, row, column, x / (1 + exp2(x * (_GELU_A + _GELU_B * x * x))))
    _add(out, multiply(quantize(hidden), narrow), out)


@compiled
def _add(a: Array, b: Array, out: Array) -> None:
    for row in range(len(a)):
        for column in range(0, a.shape[1], LANES):
            store(out, row, column, load(a, row, column) + load(b, row, column))
