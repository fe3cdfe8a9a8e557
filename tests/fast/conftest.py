import pytest
import torch

from rgbdet.fast import graphs
from rgbdet.ops import dispatch
from tests.fast.fake_gpu import TapeRecorder


@pytest.fixture
def tape(monkeypatch):
    """Makes the CPU capture and replay, as a GPU would."""
    recorder = TapeRecorder()
    monkeypatch.setattr("rgbdet.fast.graphs.recorder_of", lambda device: recorder)
    monkeypatch.setattr(dispatch, "backend_for", lambda device: None)
    for module in ("fast.inference", "training.micro_batch"):
        monkeypatch.setattr(f"rgbdet.{module}.can_capture", lambda device: True)
    return recorder


@pytest.fixture
def device(request):
    """The GPU, or else the CPU with a stand-in for its graphs."""
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    request.getfixturevalue("tape")
    return torch.device("cpu")


@pytest.fixture
def replays(device, monkeypatch):
    """A list that gains an item at each replay. Any `fault(replay, result)` on it is called instead."""
    recorder, made = graphs.recorder_of(device), type("Replays", (list,), {"fault": None})()
    capture = recorder.capture

    def counted(work):
        replay, result = capture(work)

        def run():
            made.append(replay)
            made.fault(replay, result) if made.fault else replay()

        return run, result

    monkeypatch.setattr(recorder, "capture", counted)
    return made
