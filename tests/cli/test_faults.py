"""Full disks, closed pipes and interruptions: one message at most, nothing lost, nothing half written."""

import errno
import gc
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from rgbdet import Detector, Frame
from tests.scenes import NARROW, write_dataset
from tests.walks import box_walk, write_walk

RESULTS = {"detect": "002.png", "evaluate": "frames/002.png", "explain": "002-votes.png"}


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("rooms"), 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(run_command, rooms, tiny_model, out):
    def run(command):
        if command == "train":
            return run_command(command, "votenet", rooms, "--out", out, *NARROW, "epochs=1")
        return run_command(command, rooms, "--model", tiny_model, "--out", out)

    return run


@contextmanager
def closed_pipe(stream):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, stream, pipe)
        yield


def assert_whole(out):
    assert not list(out.rglob(".partial-*"))
    for path in out.rglob("*.json"):
        json.loads(path.read_bytes())
    for path in out.rglob("*.png"):
        Image.open(path).verify()


@pytest.mark.parametrize("command", [*RESULTS, "train"])
def test_a_full_disk_is_named_and_the_command_works_once_there_is_room(run, out, command, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:10_000])
        if len(content) > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        status, _, messages = run(command)
    assert status == 2 and messages.splitlines()[-1].startswith(f"Error: Cannot write {out}")
    assert_whole(out)
    assert run(command)[0] == 0


def test_a_rerun_file_that_has_no_room_is_not_kept(run_command, tiny_model, tmp_path, monkeypatch):
    path = write_walk("TUM", tmp_path / "walk", box_walk(3))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    status, _, messages = run_command("detect", path, "--model", tiny_model, "--rerun", tmp_path / "walk.rrd")
    assert status == 2 and "disk is full" in messages
    assert not list(tmp_path.glob("*.rrd"))


@pytest.mark.parametrize("command", RESULTS)
def test_a_read_only_folder_is_refused_before_the_model_loads(run, out, command, monkeypatch):
    def refuse(path, *arguments, open=os.open, **options):
        if str(path).startswith(str(out)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: pytest.fail("the model was loaded"))
    status, output, messages = run(command)
    assert (status, output) == (2, "") and f"Error: Cannot write in {out}: Permission denied." in messages


@pytest.mark.parametrize("command", RESULTS)
def test_results_are_all_saved_though_nobody_reads_the_pipes(run, out, command):
    with closed_pipe("stdout"), closed_pipe("stderr"):
        assert run(command)[0] == 0
    assert (out / RESULTS[command]).exists()


def test_with_nothing_to_save_a_closed_pipe_stops_the_work(run_command, rooms, tiny_model):
    with closed_pipe("stdout"):
        assert run_command("detect", rooms, "--model", tiny_model) == (1, "", "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_standard_output_on_a_full_disk(run_command, monkeypatch):
    with Path("/dev/full").open("w") as full:
        monkeypatch.setattr(sys, "stdout", full)
        status, _, messages = run_command("models")
        monkeypatch.undo()
    assert status == 2 and messages.startswith("Error: Cannot write standard output: No space left")


@pytest.mark.parametrize(
    ("command", "stage", "number"),
    [
        ("detect", "rgbdet.Detector.load", signal.SIGINT),
        ("detect", "rgbdet.Detector.stream", signal.SIGINT),
        ("detect", "os.fsync", signal.SIGINT),
        ("evaluate", "os.fsync", signal.SIGTERM),
        ("explain", "os.fsync", signal.SIGINT),
        ("train", "os.fsync", signal.SIGTERM),
    ],
)
def test_an_interruption_at_any_stage_is_quiet_and_the_command_can_be_repeated(
    run, out, monkeypatch, request, command, stage, number
):
    # A shell starts its background jobs with Ctrl-C ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    unsent = [number]

    def interrupt(*_, **__):
        with suppress(IndexError):
            os.kill(os.getpid(), unsent.pop())

    with monkeypatch.context() as patch:
        patch.setattr(stage, interrupt)
        status, _, messages = run(command)
    assert status == 128 + number and "Error" not in messages
    assert_whole(out)
    assert run(command)[0] == 0


def test_an_interruption_during_an_import(tmp_path):
    (tmp_path / "numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    start = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import rgbdet.cli.app as a"
    )
    command = [sys.executable, "-c", f"{start}; a.main()", "detect", "frames"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_no_frame_outlives_its_turn_even_with_the_collector_off(run):
    def frames():
        return sum(type(each) is Frame for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = frames()
        run("detect")
        assert frames() == before
    finally:
        gc.enable()
