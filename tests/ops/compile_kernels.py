"""Compiles every GPU kernel for an H100, with no GPU, and prints what each needs as JSON lines.

With the argument 75, it compiles sparse convolution in float16 for that compute capability instead.

The ops are called on meta tensors of the models' sizes. Those hold no values, so an op that read one back
to the host, as a CUDA graph forbids, would fail here.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from rgbdet import ops
from rgbdet.ops import dispatch, indexed


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def call_every_op(frames, points, centres, levels):
    cloud, boxes = empty(frames, points, 3), empty(frames, centres // 8, 7)
    middles = cloud[:, :centres]
    ops.furthest_points(cloud, centres)
    ops.three_nearest(cloud, middles)
    ops.count_points_in_boxes(cloud, boxes)
    ops.occupancy(cloud, boxes, 16, 12)
    conflicts = ops.paired_iou(boxes[:, :, None], boxes[:, None]) > 0.25
    ops.suppress(conflicts, boxes[..., 0], boxes[..., 0] > 0)
    pyramid = [empty(frames, 256, *level, dtype=torch.half) for level in levels]
    ops.pool_regions(boxes[..., :4], boxes[..., 0].long(), pyramid, (4, 8, 16, 32), 7)
    ops.suppress_overlapping(boxes, boxes[..., 0], boxes[..., 0] > 0, 0.5)

    for neighbours, (first, hidden, last) in ((64, (64, 64, 128)), (16, (256, 256, 256))):
        index = ops.ball_query(cloud, middles, 0.2, neighbours)
        terms = [empty(frames, rows, first) for rows in (points, centres)]
        ops.pooled_mlp(
            *terms, index, [(empty(hidden, first), empty(hidden)), (empty(last, hidden), empty(last))]
        )
    ops.pair_sums(*(each.requires_grad_() for each in terms), index, torch.bfloat16).sum().backward()
    features = empty(frames, points, 128, dtype=torch.bfloat16).requires_grad_()
    ops.neighbour_max(features, index).sum().backward()

    values = empty(frames, sum(height * width for height, width in levels), 8, 32, dtype=torch.half)
    places, weights = empty(frames, centres, 8, 4, 4, 2), empty(frames, centres, 8, 4, 4)
    references = empty(frames, centres, 4, 2)
    ops.attend_around(values, levels, empty(4, 2), references, places.half(), weights.half())
    tokens = ops.zero_rows_(values.flatten(2), empty(*values.shape[:2], dtype=torch.bool))
    ops.residual_norm(tokens, tokens, empty(256), empty(256), 1e-5)
    ops.position_terms(cloud, empty(3, 64), empty(frames, points, 64, dtype=torch.half))
    ops.position_terms(middles, empty(3, 192))
    ops.deformable_attention(values.requires_grad_(), levels, places, weights).sum().backward()

    call_sparse_ops(centres, [(3, 64, torch.half), (64, 128, torch.float32), (512, 512, torch.bfloat16)])


def call_sparse_ops(centres, layers):
    table = indexed.find_keys(*(empty(count, dtype=torch.long) for count in (centres, 10 * centres, 27)))
    for depth, width, dtype in layers:
        rows = empty(centres, depth, dtype=dtype)
        sums = indexed.gathered_product(rows, empty(27, depth, width, dtype=dtype), table)
        indexed.gathered_outer_product(rows, sums, table)


def describe(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    fused = "fma.rn.f32" in compiled.asm["ptx"]
    return {
        "name": compiled.name,
        "registers": registers,
        "stack": stack,
        "shared": compiled.metadata.shared,
        "fused": fused,
    }


def main(capability):
    card = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=int,
        get_current_stream=int,
    )
    triton.runtime.driver.set_active(card)
    torch.cuda.get_device_capability = lambda _: divmod(capability, 10)
    dispatch.backend_for = lambda device: "gpu"
    dispatch.check_kernel = lambda *_: False
    dispatch._disable_kernel = lambda name, _, cause: sys.exit(f"{name}: {cause}")
    # As under autocast, which refuses the meta device.
    torch.is_autocast_enabled, torch.get_autocast_dtype = lambda _: True, lambda _: torch.half
    run, kernels = JITFunction.run, {}

    def compile_only(self, *args, **kwargs):
        compiled = run(self, *args, **kwargs | {"warmup": True})
        kernels[compiled.hash] = compiled

    JITFunction.run = compile_only
    if capability < 80:
        call_sparse_ops(
            2048, [(depth, width, torch.half) for depth, width in ((3, 64), (64, 64), (512, 512))]
        )
        first = set(kernels)
    else:
        call_every_op(16, 20_000, 2048, [(100, 140), (50, 70), (25, 35), (13, 18)])
        first = set(kernels)
        call_every_op(1, 777, 15, [(8, 8), (4, 4), (3, 5), (1, 1)])
    for key, compiled in kernels.items():
        print(json.dumps(describe(compiled) | {"recompiled": key not in first}))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 90)
