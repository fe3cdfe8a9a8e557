import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rgbdet import ops
from tests.ops.inputs import cloud, random_boxes

SELECTING = {"_sample", "_first_hits", "_three_nearest", "_count"}
OTHERS = {"_morton_codes", "_paired_iou", "_nms", "_pooled_mlp", "_find_maxima", "_forward", "_backward"}
SPARSE = {"_rotated_nms", "_roi_align_row", "_find_keys", "_gathered_product", "_gathered_outer"}
FUSED = {"_pair_sums", "_zero_rows", "_residual_norm", "_position_terms"}


def compiled_for(capability):
    pytest.importorskip("triton")
    # The interpreter changes Triton for the rest of its process.
    script = Path(__file__).with_name("compile_kernels.py")
    lines = subprocess.check_output([sys.executable, script, str(capability)], text=True)
    return [json.loads(line) for line in lines.splitlines()]


def test_sparse_convolution_spills_no_registers_on_turing():
    products = [kernel for kernel in compiled_for(75) if kernel["name"].startswith("_gathered")]
    assert [kernel["stack"] for kernel in products] == [0] * 6
    assert max(kernel["shared"] for kernel in products) <= 64 * 1024


def test_every_kernel_compiles_once_for_all_sizes():
    kernels = compiled_for(90)
    assert {kernel["name"] for kernel in kernels} == SELECTING | OTHERS | SPARSE | FUSED
    for kernel in kernels:
        assert not kernel["recompiled"], kernel
        assert not (kernel["fused"] and kernel["name"] in SELECTING), kernel
        assert kernel["shared"] <= 99 * 1024, kernel  # the least that a recent card has
        assert kernel["stack"] <= 32, kernel  # more than a sine's scratch space means spilled registers


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_kernels_replay_in_a_cuda_graph():
    points, boxes = cloud("uniform", 20_000).cuda(), random_boxes(2, 256).cuda()

    def work():
        centres = ops.gather_rows(points, ops.furthest_points(points, 512))
        pooled = ops.neighbour_max(points, ops.ball_query(points, centres, 0.1, 32))
        conflicts = ops.paired_iou(boxes[:, :, None], boxes[:, None]) > 0.25
        kept = ops.suppress(conflicts, boxes[..., 0], ops.count_points_in_boxes(points, boxes) > 5)
        return ops.interpolate_three_nearest(centres, pooled, points), kept

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = work()
    points.uniform_()
    graph.replay()
    assert_close(replayed, work(), rtol=0, atol=0)
