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
    monkeypatch.setattr(dispatch, "check_kernel", lambda *_: False)
    monkeypatch.setattr(op, "definition", lambda *_: pytest.fail("the definition was called"))
    with torch.autocast(kernel.device, torch.float16, enabled=name == "pooled_mlp"):
        assert kernel(op, *arguments).shape == expected.shape


@pytest.mark.parametrize("name", calls())
def test_other_devices_get_the_definition(name):
    op, arguments = getattr(ops, name), calls()[name]
    moved = torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), arguments)
    assert op(*moved).shape == op(*arguments).shape


def test_shapes_that_a_kernel_would_misread_get_the_definition(kernel):
    points, with_height = cloud("uniform", 20), torch.rand(2, 20, 4)
    for arguments in ((with_height, points, 0.3, 4), (points[:1], points, 0.3, 4)):
        assert torch.equal(kernel(ops.ball_query, *arguments), ops.ball_query.definition(*arguments))


def test_arguments_may_be_named_in_any_order():
    points = cloud("uniform", 20)
    assert torch.equal(ops.furthest_points(count=5, points=points), ops.furthest_points(points, 5))


def test_compiled_and_exported_modules_give_the_same_result():
    class Grouping(torch.nn.Module):
        def forward(self, points):
            return ops.neighbour_max(points, ops.ball_query(points, points, 0.4, 4))

    module, points, others = Grouping(), cloud("uniform", 20), cloud("uniform", 20)
    assert torch.equal(torch.compile(module, backend="eager")(points), module(points))
    assert torch.equal(torch.export.export(module, (points,)).module()(others), module(others))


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
