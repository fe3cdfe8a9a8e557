import threading
from itertools import count

import pytest
import torch
from torch.testing import assert_close

from rgbdet import Detector, Frame, InputError
from tests.fast.systems import narrow
from tests.fast.test_int8 import DINOV2, READS_DINOV2
from tests.scenes import render_room

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture(scope="module")
def detector():
    return Detector(narrow("bundled", *READS_DINOV2), precision="float32")


def test_overlapped_frames_get_their_own_boxes_in_order(detector):
    rooms = [render_room(seed, (96, 128) if seed == 4 else (128, 96)) for seed in range(8)]
    frames = [Frame(x.depth, None if index == 1 else x.color, x.camera) for index, x in enumerate(rooms)]
    alone, threads = detector(frames, min_score=0), set()
    backbone = detector.infer.copy.image.backbone
    with backbone.register_forward_hook(lambda *_: threads.add(threading.current_thread())):
        overlapped = list(detector.stream(frames, min_score=0, overlap=True))
    assert threads and threading.current_thread() not in threads
    for found, expected in zip(overlapped, alone, strict=True):
        assert found.notes == expected.notes and len(found) > 0
        assert_close(found.scores[:5], expected.scores[:5], rtol=1e-3, atol=0)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(("overlap", "most"), [(False, 1), (True, 9)])
def test_an_endless_stream_takes_few_frames_ahead_and_restores_the_threads(detector, overlap, most):
    frame, taken = render_room().frame(), count()
    stream = detector.stream((frame for _ in taken), overlap=overlap)
    next(stream)
    assert next(taken) <= most
    stream.close()
    assert torch.get_num_threads() == 2


def test_a_refusal_on_a_worker_reaches_the_caller(detector):
    with pytest.raises(InputError, match="takes a Frame"):
        list(detector.stream([DINOV2], overlap=True))
    assert torch.get_num_threads() == 2


def test_skipping_the_refiner_for_faint_boxes_changes_none_that_is_shown(detector):
    frame, sizes = render_room().frame(), []
    convolutions = detector.infer.copy.refiner.convolutions
    with convolutions.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0]))):
        every = detector(frame, min_score=0)
        for min_score in (*every.scores[[0, 2, 9]], 0.99):
            assert list(detector(frame, min_score=min_score)) == list(detector.shown(every, min_score))
    assert sizes[-1] < sizes[0]
