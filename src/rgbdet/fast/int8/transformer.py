"""A DINOv2 block whose six matrix products are in 8 bits. The tokens between blocks stay float32."""

from collections.abc import Iterable
from itertools import product
from math import e, log2, pi
from typing import NamedTuple, cast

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
    multiply_into,
    pack,
    pack_columns,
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

# So many tokens' hidden layer stays in the second-level cache.
_MLP_TOKENS = 100
# GELU's usual tanh form is x / (1 + 2 ** (x (a + b x²))).
_GELU_A = -2 * (2 / pi) ** 0.5 * log2(e)
_GELU_B = 0.044715 * _GELU_A
_LOG_MAX_CODE = log2(MAX_CODE)
_MASKED_LOGIT = -1e30

Layers = tuple[Weights, ...]


class PackedBlock(NamedTuple):
    """A `Block`'s weights, with its norms' gains and its layer scales folded in."""

    heads: Layers
    """Each gives one head's queries, keys and values."""
    layers: Layers
    """Attention's projection, and the MLP's two layers."""
    eps: float


class Int8Blocks(nn.Module):
    """Stands in for successive `Block`s in inference on the CPU."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        self.packed = tuple(map(_pack_block, blocks))

    def forward(self, tokens: Tensor) -> Tensor:
        """Maps (B, T, C) tokens to as many."""
        result, threads = tokens.clone(memory_format=torch.contiguous_format), torch.get_num_threads()
        if threads == 1:
            # One call, since taking the GIL back can take milliseconds while other frames' threads run.
            _run_blocks(array(result), self.packed)
        else:
            for block, frame in product(self.packed, array(result)):
                _run_on_threads(frame, block, threads)
        return result


def _pack_block(block: Block) -> PackedBlock:
    weight, bias = _after_norm(block.norm1, block.attn["qkv"])
    # The queries give logits to base 2.
    gains = torch.tensor([log2(e) / HEAD_WIDTH**0.5, 1, 1]).repeat_interleave(HEAD_WIDTH)
    weights, biases = (each.unflatten(0, (3, -1, HEAD_WIDTH)).unbind(1) for each in (weight, bias))
    heads = (pack_layer(w.flatten(0, 1), b.flatten(), gains) for w, b in zip(weights, biases, strict=True))
    project, narrow = (cast(Linear, each) for each in (block.attn["proj"], block.mlp["fc2"]))
    layers = (
        pack_layer(project.weight, project.bias, block.ls1["gamma"]),
        pack_layer(*_after_norm(block.norm2, block.mlp["fc1"])),
        pack_layer(narrow.weight, narrow.bias, block.ls2["gamma"]),
    )
    return PackedBlock(tuple(heads), layers, block.norm1.eps)


def _after_norm(norm: nn.Module, layer: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and bias of a linear layer that includes the gain and shift of the layer norm before it."""
    (gain, shift), (weight, bias) = norm.parameters(), layer.parameters()
    return weight * gain, bias + weight @ shift


def _run_on_threads(tokens: Array, block: PackedBlock, threads: int) -> None:
    """Applies a block to (T, C) tokens in place."""
    normed, attended = _quantize_normed(tokens, block.eps), np.empty_like(tokens)
    parts, steps = threads * -(-len(tokens) // (threads * _MLP_TOKENS)), tokens.size * HEAD_WIDTH
    parallel_for(_attend_heads, len(block.heads), steps, normed, block.heads, attended)
    parallel_for(_mix_parts, parts, steps, parts, tokens, attended, block.layers, block.eps)


@compiled
def _run_blocks(frames: Array, blocks: tuple[PackedBlock, ...]) -> None:
    """Applies the blocks to (B, T, C) tokens in place."""
    attended, parts, first = empty(*frames.shape[1:]), -(-frames.shape[1] // _MLP_TOKENS), np.intp(0)
    for index in range(len(blocks)):
        heads, layers, eps = blocks[index]
        for tokens in frames:
            _attend_heads(first, np.intp(len(heads)), _quantize_normed(tokens, eps), heads, attended)
            _mix_parts(first, parts, parts, tokens, attended, layers, eps)


@compiled
def _attend_heads(start: int, stop: int, normed: Rows, heads: Layers, attended: Array) -> None:
    for head in range(start, stop):
        _attend(normed, heads[head], attended, head * HEAD_WIDTH)


@compiled
def _mix_parts(
    start: int, stop: int, parts: int, tokens: Array, attended: Array, layers: Layers, eps: float
) -> None:
    for part in range(start, stop):
        top, bottom = len(tokens) * part // parts, len(tokens) * (part + 1) // parts
        _mix(tokens[top:bottom], attended[top:bottom], layers, eps)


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
    queries, keys, values = empty(count, width), empty(padded, width), empty(padded, width)
    # Keys and values are centred, which leaves more codes for their differences. Softmax ignores the keys'
    # mean. The values' mean is added back, and so stands in for the weights that round to zero.
    means = empty(np.intp(1), width)
    for column in range(0, width, LANES):
        key_sums, value_sums = filled(0), filled(0)
        for row in range(count):
            key_sums = key_sums + load(projected, row, width + column)
            value_sums = value_sums + load(projected, row, 2 * width + column)
        key_mean, value_mean = key_sums / count, value_sums / count
        store(means, 0, column, value_mean)
        for row in range(count):
            store(queries, row, column, load(projected, row, column))
            store(keys, row, column, load(projected, row, width + column) - key_mean)
            store(values, row, column, load(projected, row, 2 * width + column) - value_mean)
        for row in range(count, padded):
            store(keys, row, column, filled(0))
            store(values, row, column, filled(0))
    coded_queries, packed_keys, packed_values = quantize(queries), pack(keys), pack_columns(values)
    for row in range(count, padded):
        packed_keys.terms[2, row] = _MASKED_LOGIT

    # The logits of one tile of queries stay in the first-level cache.
    rows = np.intp(ROWS)
    logits, weights, sampled = empty(rows, padded), empty_rows(rows, padded), empty(rows, width)
    tile = empty(rows, np.intp(LANES))
    for top in range(0, count, ROWS):
        multiply_into(logits, coded_queries, top, packed_keys, tile)
        _softmax(logits, min(ROWS, count - top), weights)
        multiply_into(sampled, weights, np.intp(0), packed_values, tile)
        for row in range(min(ROWS, count - top)):
            for column in range(0, width, LANES):
                store(attended, top + row, left + column, load(sampled, row, column) + load(means, 0, column))


@compiled
def _softmax(logits: Array, count: int, out: Rows) -> None:
    """Of the first `count` rows of logits to base 2. Each row's largest weight gets the largest code."""
    (codes, terms), width = out, logits.shape[1]
    # The peaks are found first, so that the processor need not wait for each in turn.
    for row in range(count):
        peaks = load(logits, row, 0)
        for column in range(LANES, width, LANES):
            peaks = maximum(peaks, load(logits, row, column))
        terms[row, 0] = lane_max(peaks)
    for row in range(count):
        peak, sums = terms[row, 0], filled(0)
        for column in range(0, width, LANES):
            weights = exp2(load(logits, row, column) - peak + _LOG_MAX_CODE)
            store(codes, row, column, rounded(weights))
            sums = sums + weights
        terms[row, 0], terms[row, 1] = 1 / lane_sum(sums), 0


@compiled
def _mix(tokens: Array, attended: Array, layers: Layers, eps: float) -> None:
    """All that follows attention, which is the same for each token. It changes `tokens` in place."""
    project, widen, narrow = layers
    _add(tokens, multiply(quantize(attended), project))
    hidden = multiply(_quantize_normed(tokens, eps), widen)
    for row in range(len(hidden)):
        for column in range(0, hidden.shape[1], LANES):
            x = load(hidden, row, column)
            store(hidden, row, column, x / (1 + exp2(x * (_GELU_A + _GELU_B * x * x))))
    _add(tokens, multiply(quantize(hidden), narrow))


@compiled
def _add(a: Array, b: Array) -> None:
    for row in range(len(a)):
        for column in range(0, a.shape[1], LANES):
            store(a, row, column, load(a, row, column) + load(b, row, column))
