import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from rgbdet import Detector, InputError
from rgbdet.fast.inference import Inference, detect
from tests.fast.systems import SYSTEMS, batch_for, narrow
from tests.scenes import render_room

HERE = "cuda" if torch.cuda.is_available() else "cpu"


# The stand-in for graphs cannot hold the plain suppression of a Faster R-CNN.
@pytest.mark.parametrize("name", SYSTEMS if HERE == "cuda" else ["demf-votenet", "bundled", "demf-fcaf3d"])
def test_a_replay_gives_what_the_first_call_does(name, device):
    model = narrow(name).to(device)
    batches, inference = [batch_for(model, seed, 1) for seed in range(2)], Inference(model)
    first = [inference(batch) for batch in batches]
    assert not torch.equal(first[0].scores, first[1].scores)
    assert_close([inference(batch) for batch in batches], first, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_threads_share_a_detector(precision):
    detector = Detector(narrow("bundled").to(HERE), precision=precision)
    frames = [render_room(seed, size).frame() for seed, size in enumerate([(128, 96), (96, 128)] * 4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda frame: detector(frame, min_score=0), frames))
    for boxes, frame in zip(together, frames, strict=True):
        assert len(boxes) > 0
        assert_close(boxes.array, detector(frame, min_score=0).array, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["demf-votenet", "bundled", "fcaf3d"])
def test_half_precision_stays_close(name, caplog):
    model = narrow(name).to(HERE)
    batch = batch_for(model, size=1)
    half, exact = Inference(model, "float16")(batch).scores, detect(model, batch).scores
    assert not caplog.text
    assert (half.flatten().sort().values - exact.flatten().sort().values).norm() < 0.01 * exact.norm()


def test_a_batch_that_overflows_is_done_again_in_float32(caplog):
    model = narrow("votenet").to(HERE)
    inference, batch = Inference(model, "float16"), batch_for(model, size=1)
    usual, huge = inference(batch), batch._replace(points=batch.points * torch.tensor([1, 1, 1, 1e6]))
    for _ in range(3):
        assert_close(inference(huge), Inference(model, "float32")(huge))
    assert_close(inference(batch), usual)
    assert inference.dtype == torch.float16 and caplog.text.count("too large for float16") == 1


@pytest.mark.parametrize(
    ("name", "layer"),
    [("demf-votenet", "backbone.network.layer1.0.conv1"), ("tsff", "detector.proposals.hidden")],
)
def test_an_overflow_in_the_image_stream_is_seen(name, layer, caplog):
    model = narrow(name).to(HERE)
    model.image.get_submodule(layer).weight.data *= 1e8
    batch = batch_for(model, size=1)
    assert_close(Inference(model, "float16")(batch), Inference(model, "float32")(batch))
    assert "too large for float16" in caplog.text


def test_a_plain_detector_follows_its_model():
    model, frame = narrow("votenet"), render_room().frame()
    detector = Detector(model)
    before = detector(frame, min_score=0)
    model.backbone.down[0].first.norm.running_mean += 1
    assert list(detector(frame, min_score=0)) == list(Detector(model)(frame, min_score=0)) != list(before)


def test_a_loaded_detector_can_go_to_another_process(tiny_model):
    detector, frame = Detector.load(tiny_model, device="cpu"), render_room().frame()
    assert list(pickle.loads(pickle.dumps(detector))(frame)) == list(detector(frame)) != []


def test_an_unknown_precision_is_refused(tiny_model):
    with pytest.raises(InputError, match="float32"):
        Detector.load(tiny_model, precision="fp32")
