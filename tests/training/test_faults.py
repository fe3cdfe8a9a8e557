"""Loaders that fail, processes that stop together, and a GPU with little room."""

import multiprocessing
import os
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import torch

from rgbdet.data.training_frames import TrainingFrames
from rgbdet.training import feature_cache, monitor
from rgbdet.training.step import Stepper
from rgbdet.workflows.train import train
from tests.training.recipes import DENSE
from tests.training.test_runs import QUICK, assert_same_weights, standing

SAVING = [*QUICK, "epochs=8", "resources.save_every_seconds=0"]


@pytest.fixture(scope="module")
def unbroken(rooms, tmp_path_factory):
    train("votenet", rooms, run := tmp_path_factory.mktemp("unbroken"), overrides=SAVING, device="cpu")
    return run


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("raises", 0, "bad pixel"),
        ("raises", 1, "bad pixel"),
        ("killed", 2, "Killed"),
        ("no room", 1, "No space"),
    ],
)
def test_a_failed_loader_is_one_message_and_the_run_resumes(
    fault, workers, cause, rooms, unbroken, tmp_path, monkeypatch, run_command
):
    sample, step, others = TrainingFrames.sample, Stepper.step, set(multiprocessing.active_children())

    def failing_sample(self, position):
        if position == 12 and fault == "raises":
            raise ZeroDivisionError("bad pixel")
        if position == 12 and fault == "no room":
            torch.UntypedStorage._share_fd_cpu_ = Mock(side_effect=RuntimeError("No space left on device"))
        if position >= 12 and fault == "killed":
            time.sleep(600)  # The other worker is then too busy to hear that it should end.
        return sample(self, position)

    def killing_step(self, number, passes):
        if number == 2 and fault == "killed":
            (set(multiprocessing.active_children()) - others).pop().kill()
            time.sleep(60)
        return step(self, number, passes)

    arguments = ["train", "votenet", rooms, "--out", tmp_path, "--device", "cpu", *SAVING]
    with monkeypatch.context() as patch:
        patch.setattr(TrainingFrames, "sample", failing_sample)
        patch.setattr(Stepper, "step", killing_step)
        patch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.1)
        status, _, messages = run_command(*arguments, f"resources.workers={workers}")
    assert status == 2 and messages.count("Error: Loading") == 1 and "Traceback" not in messages
    assert cause in " ".join(messages.split())
    assert set(multiprocessing.active_children()) <= others and standing(tmp_path)["step"] >= 2
    assert run_command(*arguments)[0] == 0
    assert_same_weights(tmp_path, unbroken)


def test_a_step_out_of_memory_is_one_message_whose_cure_resumes_the_run(
    rooms, tmp_path, monkeypatch, run_command
):
    step, numbers = Stepper.step, []

    def step_in_little_memory(self, number, passes):
        if number == 2 and self.recipe.resources.device_batch != 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        numbers.append(number)
        return step(self, number, passes)

    monkeypatch.setattr(Stepper, "step", step_in_little_memory)
    arguments = ["train", "votenet", rooms, "--out", tmp_path, "--device", "cpu", *SAVING]
    status, _, messages = run_command(*arguments)
    assert status == 2 and "out of memory" in messages and "resources.device_batch=2" in messages
    assert run_command(*arguments, "resources.device_batch=2")[0] == 0
    assert numbers[:4] == [0, 1, 2, 3]


ONE_OF_TWO = """
import atexit, os, pathlib, signal, sys
# Handlers run last to first, so this one sees what the others leave.
threads = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print("gloo threads:", sum("gloo" in name for name in threads())))
from rgbdet.cli.app import main
from rgbdet.training.step import Stepper
step = Stepper.step
def interrupted(self, number, passes):
    assert any("gloo" in name for name in threads())
    if number == 2 and os.environ["RANK"] == "1":
        signal.raise_signal(signal.SIGTERM)
    return step(self, number, passes)
Stepper.step = interrupted
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads threads' names from /proc")
def test_two_processes_stop_together_and_leave_no_process_group(rooms, tmp_path):
    command = [
        sys.executable,
        "-c",
        ONE_OF_TWO,
        "train",
        "votenet",
        rooms,
        "--out",
        tmp_path,
        "--device",
        "cpu",
    ]
    job = os.environ | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(12000 + os.getpid() % 2000)}
    processes = [
        subprocess.Popen(
            [*command, *SAVING], env=job | {"RANK": rank, "LOCAL_RANK": rank}, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    assert [process.communicate(timeout=300)[0] for process in processes] == [b"gloo threads: 0\n"] * 2
    assert [process.returncode for process in processes] == [130, 130]
    assert standing(tmp_path)["step"] == 4  # The third step was asked to be the last, and is heard one late.


def test_losses_are_read_a_step_late(monkeypatch):
    writer, reads = Mock(), []
    monkeypatch.setattr(monitor, "read_later", lambda means: lambda: reads.append(done) or means.tolist())
    shown = monitor.Monitor(writer, Mock(), 0, 22)
    for done in range(1, 23):
        shown.stepped(done, {"term": torch.tensor(float(done))}, 0.1)
    points = [call.args[1:] for call in writer.add_scalar.call_args_list if call.args[0] == "loss/term"]
    assert points == [(5.5, 10), (15.5, 20), (21.5, 22)] and reads == [11, 21, 22]


@pytest.mark.parametrize(("free", "is_kept"), [(2**30, True), (2**10, False)])
def test_the_feature_cache_counts_the_free_memory(
    free, is_kept, rooms, tmp_path, monkeypatch, run_command, random_backbones
):
    measure, attach = feature_cache._free_gib, Mock(side_effect=lambda batch, _: batch)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, 2**34))
    monkeypatch.setattr(feature_cache, "_free_gib", lambda _: measure(torch.device("cuda")))
    monkeypatch.setattr(feature_cache.FeatureCache, "attach", attach)
    overrides = [*DENSE, "epochs=1", "min_steps=1", "validations=1", "augment.rescale_photo=false"]
    status, _, messages = run_command(
        "train", "bundled", rooms, "--out", tmp_path / "run", "--device", "cpu", *overrides
    )
    assert status == 0 and attach.called == is_kept, messages
    assert ("the GPU has free" in " ".join(messages.split())) != is_kept
