import subprocess
import sys

import pytest
import torch

from rgbdet import ops
from rgbdet.ops import dispatch
from tests.ops.inputs import cloud, random_boxes


def calls():
    points, boxes, index = cloud("uniform", 8), random_boxes(2, 2), torch.zeros(2, 2, 4).long()
    terms, layer = torch.rand(2, 2, 32), (torch.rand(32, 32), torch.rand(32))
    return {
        "furthest_points": (points, 2),
        "ball_query": (points, points[:, :2], 0.1, 4),
        "three_nearest": (points, points),
        "count_points_in_boxes": (points, boxes),
        "paired_iou": (boxes, boxes),
        "suppress": (torch.ones(2, 2, 2).bool(), boxes[..., 0], torch.ones(2, 2).bool()),
        "deformable_attention": (
            terms[:, :, None],
            [(1, 2)],
            torch.rand(2, 1, 1, 1, 1, 2),
            torch.rand(2, 1, 1, 1, 1),
        ),
        "neighbour_max": (terms, index),
        "pooled_mlp": (terms, terms, index, [layer, layer]),
    }


@pytest.mark.parametrize("name", calls())
def test_kernels_are_the_default(kernel, name, monkeypatch):
    op, arguments = getattr(ops, name), calls()[name]
    expected = op.definition(*arguments)
    monkeypatch.setattr(op, "definition", lambda *_: pytest.fail("the definition was called"))
    with torch.autocast(kernel.device, torch.float16, enabled=name == "pooled_mlp"):
        assert kernel(op, *arguments).shape == expected.shape


@pytest.mark.parametrize("name", calls())
def test_other_devices_get_the_definition(name):
    op, arguments = getattr(ops, name), calls()[name]
    moved = torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), arguments)
    assert op(*moved).shape == op(*arguments).shape


def test_a_gpu_without_a_compiler_gets_the_definition_and_one_warning(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(dispatch.logging.getLogger(dispatch.__name__), "handlers", [caplog.handler])
    monkeypatch.setattr(dispatch.logging.getLogger(dispatch.__name__), "propagate", False)
    unused_gpu = torch.device("cuda", 99)
    assert [dispatch.backend_for(unused_gpu) for _ in range(2)] == [None, None]
    assert caplog.text.count("a C compiler") == 1


def test_importing_the_ops_loads_neither_numba_nor_triton():
    program = "import sys, rgbdet.ops; print([name for name in ('numba', 'triton') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
