import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rgbdet import Detector, InputError
from rgbdet.fast import inference as module
from rgbdet.fast.inference import Inference, detect
from tests.fast.systems import SYSTEMS, batch_for, narrow
from tests.scenes import render_room

HERE = "cuda" if torch.cuda.is_available() else "cpu"


# The stand-in for graphs cannot hold the plain suppression of a Faster R-CNN.
@pytest.mark.parametrize("name", SYSTEMS if HERE == "cuda" else ["demf-votenet", "bundled", "demf-fcaf3d"])
def test_a_replay_gives_what_the_first_call_does(name, device, replays, caplog):
    model = narrow(name).to(device)
    batches, inference = [batch_for(model, seed, 1) for seed in range(2)], Inference(model)
    first = [inference(batch) for batch in batches]
    assert not torch.equal(first[0].scores, first[1].scores) and not replays
    # The first replay is only checked. The next two give the results.
    assert_close([inference(batches[index]) for index in (0, 1, 0)][1:], first[::-1], rtol=1e-5, atol=1e-5)
    assert len(replays) == 3 and not caplog.text


@pytest.mark.parametrize("fault", ["does nothing", "moves the boxes"])
def test_a_wrong_replay_gives_the_plain_boxes_and_one_warning(fault, device, replays, caplog):
    @torch.inference_mode()
    def spoilt(replay, result):
        if fault == "moves the boxes":
            replay()
            result[0].boxes[..., 0] += 0.05

    replays.fault, model = spoilt, narrow("votenet").to(device)
    inference = Inference(model, "float32")
    for seed in range(5):
        batch = batch_for(model, seed, 1)
        assert_close(inference(batch), Inference(model, "float32")(batch))
    assert len(replays) == len(caplog.records) == 1 and "without CUDA graphs" in caplog.text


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
    half, exact = Inference(model, "float16")(batch), detect(model, batch)
    assert not caplog.text
    sorted_scores = [found.scores.flatten().sort().values for found in (half, exact)]
    assert 0 < torch.dist(*sorted_scores) < 0.01 * exact.scores.norm()
    # Rounding reorders an untrained model's nearly tied candidates, and swaps a few for others.
    errors = torch.cdist(exact.boxes[0, :, :6], half.boxes[0, :, :6], p=torch.inf).min(1)
    turns = exact.boxes[0, :, 6] - half.boxes[0, errors.indices, 6]
    assert ((errors.values < 0.01) & (turns.abs() < 0.02)).float().mean() > 0.9


@pytest.mark.parametrize(
    ("capability", "speed_up", "is_half"),
    [((6, 1), 9, False), ((7, 5), 0.7, False), ((7, 5), 4, True), ((8, 6), 0, True)],
)
def test_half_precision_is_chosen_by_what_the_card_can_do(capability, speed_up, is_half, monkeypatch):
    assert module._matmul_seconds(torch.device("cpu"), torch.float32, side=8) > 0
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(module, "_matmul_seconds", lambda _, dtype: 1 if dtype == torch.float16 else speed_up)
    assert module._has_fast_half.__wrapped__(torch.device("cuda")) is is_half


def limit_memory(model, frames, message="CUDA out of memory."):
    """Makes the model, and later copies of it, fail on larger batches. Gives the sizes that are tried."""
    sizes = []

    def hook(_, arguments):
        sizes.append(len(arguments[0].points))
        if sizes[-1] > frames:
            raise RuntimeError(message)

    model.register_forward_pre_hook(hook)
    return sizes


@pytest.mark.parametrize(
    ("name", "precision"), [("bundled", None), ("bundled", "float32"), ("fcaf3d", "float32")]
)
def test_out_of_memory_halves_the_batch_and_remembers(name, precision, monkeypatch):
    model, frames = narrow(name), [render_room(seed).frame() for seed in range(5)]
    expected = Detector(model, precision=precision)(frames, min_score=0)
    monkeypatch.setattr("rgbdet.detector.CPU_BATCH", 5)
    sizes = limit_memory(model, 2)
    detector = Detector(model, precision=precision)
    for _ in range(2):
        for found, plain in zip(detector(frames, min_score=0), expected, strict=True):
            assert_close(found.scores, plain.scores, rtol=1e-4, atol=1e-5)
            assert_close(np.sort(found.array, 0), np.sort(plain.array, 0), rtol=1e-4, atol=1e-4)
    assert sizes == [5, 3, 2, 1, 2, 2, 2, 1]


@pytest.mark.parametrize(
    ("message", "raised", "match"),
    [
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED", InputError, "out of memory for one frame"),
        ("MPS backend out of memory", InputError, "out of memory for one frame"),
        ("CUDA error: an illegal memory access was encountered", RuntimeError, "illegal"),
    ],
)
def test_one_frame_that_does_not_fit_is_one_message(message, raised, match):
    model = narrow("votenet")
    limit_memory(model, 0, message)
    with pytest.raises(raised, match=match):
        Inference(model)(batch_for(model))


@pytest.mark.parametrize("place", ["torch.nn.Module.to", "rgbdet.fast.inference.folded"])
def test_a_model_that_does_not_fit_is_one_message(place, tiny_model, monkeypatch):
    monkeypatch.setattr(place, Mock(side_effect=RuntimeError("CUDA error: out of memory")))
    with pytest.raises(InputError, match="out of memory for loading"):
        Detector.load(tiny_model)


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
