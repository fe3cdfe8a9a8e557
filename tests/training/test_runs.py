"""Resuming, several processes, and what a run refuses."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rgbdet import InputError
from rgbdet.training.recipe import load_recipe
from rgbdet.training.step import Stepper
from rgbdet.workflows.train import train
from tests.scenes import NARROW, render_room, write_dataset

# Self-attention gives the model dropout, which resuming and sharding must also repeat.
QUICK = [*NARROW, "model.fusion={hidden: 32}", "validations=2", "resources.precision=float32"]


def command(*arguments, processes=1):
    launcher = ["torch.distributed.run", "--nproc-per-node", processes, "--master-addr", "127.0.0.1"]
    launcher += ["--master-port", 20000 + os.getpid() % 10000, "-m"]
    return list(map(str, [sys.executable, "-m", *(launcher if processes > 1 else []), "rgbdet", *arguments]))


def standing(run):
    with safe_open(run / "resume.safetensors", framework="pt") as file:
        return json.loads(file.metadata()["standing"])


def assert_same_weights(first, second):
    a, b = load_file(first / "last.safetensors"), load_file(second / "last.safetensors")
    assert a.keys() == b.keys()
    assert all(a[key].equal(b[key]) for key in a)


def test_a_killed_run_resumes_to_the_same_weights(rooms, tmp_path):
    overrides = [*QUICK, "epochs=60"]
    train("votenet", rooms, tmp_path / "unbroken", overrides=overrides, device="cpu")
    run = tmp_path / "killed"
    arguments = [
        "train",
        "votenet",
        rooms,
        "--out",
        run,
        "--device",
        "cpu",
        *overrides,
        "resources.save_every_seconds=0",
    ]
    with subprocess.Popen(command(*arguments)) as process:
        while process.poll() is None and not (
            (run / "resume.safetensors").exists() and standing(run)["step"] > 3
        ):
            time.sleep(0.01)
        process.kill()
    assert 3 < standing(run)["step"] < 60
    train("votenet", rooms, run, overrides=overrides, device="cpu")
    assert_same_weights(run, tmp_path / "unbroken")


def test_ctrl_c_loses_no_step(rooms, tmp_path, monkeypatch, run_command):
    arguments = ["train", "votenet", rooms, "--epochs", 8, "--device", "cpu", *QUICK, "--out"]
    assert run_command(*arguments, tmp_path / "unbroken", "resources.workers=1")[0] == 0
    step = Stepper.step

    def interrupted(self, number, passes):
        if number == 2:
            signal.raise_signal(signal.SIGINT)
        return step(self, number, passes)

    monkeypatch.setattr(Stepper, "step", interrupted)
    status, _, messages = run_command(*arguments, tmp_path / "run")
    assert status == 130 and "Repeat the command" in messages
    assert standing(tmp_path / "run")["step"] == 3
    assert run_command(*arguments, tmp_path / "run")[0] == 0
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken")


def test_two_processes_have_the_gradients_of_one_that_accumulates(rooms, tmp_path, run_command):
    overrides = [*QUICK, "epochs=1", "resources.device_batch=2", "model.selection.min_objectness=0"]
    train("votenet", rooms, tmp_path / "one", overrides=overrides, device="cpu")
    subprocess.run(
        command(
            "train", "votenet", rooms, "--out", tmp_path / "two", "--device", "cpu", *overrides, processes=2
        ),
        check=True,
    )
    # After one step, Adam's first moment is a tenth of the gradient.
    one, two = (load_file(tmp_path / name / "resume.safetensors") for name in ("one", "two"))
    moments = [key for key in one if key.endswith("/exp_avg")]
    assert len(moments) > 50
    for key in moments:
        torch.testing.assert_close(two[key], one[key], rtol=1e-4, atol=1e-7)
    alone = json.loads(
        run_command("evaluate", rooms, "--model", tmp_path / "two", "--device", "cpu", "--json")[1]
    )
    sharded = standing(tmp_path / "two")["best_summary"]
    assert sharded == {key: alone[key] for key in sharded}


def test_a_schedulers_signal_to_every_process_saves_the_run(rooms, tmp_path):
    run = tmp_path / "run"
    arguments = command("train", "votenet", rooms, "--out", run, *QUICK, "epochs=5000", "resources.workers=1")
    with subprocess.Popen([*arguments, "validations=1000"], start_new_session=True) as process:
        while process.poll() is None and not (run / "best.safetensors").exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(60) == 130
    assert standing(run)["step"] >= 5


def test_srun_inside_an_allocation_joins_its_tasks(tmp_path):
    code = "from rgbdet.cluster import DistributedContext; s = DistributedContext.join('cpu');"
    code += "assert s.gather([s.rank]) == [0, 1]"
    step = {"SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_NAME": "interactive", "SLURM_NODEID": 0}
    step |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 30000 + os.getpid() % 2000}
    ranks = [step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in range(2)]
    tasks = [
        subprocess.Popen([sys.executable, "-c", code], env=os.environ | {k: str(v) for k, v in rank.items()})
        for rank in ranks
    ]
    assert [task.wait(120) for task in tasks] == [0, 0]


def test_a_run_keeps_its_recipe_and_curves_and_is_never_overwritten(rooms, tmp_path):
    run, overrides = tmp_path / "run", [*QUICK, "epochs=2"]
    weights = train("votenet", rooms, run, overrides=overrides).weights.read_bytes()
    assert load_recipe(run / "recipe.yaml") == load_recipe("votenet", overrides)
    curves = EventAccumulator(str(run / "tensorboard")).Reload().Tags()["scalars"]
    assert {"loss/total", "learning_rate", "validation/mAP@0.25"} <= set(curves)

    with pytest.raises(InputError, match="differs in: seed"):
        train("votenet", rooms, run, overrides=[*overrides, "seed=1"])
    other = write_dataset(tmp_path / "other", [render_room(seed) for seed in range(5, 9)])
    with pytest.raises(InputError, match="differs in: training frames"):
        train("votenet", other, run, overrides=overrides)
    with pytest.raises(InputError, match="not a run"):
        train("votenet", rooms, other, overrides=overrides)
    with FileLock(run / ".lock"), pytest.raises(InputError, match="Another process"):
        train("votenet", rooms, run, overrides=overrides)
    assert train("votenet", rooms, run, overrides=overrides).weights.read_bytes() == weights


def test_a_loss_that_is_not_finite_names_its_frames(rooms, tmp_path, monkeypatch):
    from rgbdet.data.training_frames import TrainingFrames

    sample = TrainingFrames.sample

    def spoilt(self, position):
        made, drawn = sample(self, position)
        made.boxes[:, 3] *= 1e39 if drawn.frame == 2 else 1
        return made, drawn

    monkeypatch.setattr(TrainingFrames, "sample", spoilt)
    with (
        pytest.raises(InputError, match=r"not finite at step .* on the frames 002 of"),
        pytest.warns(RuntimeWarning),
    ):
        train("votenet", rooms, tmp_path, overrides=[*QUICK, "resources.device_batch=1"])
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "resume.safetensors").values())


def test_an_unreadable_frame_is_one_message_even_from_a_worker(tmp_path, monkeypatch, run_command):
    dataset = write_dataset(tmp_path / "rooms", 4)
    monkeypatch.setattr("rgbdet.workflows.train.check_labels", lambda *_, **__: None)
    (dataset / "depth/001.png").write_bytes(b"cut")
    status, _, messages = run_command(
        "train", "votenet", dataset, "--out", tmp_path / "run", *QUICK, "resources.workers=1"
    )
    assert status == 2 and "001.png" in messages and "Traceback" not in messages
