from collections import defaultdict
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from rgbdet.ops import dispatch


class Backend:
    """Calls an op on CPU tensors through one backend, and gives the result on the CPU."""

    def __init__(self, name):
        self.name = name
        self.device = "cuda" if name == "gpu" and torch.cuda.is_available() else "cpu"
        self.interpreted = name == "gpu" and self.device == "cpu"

    def __call__(self, op, *arguments):
        return op(*tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.device), arguments)).cpu()


def interpret_triton(patch):
    triton = pytest.importorskip("triton")
    if triton.__version__.startswith("3.6.") and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        pytest.skip("Triton 3.6's interpreter needs a NumPy before 2.4")
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    patch.setenv("TRITON_INTERPRET", "1")
    # Triton's own functions, and any kernels imported earlier, were defined before that variable was set.
    interpreted = cache(InterpretedFunction)
    patch.setattr(JITFunction, "__call__", lambda self, *args, **kw: interpreted(self.fn)(*args, **kw))
    patch.setattr(JITFunction, "run", lambda self, *args, **kw: interpreted(self.fn).run(*args, **kw))
    patch.setattr(dispatch, "backend_for", lambda device: "gpu")


def choose(name, patch):
    backend = Backend(name)
    if name == "definition":
        patch.setattr(dispatch, "backend_for", lambda device: None)
    elif backend.interpreted:
        interpret_triton(patch)
    # A broken kernel must not pass its tests by falling back to the definition.
    patch.setattr(dispatch, "_disable_kernel", lambda name, _, cause: pytest.fail(f"{name}: {cause}"))
    patch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    with np.errstate(all="ignore" if backend.interpreted else None):  # The interpreter would warn of NaN.
        yield backend


@pytest.fixture(params=["cpu", "gpu"])
def kernel(request, monkeypatch):
    """Each backend that has kernels. Without a GPU, Triton's interpreter runs the GPU's."""
    yield from choose(request.param, monkeypatch)


@pytest.fixture(params=["definition", "cpu", "gpu"])
def backend(request, monkeypatch):
    yield from choose(request.param, monkeypatch)


@pytest.fixture
def gpu(monkeypatch):
    """The GPU's kernels as at their first use, and free to fall back."""
    disable = dispatch._disable_kernel
    for backend in choose("gpu", monkeypatch):
        monkeypatch.setattr(dispatch, "_disable_kernel", disable)
        monkeypatch.setattr(dispatch, "_checked", set())
        monkeypatch.setattr(dispatch, "_failed", defaultdict(set))
        yield backend


@pytest.fixture(scope="session")
def reference(shared):
    """What mmdetection3d computes on fixed inputs, with yaws turned counter-clockwise and `_cw` dropped."""
    arrays = {}
    for file in ("ops.npz", "evaluator.npz"):
        for name, array in np.load(shared / "models/vote" / file).items():
            tensor = torch.from_numpy(array)
            if name.endswith("_cw"):
                tensor[:, 6] *= -1
            arrays[name.removesuffix("_cw")] = tensor.long() if tensor.dtype == torch.int32 else tensor
    return arrays
