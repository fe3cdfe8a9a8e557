import pytest
import torch

from rgbdet.fast.graphs import MAX_GRAPHS, CudaGraphRunner
from rgbdet.ops.streams import side_by_side

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_shape_is_captured_when_it_comes_again_and_results_stay(device):
    calls = []

    def double(given):
        calls.append(given)
        return side_by_side(lambda: 2 * given[0], lambda: given[0] + 1)

    replayed = CudaGraphRunner(double, device)
    results = []
    for value in range(5):
        results.append(replayed((torch.full([3], value), None)))
        assert len(replayed) == (value > 0)
    assert [[int(part[0]) for part in result] for result in results] == [[2 * n, n + 1] for n in range(5)]
    assert len(calls) == 4  # two plain calls, the capture, and the first replay's check
    assert replayed((torch.ones(3), None))[0].dtype == torch.float32


def test_many_shapes_neither_fill_the_cache_nor_keep_it_capturing(device):
    calls = []
    replayed = CudaGraphRunner(lambda x: calls.append(x) or x[:, None] @ x[None], device)
    for _ in range(20):
        for size in range(1, 3 * MAX_GRAPHS):
            assert replayed(torch.full([size], 2.0)).sum() == 4 * size**2
    assert len(replayed) == MAX_GRAPHS and len(calls) < 20 * 2 * MAX_GRAPHS + 4 * MAX_GRAPHS


def test_a_failed_capture_costs_only_speed(tape, monkeypatch, caplog):
    def fail(work):
        raise torch.OutOfMemoryError("No room.")

    monkeypatch.setattr(tape, "capture", fail)
    replayed = CudaGraphRunner(torch.neg, torch.device("cpu"))
    assert [int(replayed(torch.tensor(value))) for value in range(4)] == [0, -1, -2, -3]
    assert caplog.text.count("No room.") == 1


def test_running_out_of_memory_frees_the_graphs(device):
    def negate(x):
        if len(x) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return -x

    replayed = CudaGraphRunner(negate, device)
    for _ in range(2):
        replayed(torch.ones(1))
    assert len(replayed) == 1
    with pytest.raises(torch.OutOfMemoryError):
        replayed(torch.ones(2))
    assert len(replayed) == 0


@needs_gpu
def test_the_gpu_works_on_after_a_broken_capture(device):
    broken = CudaGraphRunner(lambda x: x * x.sum().item(), device)
    assert [int(broken(torch.tensor([value]))) for value in range(4)] == [0, 1, 4, 9] and not len(broken)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.rand(9, device=device).std() > 0
    sound = CudaGraphRunner(torch.neg, device)
    assert [int(sound(torch.tensor(value))) for value in range(4)] == [0, -1, -2, -3] and len(sound)
