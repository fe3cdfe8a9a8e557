import os

import pytest
import torch

from rgbdet.cluster import Shard


@pytest.fixture
def srun(monkeypatch):
    """Makes this process the third of a step's three tasks, and gives what it would join them with."""
    step = {"SLURM_NTASKS": "3", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "2", "SLURM_LOCALID": "1"}
    step |= {"SLURM_JOB_ID": "77", "SLURM_NODELIST": "node[01-04]", "SLURM_STEP_NODELIST": "node[03-04]"}

    def join(device="cpu", **more):
        monkeypatch.setattr(os, "environ", step | more)
        return Shard.join(device), os.environ

    for name in ("distributed.init_process_group", "distributed.destroy_process_group", "cuda.set_device"):
        monkeypatch.setattr(f"torch.{name}", lambda *_, **__: None)
    return join


def test_steps_of_one_job_meet_apart_and_on_a_machine_of_their_own(srun):
    (shard, first), (_, second) = srun(SLURM_STEP_ID="0"), srun(SLURM_STEP_ID="1")
    assert (shard.rank, shard.count, first["MASTER_ADDR"]) == (2, 3, "node03")
    assert first["MASTER_PORT"] != second["MASTER_PORT"]


@pytest.mark.parametrize(("visible", "device"), [(1, "cuda:0"), (4, "cuda:1")])
def test_tasks_may_each_see_one_gpu_or_all(srun, monkeypatch, visible, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert srun("cuda")[0].device == torch.device(device)


@pytest.mark.parametrize(("is_typed", "count"), [(True, 1), (False, 3)])
def test_an_interactive_shell_has_no_peers_but_an_srun_from_it_has(srun, monkeypatch, is_typed, count):
    monkeypatch.setattr(os, "isatty", lambda _: is_typed)
    assert srun(SLURM_PTY_PORT="40405")[0].count == count
