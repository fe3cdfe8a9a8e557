import json

import pytest
import torch

from rgbdet.workflows.bench.system import SystemBench
from tests.fast.systems import SYSTEMS


def test_every_figure_with_no_network(run_command, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    status, printed, _ = run_command(
        "bench", "--system", "votenet", "--device", "cpu", "--json", *SYSTEMS["votenet"]
    )
    timings = json.loads(printed)["timings"]
    assert status == 0
    assert [(each["work"], each["batch"]) for each in timings] == [
        ("inference", 1),
        ("inference", 16),
        ("training", 2),
    ]
    for timing in timings:
        assert timing["skipped"] or min(timing["ms"], timing["first_ms"], timing["peak_mib"]) > 0
    assert list(timings[0]["stages"]) == ["points", "heads", "boxes"]
    assert sum(timings[2]["stages"].values()) == pytest.approx(1)


def test_running_out_of_memory_skips_one_row(monkeypatch):
    def batch_that_fits(self, size, make=SystemBench._batch):
        if size > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return make(self, size)

    monkeypatch.setattr(SystemBench, "_batch", batch_that_fits)
    monkeypatch.setattr("rgbdet.workflows.bench.system._BUDGET", 0)
    monkeypatch.setattr("rgbdet.workflows.bench.system._LONGEST_BATCH", 0)
    one, many, training = SystemBench(
        "bundled", torch.device("cpu"), "auto", False, SYSTEMS["bundled"]
    ).timings()
    assert one.ms > 0 and "image" in one.stages
    assert "--full" in many.skipped and training.skipped == "out of memory"


def test_an_unknown_system_is_refused(run_command):
    status, _, message = run_command("bench", "--system", "yolo")
    assert status == 2 and "demf-votenet" in message
