import pickle
import weakref
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbdet import Boxes, Frame, InputError
from rgbdet.workflows.detect import detect_frames, export_frames
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.recording import FrameSource


class Batching:
    """Takes frames four at a time, as a detector on a GPU does, and labels a box with each one's name."""

    is_2d = False

    def stream(self, frames, min_score, overlap):
        while batch := list(islice(frames, 4)):
            yield from [self(frame, min_score) for frame in batch]

    def __call__(self, frame, min_score):
        if frame.name.startswith("refused"):
            raise InputError(f"{frame.name} has no photo")
        return Boxes.from_labels([0, 2, 0, 1, 1, 1, 0], [frame.name])


def read(name):
    if name.startswith("unreadable"):
        raise InputError(f"{name} is cut short")
    return Frame(np.full((12, 16), 2.0), None, (16, 16, 7.5, 5.5), up=(0, -1, 0), camera_height=1, name=name)


@given(st.lists(st.sampled_from(["good", "good", "unreadable", "refused"]), max_size=14), st.booleans())
def test_every_frame_has_its_own_outcome_in_order(kinds, on_gpu):
    names = [f"{kind} {index}" for index, kind in enumerate(kinds)]
    sources = [FrameSource(name, partial(read, name)) for name in names]
    outcomes = list(export_frames(detect_frames(sources, Batching, on_gpu=on_gpu), Exporter(), on_gpu=on_gpu))
    assert [outcome.name for outcome in outcomes] == names
    for kind, outcome in zip(kinds, outcomes, strict=True):
        if kind == "good":
            assert (outcome.error, outcome.record["boxes"][0]["label"]) == (None, outcome.name)
        else:
            assert outcome.record is None and outcome.name in outcome.error


def test_detections_can_be_sent_to_the_process_that_has_the_room():
    (sent,) = detect_frames([FrameSource("good", partial(read, "good"))], Batching)
    here, there = export_frames([sent, pickle.loads(pickle.dumps(sent))], Exporter())
    assert here.record["boxes"] and here == there


def test_an_endless_stream_holds_only_a_few_frames(monkeypatch):
    monkeypatch.setattr("rgbdet.workflows.detect.usable_cores", lambda: 8)
    alive = weakref.WeakSet()

    def read_and_watch():
        alive.add(frame := read("good"))
        return frame

    outcomes = export_frames(
        detect_frames((FrameSource("good", read_and_watch) for _ in count()), Batching), Exporter()
    )
    assert max(len(alive) for _ in islice(outcomes, 100)) < 16


def test_a_model_of_2d_boxes_is_refused(monkeypatch):
    monkeypatch.setattr(Batching, "is_2d", True)
    monkeypatch.setattr(Batching, "name", "faster-rcnn", raising=False)
    with pytest.raises(InputError, match="faster-rcnn finds only 2D"):
        list(detect_frames([FrameSource("good", partial(read, "good"))], Batching))
