"""CUDA graphs, which replace a function's hundreds of launches by one for each recurring input shape."""

import gc
import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from rgbdet.cluster import is_out_of_memory
from rgbdet.ops import dispatch
from rgbdet.ops.self_check import agree
from rgbdet.ops.streams import spare_stream

logger = logging.getLogger(__name__)

Given = TypeVar("Given")
Result = TypeVar("Result")

# Each graph keeps its own inputs and results. This many cover a few cameras, and a short last batch.
MAX_GRAPHS = 8
# Bounds the table of call counts where shapes never repeat.
_MAX_SHAPES = 1024
# A replay runs the plain call's kernels, so the two differ only where sums are taken in no fixed order.
# That is rare in a forward pass. In a backward pass it is usual, and then rounded to bfloat16.
_RESULT_TOLERANCE, _STATE_TOLERANCE = 1e-3, 0.05

# A process can capture only one graph at a time, and those of a device share their memory.
_capture_lock = threading.RLock()


def can_capture(device: torch.device) -> bool:
    """Whether graphs can be used here. They need the kernels, since some definitions wait for the GPU."""
    return device.type == "cuda" and dispatch.backend_for(device) == "gpu"


class GraphRecorder:
    """Captures and replays all the graphs of one device.

    They share one pool of memory, which so grows to the largest graph's needs and not to their sum. It also
    holds cuBLAS's workspace, which newer PyTorch frees with any one graph while the others still use it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream, self._spare = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._live_graphs: WeakSet[torch.cuda.CUDAGraph] = WeakSet()
        self._finished = torch.cuda.Event()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keeps other threads and streams from using the graphs' shared memory within the block."""
        # Tensors made in inference mode, such as the random generator's state, could not be written later.
        with _capture_lock, torch.cuda.device(self._device), torch.inference_mode(False):
            self._finished.wait()
            try:
                yield
            finally:
                self._finished.record()

    def has_room(self) -> bool:
        """Whether there is free memory for a graph. It needs as much as the plain call just left cached."""
        cached = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        return torch.cuda.mem_get_info(self._device)[0] > cached

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Captures `work` without running it. Gives a function that replays it, and the tensors it fills."""
        # A pool lasts only as long as one of its graphs.
        earlier, graph = next(iter(self._live_graphs), None), torch.cuda.CUDAGraph()
        pool = earlier.pool() if earlier else torch.cuda.graph_pool_handle()
        try:
            with self._capturing(graph, pool), spare_stream(self._spare):
                result = work()
        except BaseException:
            self._recover(pool)
            raise
        self._live_graphs.add(graph)
        return graph.replay, result

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
        # Collecting an old graph would spoil the capture. Other threads, such as the loader's, may carry on.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            # `torch.cuda.graph` does not leave its stream if the capture fails.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, pool, self._stream, "thread_local"):
                yield
        finally:
            if was_collecting:
                gc.enable()

    def _recover(self, pool: Any) -> None:
        """Ends a failed capture, which the allocator and the random generator take to be still running."""
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._stream.device_index, pool)
        # The first launch also reports the old error once more.
        with suppress(RuntimeError):
            torch.zeros(1, device=self._device)
        with suppress(RuntimeError), self._capturing(torch.cuda.CUDAGraph(), None):
            torch.zeros(1, device=self._device)
        self._live_graphs.clear()


recorder_of = cache(GraphRecorder)


@dataclass
class _Graph:
    replay: Callable[[], None]
    inputs: list[Any]
    result: Any
    is_checked: bool = False


class CudaGraphRunner(Generic[Given, Result]):
    """Runs a function through one CUDA graph for each shape of its input.

    The function must not read values on the host, and its shapes must depend only on its input's shapes.
    A shape's first two calls are plain, and the second also captures. The third compares a replay with the
    plain call, and later ones only replay. Each call takes effect exactly once.
    """

    def __init__(
        self,
        function: Callable[[Given], Result],
        device: torch.device,
        take: Callable[[Tensor], Tensor] = torch.clone,
        state: Sequence[Tensor] = (),
    ) -> None:
        """
        Args:
            function: takes and gives nests of tensors.
            device: where it runs.
            take: copies each tensor of the result, which the next replay would overwrite.
            state: all tensors that `function` changes in place, such as gradients and batch norm statistics.
        """
        self._function, self._device, self._take, self._state = function, device, take, state
        self._recorder = recorder_of(device)
        self._graphs: OrderedDict[Hashable, _Graph] = OrderedDict()
        self._call_counts: Counter[Hashable] = Counter()
        self._calls_before_capture: float = 2

    def __len__(self) -> int:
        return len(self._graphs)

    def __call__(self, given: Given) -> Result:
        """Gives `function(given)`. The tensors of `given` may be on the host."""
        with self._recorder.exclusive():
            try:
                return self._run(given)
            except RuntimeError as error:
                if is_out_of_memory(error):  # A smaller batch may follow, and needs the graphs' memory.
                    self._graphs.clear()
                raise

    def _run(self, given: Given) -> Result:
        leaves, structure = tree_flatten(given)
        key = structure, tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        if graph := self._graphs.get(key):
            self._graphs.move_to_end(key)
            for slot, leaf in zip(graph.inputs, leaves, strict=True):
                if isinstance(leaf, Tensor):
                    slot.copy_(leaf, non_blocking=True)
            if not graph.is_checked:
                return tree_map_only(Tensor, self._take, self._check(graph, given))
            graph.replay()
            return tree_map_only(Tensor, self._take, graph.result)
        given = tree_map_only(Tensor, self._own_copy, given)
        # This also compiles the kernels and sets up this thread's libraries, which a capture cannot.
        result = tree_map_only(Tensor, self._take, self._function(given))
        if self._is_due(key) and self._recorder.has_room():
            self._capture(key, given)
        return result

    def _check(self, graph: _Graph, given: Given) -> Result:
        """Replays, undoes the replay, and gives the plain call's result. A mismatch turns graphs off."""
        before = [tensor.clone() for tensor in self._state]

        def changes() -> list[Tensor]:
            # Earlier gradients would hide a difference in what this call adds.
            return [now.float() - old.float() for now, old in zip(self._state, before, strict=True)]

        # Both calls start from one state of the random generator, and so drop out the same values.
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            graph.replay()
        replayed = changes()
        for tensor, old in zip(self._state, before, strict=True):
            tensor.copy_(old)
        result = self._function(tree_map_only(Tensor, self._own_copy, given))
        if agree(graph.result, result, _RESULT_TOLERANCE) and agree(replayed, changes(), _STATE_TOLERANCE):
            graph.is_checked = True
        else:
            self._graphs.clear()
            self._stop_capturing("Going on without CUDA graphs", "a replay differed from the plain call.")
        return result

    def _stop_capturing(self, outcome: str, cause: str) -> None:
        self._calls_before_capture = float("inf")
        logger.warning("%s, which is slower: %s", outcome, cause.partition("\n")[0])

    def _own_copy(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._device, non_blocking=True, copy=True)

    def _is_due(self, key: Hashable) -> bool:
        if len(self._call_counts) > _MAX_SHAPES:
            self._call_counts.clear()
        self._call_counts[key] += 1
        return self._call_counts[key] >= self._calls_before_capture

    def _capture(self, key: Hashable, given: Given) -> None:
        try:
            replay, result = self._recorder.capture(lambda: self._function(given))
        except RuntimeError as error:
            self._stop_capturing("Going on without new CUDA graphs", f"capturing one gave: {error}")
            return
        self._graphs[key] = _Graph(replay, tree_flatten(given)[0], result)
        if len(self._graphs) > MAX_GRAPHS:
            # Too many shapes are in use, so each must now come more often to be worth a capture.
            self._graphs.popitem(last=False)
            self._call_counts.clear()
            self._calls_before_capture *= 2
