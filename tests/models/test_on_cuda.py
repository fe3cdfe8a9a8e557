"""Each system as a GPU would run it, on tensors that have a device, a type and a shape but no values."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rgbdet.ops import dispatch
from tests.fast.fake_gpu import Launches, shapes_only, to_fake
from tests.models import test_fcaf3d
from tests.models.test_systems import DEMF, batch_for, build
from tests.training.recipes import DETR, GUIDED, RCNN

SYSTEMS = {**GUIDED, "faster-rcnn": RCNN, "deformable-detr": DETR, "demf-votenet": DEMF}


class OnlyTheDevice(TorchDispatchMode):
    """Fake tensors refuse to be read, but would let a copy from the host pass."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function is not torch.ops.aten.lift_fresh.default or arguments[0].ndim == 0
        result = function(*arguments, **options or {})
        assert not isinstance(result, torch.Tensor) or result.is_cuda or result.ndim == 0, function
        return result


@contextmanager
def on_fake_gpu(model):
    """Moves a model there, and gives a batch for it."""
    pytest.importorskip("triton")
    if not torch.backends.cuda.is_built():
        pytest.skip("needs a build of PyTorch for CUDA")
    batch = batch_for(model, {}, {})
    with shapes_only(Launches()), torch.no_grad():
        to_fake(model, "cuda")
        yield to_fake(batch, "cuda")


@pytest.mark.parametrize("recipe", SYSTEMS)
def test_detection_in_half_precision_could_be_captured_in_a_graph(recipe):
    model = build(recipe, SYSTEMS[recipe]).eval()
    with on_fake_gpu(model) as batch, OnlyTheDevice():
        with torch.autocast("cuda", torch.float16):
            assert (batch.projection @ batch.projection.mT).dtype == torch.float16
            outputs = model(batch)
        found = model.decode(outputs, batch)
    assert [part.dtype for part in found[:3]] == [torch.float32, torch.float32, torch.bool]


@pytest.mark.parametrize("recipe", [*GUIDED, "faster-rcnn"])
def test_losses_in_mixed_precision_need_no_value_on_the_host(recipe):
    model = build(recipe, SYSTEMS[recipe])
    with on_fake_gpu(model) as batch:
        with torch.autocast("cuda", torch.bfloat16):
            outputs = model(batch)
        assert {term.dtype for term in model.losses(outputs, batch).values()} == {torch.float32}


@pytest.mark.parametrize("recipe", test_fcaf3d.SYSTEMS)
def test_a_sparse_model_makes_each_tensor_beside_its_inputs(recipe, monkeypatch):
    # Its shapes need values, so here the inputs are real and it is the default device that has none.
    model = build(recipe, [*test_fcaf3d.SYSTEMS[recipe], "model.sparse.max_voxels=500"])
    batch = test_fcaf3d.batch_for(model, test_fcaf3d.NO_POINTS, {})
    monkeypatch.setattr(dispatch, "backend_for", lambda device: None)
    with torch.device("meta"):
        outputs = model(batch)
        results = [*model.losses(outputs, batch).values(), *model.decode(outputs, batch)[:3]]
    assert all(each.isfinite().all() for each in results)
