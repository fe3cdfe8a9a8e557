import os
import warnings
from types import SimpleNamespace

import pytest
import torch

from rgbdet import InputError, cluster
from rgbdet.cluster import DistributedContext, Poll, choose_device
from rgbdet.geometry.batch import Batch


def install_cards(monkeypatch, capability, count=1, builds="sm_75 sm_80 sm_86 sm_90 sm_100 compute_100"):
    def properties(_):
        warnings.warn("PyTorch's own twenty lines", stacklevel=1)
        return SimpleNamespace(name="Card", major=capability[0], minor=capability[1])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)


@pytest.mark.parametrize("capability", [(6, 1), (7, 0)])
def test_a_card_that_torch_was_not_built_for_is_passed_over(capability, monkeypatch, caplog, recwarn):
    install_cards(monkeypatch, capability)
    assert choose_device() == torch.device("cpu")
    assert len(caplog.messages) == 1 and "not built for the Card" in caplog.text and not recwarn
    with pytest.raises(InputError, match=r"not built for the Card.*--device cpu"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("capability", "builds"),
    [((7, 5), "sm_75"), ((8, 9), "sm_80 sm_90a"), ((12, 1), "sm_90 compute_100"), ((9, 4), "gfx90a gfx942")],
)
def test_a_card_that_can_run_a_build_is_used(capability, builds, monkeypatch, caplog):
    install_cards(monkeypatch, capability, builds=builds)
    assert choose_device() == choose_device("cuda") == torch.device("cuda") and not caplog.text


@pytest.mark.parametrize(("device", "is_async"), [("mps", False), ("cpu", False), ("cuda", True)])
def test_only_copies_to_cuda_are_left_running(device, is_async, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.Tensor, "to", lambda self, _, non_blocking: asked.append(non_blocking) or self)
    Batch(*torch.zeros(4, 1)).to(torch.device(device))
    assert asked == [is_async] * 4


def test_a_poll_never_reads_the_current_steps_answer(monkeypatch):
    reads, peers = [], iter([[0, 0], [0, 1], [0, 0], [0, 0]])
    monkeypatch.setattr(
        torch.distributed, "all_reduce", lambda counts: counts.add_(torch.tensor(next(peers)))
    )
    monkeypatch.setattr(cluster, "read_later", lambda counts: lambda: reads.append(counts) or counts.tolist())
    poll = Poll(DistributedContext(torch.device("cpu"), 0, 2))
    assert poll(True, False) == [False, False] and not reads
    assert [poll(False, False) for _ in range(3)] == [[True, False], [False, True], [False, False]]


def test_a_peer_that_has_gone_is_one_message(monkeypatch):
    def fail(_):
        raise RuntimeError("Connection closed by peer")

    monkeypatch.setattr(torch.distributed, "all_reduce", fail)
    with pytest.raises(ConnectionError, match="Another process of this job has stopped"):
        DistributedContext(torch.device("cpu"), 0, 2).all_reduce(torch.zeros(1))


@pytest.fixture
def srun(monkeypatch):
    """Makes this process the third of a step's three tasks, and gives what it would join them with."""
    step = {"SLURM_NTASKS": "3", "SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "2", "SLURM_LOCALID": "1"}
    step |= {"SLURM_JOB_ID": "77", "SLURM_NODELIST": "node[01-04]", "SLURM_STEP_NODELIST": "node[03-04]"}

    def join(device="cpu", **more):
        monkeypatch.setattr(os, "environ", step | more)
        return DistributedContext.join(device), os.environ

    for name in ("distributed.init_process_group", "distributed.destroy_process_group", "cuda.set_device"):
        monkeypatch.setattr(f"torch.{name}", lambda *_, **__: None)
    return join


def test_steps_of_one_job_meet_apart_and_on_a_machine_of_their_own(srun):
    (shard, first), (_, second) = srun(SLURM_STEP_ID="0"), srun(SLURM_STEP_ID="1")
    assert (shard.rank, shard.world_size, first["MASTER_ADDR"]) == (2, 3, "node03")
    assert first["MASTER_PORT"] != second["MASTER_PORT"]


@pytest.mark.parametrize(("visible", "device"), [(1, "cuda:0"), (4, "cuda:1")])
def test_tasks_may_each_see_one_gpu_or_all(srun, monkeypatch, visible, device):
    install_cards(monkeypatch, (9, 0), visible)
    assert srun("cuda")[0].device == torch.device(device)


@pytest.mark.parametrize(("is_typed", "count"), [(True, 1), (False, 3)])
def test_an_interactive_shell_has_no_peers_but_an_srun_from_it_has(srun, monkeypatch, is_typed, count):
    monkeypatch.setattr(os, "isatty", lambda _: is_typed)
    assert srun(SLURM_PTY_PORT="40405")[0].world_size == count
