"""The folded float32 copy against the reference's values: on a GPU every system, and otherwise one."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from rgbdet.checkpoints.load import read_model
from rgbdet.fast.folding import folded
from rgbdet.geometry.batch import Batch
from tests.models import test_deformable_detr_reference as detr
from tests.models import test_fcaf3d_reference as fcaf3d
from tests.models import test_imvotenet_reference as imvotenet
from tests.models.vote_reference import assert_same_detection
from tests.reference import assert_close, import_stand_in, reference_batch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")

imported_detr, imported_fcaf3d = detr.imported, fcaf3d.imported


@pytest.fixture(autouse=True)
def exact_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.no_grad():
        yield


class OnDevice:
    """A model, or a part or method of one, that takes and gives tensors on the CPU."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        part = getattr(self.inner, name)
        return OnDevice(part) if callable(part) else part

    def __call__(self, *arguments):
        result = self.inner(*tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), arguments))
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)


def fast(model):
    return OnDevice(folded(model.to(DEVICE), torch.float32))


def stand_in(shared, name, folder):
    model, values = import_stand_in(shared, name, folder), dict(np.load(shared / f"models/vote/{name}.npz"))
    return fast(model), reference_batch(values, model.settings.inputs), values


def test_the_published_votenet(shared):
    model = read_model(next(shared.glob("checkpoints/*bf11f014.pth"))).build()
    values = np.load(shared / "models/vote/votenet_official.npz")
    batch = Batch(torch.from_numpy(values["in.points"]), *torch.zeros(3, 0))
    assert_same_detection(fast(model), batch, values, "ccw")


@needs_gpu
@pytest.mark.parametrize("name", ["votenet", "votenet_improved", "demf_votenet"])
def test_voting_systems(shared, name, tmp_path):
    assert_same_detection(*stand_in(shared, name, tmp_path), "cw")


@needs_gpu
def test_imvotenet_and_its_2d_detector(shared, tmp_path):
    model, batch, values = stand_in(shared, "imvotenet", tmp_path)
    found = model.image.with_boxes(batch).found_2d
    found[..., :4] *= imvotenet.pixel_scale(batch)
    for b in range(2):
        imvotenet.assert_same_set(found[b], values[f"detector.boxes_2d.{b}"])
    model.inner.image_votes.choose = lambda _: torch.from_numpy(values["in.choice"]).to(DEVICE, torch.long)
    assert_same_detection(model, imvotenet.with_their_boxes(batch, values), values, "cw")


@needs_gpu
def test_deformable_detr(imported_detr):
    model, batch, values = imported_detr
    outputs = fast(model)(batch)
    assert_close(outputs.logits, values["decoder.cls"])
    assert_close(outputs.boxes, values["decoder.boxes"])


@needs_gpu
def test_sparse_systems(imported_fcaf3d):
    model, batch, values = imported_fcaf3d
    model, run = fast(model), fcaf3d.under(values, "eval/")
    outputs = model(batch)
    fcaf3d.assert_same_heads(outputs, run)
    fcaf3d.assert_same_detections(model.decode(outputs, batch), run)
