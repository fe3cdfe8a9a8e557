import multiprocessing
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rgbdet import ops
from rgbdet.ops import cpu_runtime
from tests.ops.inputs import cloud, random_boxes, with_gradients


def meet_on_two_threads():
    """Returns only if two threads work at once."""
    barrier = threading.Barrier(2, timeout=20)
    cpu_runtime.parallel_for(lambda start, stop: barrier.wait(), 2, 10**9)


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_every_item_is_worked_on_once(two_threads, count):
    visits = torch.zeros(count)
    cpu_runtime.parallel_for(
        lambda start, stop, visits: np.add.at(visits, slice(start, stop), 1), count, 10**9, visits
    )
    assert torch.equal(visits, torch.ones(count))


def test_a_kernels_error_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        cpu_runtime.parallel_for(lambda start, stop: 1 / (stop - 8), 8, 10**9)


def test_results_do_not_depend_on_threads(two_threads, monkeypatch):
    points, boxes, index = cloud("uniform", 300, 3), random_boxes(3, 11), torch.randint(300, (3, 11, 4))
    attention = torch.randn(3, 6, 2, 4), torch.rand(3, 5, 2, 1, 2, 2), torch.rand(3, 5, 2, 1, 2)

    def everything(_=None):
        iou = ops.paired_iou(boxes[:, :, None], boxes[:, None])
        return (
            iou,
            ops.suppress(iou > 0.05, boxes[..., 0], boxes[..., 1] > 0.1),
            ops.furthest_points(points, 20),
            ops.ball_query(points, points, 0.2, 4),
            ops.three_nearest(points, points),
            ops.count_points_in_boxes(points, boxes),
            ops.neighbour_max(points, index),
            with_gradients(
                lambda v, p, w: ops.deformable_attention(v, [(2, 3)], p, w), attention, torch.ones(3, 5, 8)
            ),
        )

    monkeypatch.setattr(cpu_runtime, "_STEPS_WORTH_A_THREAD", 10**12)
    serial = everything()
    monkeypatch.setattr(cpu_runtime, "_STEPS_WORTH_A_THREAD", 1)
    with ThreadPoolExecutor(3) as callers:
        assert_close(list(callers.map(everything, range(6))), [serial] * 6, rtol=0, atol=0)
    assert torch.get_num_threads() == 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own(two_threads):
    meet_on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=meet_on_two_threads, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_kernels_compile_where_nothing_can_be_written(monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # Numba tries each cache folder with this.
    double = cpu_runtime.compiled(lambda x: 2 * x)
    assert double(4) == 8
    assert double.stats.cache_path is None


def _triple(x):
    return 3 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_rebuilt(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    assert cpu_runtime.compiled(_triple)(2) == 6
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    for hits in (0, 1):
        triple = cpu_runtime.compiled(_triple)
        assert triple(2) == 6 and sum(triple.stats.cache_hits.values()) == hits


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(tmp_path):
    start = "from rgbdet.ops.cpu_runtime import compiled\n"
    (tmp_path / "outer.py").write_text(f"{start}from inner import g\nf = compiled(lambda: g())")
    (tmp_path / "main.py").write_text("import outer; print(outer.f())")
    for answer in ("1", "22"):
        (tmp_path / "inner.py").write_text(f"{start}g = compiled(lambda: {answer})")
        assert subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True).strip() == answer


def test_a_terminal_is_told_once_why_compiling_takes_time(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpu_runtime.console, "_force_terminal", True)
    monkeypatch.setattr(cpu_runtime.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(cpu_runtime.logger, "propagate", False)

    def double(value):
        return 2 * value

    with caplog.at_level("INFO", cpu_runtime.logger.name):
        for _ in range(2):  # the second time, both kernels come from the cache
            cpu_runtime._explain_the_wait.cache_clear()
            kernel = cpu_runtime.compiled(double)
            assert (kernel(1), kernel(1.5)) == (2, 3)
    assert caplog.text.count("Compiling kernels") == 1
