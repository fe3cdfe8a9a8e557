"""A GPU kernel that fails or is wrong costs speed, and nothing else."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from rgbdet import ops
from rgbdet.fast.inference import Inference
from rgbdet.ops import dispatch
from rgbdet.ops.self_check import agree
from tests.fast.systems import batch_for, narrow
from tests.ops.inputs import cloud, with_gradients


def spoil(monkeypatch, name, fault):
    """Makes `fault(kernel, *arguments)` the GPU kernel of an op. Gives the list of its calls' arguments."""
    find, calls = dispatch._find_kernel, []

    def spoilt(family, backend, op):
        def run(*arguments, **named):
            calls.append([*arguments, *named.values()])
            return fault(found.run, *calls[-1])

        found = find(family, backend, op)
        return replace(found, run=run) if op == name else found

    monkeypatch.setattr(dispatch, "_find_kernel", spoilt)
    return calls


@pytest.mark.parametrize(
    "error",
    [
        PermissionError(13, "Permission denied", "/home/.triton"),
        FileNotFoundError(2, "No such file or directory", "/old/gcc"),
        KeyError("Keyword argument maxnreg was specified but unrecognised"),
    ],
)
def test_kernels_that_cannot_launch_give_the_plain_boxes_and_one_warning(gpu, error, monkeypatch, caplog):
    def fail(*_):
        raise error

    model = narrow("votenet").to(gpu.device)
    batch = batch_for(model, size=1)
    with monkeypatch.context() as plain:
        plain.setattr(dispatch, "backend_for", lambda device: None)
        expected = Inference(model, "float32")(batch)
    monkeypatch.setattr("triton.runtime.jit.KernelInterface.__getitem__", fail)
    assert_close(Inference(model, "float32")(batch), expected)
    assert len(caplog.messages) == 1 and str(error) in caplog.text


def test_a_kernel_is_checked_once_on_a_small_case(gpu, monkeypatch, caplog):
    calls, points = (
        spoil(monkeypatch, "three_nearest", lambda run, *given: run(*given)),
        cloud("uniform", 70, 3),
    )
    for _ in range(2):
        gpu(ops.three_nearest, points[:, :9], points)
    assert [targets.shape[:2] for _, targets in calls] == [(2, 35), (3, 70), (3, 70)] and not caplog.text


def test_a_wrong_kernel_is_dropped_and_the_others_stay(gpu, monkeypatch, caplog):
    calls, points = (
        spoil(monkeypatch, "three_nearest", lambda run, *given: run(*given).flip(-1)),
        cloud("far", 9),
    )
    for _ in range(2):
        assert gpu(ops.three_nearest, points, points).equal(ops.three_nearest.definition(points, points))
    assert len(calls) == len(caplog.messages) == 1 and "three_nearest" in caplog.text
    others = spoil(monkeypatch, "ball_query", lambda run, *given: run(*given))
    gpu(ops.ball_query, points, points, 0.3, 4)
    assert len(others) == 2


def test_a_wrong_kernel_that_works_in_place_spoils_nothing(gpu, monkeypatch):
    spoil(monkeypatch, "zero_rows_", lambda run, rows, mask: run(rows, ~mask))
    rows, mask = torch.rand(1, 9, 4), torch.rand(1, 9) < 0.5
    assert gpu(ops.zero_rows_, rows.clone(), mask).equal(rows * ~mask[..., None])


def test_a_wrong_gradient_is_found_after_inference_has_passed(gpu, monkeypatch, caplog):
    spoil(monkeypatch, "neighbour_max", lambda run, rows, index: run(2 * rows - rows.detach(), index))
    rows, index, upstream = torch.rand(1, 9, 4), torch.randint(9, (1, 3, 2)), torch.rand(1, 3, 4)
    gpu(ops.neighbour_max, rows, index)
    assert not caplog.text
    random_state = torch.get_rng_state()
    found = with_gradients(lambda x: gpu(ops.neighbour_max, x, index), [rows], upstream)
    assert_close(found, with_gradients(lambda x: ops.neighbour_max.definition(x, index), [rows], upstream))
    assert len(caplog.messages) == 1 and torch.get_rng_state().equal(random_state)


def test_neither_a_bad_call_nor_a_full_card_disables_a_kernel(gpu, monkeypatch, caplog):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(RuntimeError):
        gpu(ops.paired_iou, torch.rand(2, 7), torch.rand(3, 7))
    spoil(monkeypatch, "three_nearest", run_out)
    with pytest.raises(torch.OutOfMemoryError):
        gpu(ops.three_nearest, cloud("uniform", 9), cloud("uniform", 9))
    assert not caplog.text and not any(dispatch._failed.values())


def test_what_counts_as_agreement():
    expected = torch.tensor([1.0, 2.0, torch.inf])
    assert agree(torch.tensor([1.01, 2.0, 0.0]), expected, 0.02)
    for wrong in ([1.1, 2.0, torch.inf], [torch.nan, 2.0, torch.inf], [1.0, 2.0]):
        assert not agree(torch.tensor(wrong), expected, 0.02)
    assert not agree(torch.tensor([1000, 2001]), torch.tensor([1000, 2000]), 0.02)
