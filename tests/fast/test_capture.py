"""What a CUDA graph asks of the models: no value read on the host, none sent from it, and fixed shapes."""

import pytest
import torch

from rgbdet.fast.folding import folded
from rgbdet.fast.inference import checked_detection
from rgbdet.training.micro_batch import accumulate_gradients, with_folded_image
from tests.fast.fake_gpu import Launches, shapes_only, to_fake
from tests.fast.systems import FIXED_SHAPES, VOTING, batch_for, narrow

pytest.importorskip("triton")


def assert_capturable(work, launches):
    with launches:
        result = work()
    assert not launches.from_host and any(name.startswith("triton") for name in launches.counts)
    return result


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, torch.float16) for name in FIXED_SHAPES), ("tsff", torch.float32)]
)
def test_detection(name, dtype):
    model = narrow(name)
    batch = batch_for(model)._replace(truth=None)
    with shapes_only(launches := Launches()):
        detect, batch = (
            checked_detection(folded(to_fake(model, "cuda"), dtype), dtype),
            to_fake(batch, "cuda"),
        )
        found, _ = assert_capturable(lambda: detect(batch), launches)
    assert found.boxes.is_cuda and found.boxes.dtype == found.scores.dtype == torch.float32


@pytest.mark.parametrize("name", VOTING)
def test_training(name):
    model = narrow(name).train()
    batch = batch_for(model)
    # A backward pass on "cuda" asks the driver, even with no values.
    with shapes_only(launches := Launches()):
        model, batch = with_folded_image(to_fake(model, "cpu"), torch.bfloat16), to_fake(batch, "cpu")
        _, values = assert_capturable(lambda: accumulate_gradients(model, 1, torch.bfloat16, batch), launches)
    assert values.dtype == torch.float32


@pytest.mark.parametrize(
    "fault",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x[[0, 1]], lambda x: x.new_tensor([1, 2])],
)
def test_the_check_finds_what_a_graph_forbids(fault):
    with shapes_only(launches := Launches()), pytest.raises((RuntimeError, AssertionError)):
        launches.counts["triton"] = 1
        assert_capturable(lambda: fault(torch.empty(3, device="cuda")), launches)
