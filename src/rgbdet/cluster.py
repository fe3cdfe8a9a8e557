"""Which device to use, and this process's share of a job started by torchrun or SLURM."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from rgbdet.errors import InputError

if TYPE_CHECKING:
    from lightning_fabric import Fabric

Item = TypeVar("Item")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda, cuda:1 or mps.") from None
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"This machine has no device {name} that PyTorch can use. Pass --device cpu.")
    return device


def _launched_processes() -> tuple[int, int]:
    """How many processes the launcher started in all, and how many of them on this machine."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    # The step's counts are set by srun alone: a plain command inside an allocation has no peers.
    total = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return total, total // int(os.environ.get("SLURM_STEP_NUM_NODES", 1))


def launch_fabric(device: str | None = None) -> "Fabric":
    """Fabric for this process, joined to its peers if it has any."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import (
        LightningEnvironment,
        SLURMEnvironment,
        TorchElasticEnvironment,
    )

    chosen = choose_device(device)
    total, local = _launched_processes()
    # Fabric's own mixed precision would round coordinates; the models autocast their layers instead.
    if total == 1:
        devices: list[int] | int = 1
        if chosen.type == "cuda":
            devices = [chosen.index or 0]
            torch.cuda.set_device(devices[0])
        return Fabric(
            accelerator=chosen.type, devices=devices, precision="32-true", plugins=[LightningEnvironment()]
        )
    if chosen.type == "cuda" and local > torch.cuda.device_count():
        raise InputError(
            f"{local} processes on this machine each see {torch.cuda.device_count()} GPUs. Start one process "
            "a GPU, and let each see them all: with SLURM, use --gres gpu:N and not --gpus-per-task."
        )

    class Srun(SLURMEnvironment):
        """Fabric's own refuses `srun -n`, and is not chosen inside `salloc`."""

        @staticmethod
        def _validate_srun_variables() -> None:
            pass

        def validate_settings(self, num_devices: int, num_nodes: int) -> None:
            pass

    launcher = TorchElasticEnvironment() if "LOCAL_WORLD_SIZE" in os.environ else Srun(auto_requeue=False)
    fabric = Fabric(
        accelerator=chosen.type,
        strategy="ddp",
        devices=local,
        num_nodes=total // local,
        precision="32-true",
        plugins=[launcher],
    )
    fabric.launch()
    return fabric


@dataclass(frozen=True)
class Shard:
    """One of `count` processes that share a list of frames."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: str | None = None) -> "Shard":
        if _launched_processes()[0] == 1:
            return cls(choose_device(device))
        return cls.of(launch_fabric(device))

    @classmethod
    def of(cls, fabric: "Fabric") -> "Shard":
        return cls(fabric.device, fabric.global_rank, fabric.world_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.count]

    def gather(self, results: list[Item]) -> list[Item]:
        """Every process's results for its `share`, on every process, in the order of the whole list."""
        if self.count == 1:
            return results
        shares: list[Any] = [None] * self.count
        torch.distributed.all_gather_object(shares, results)
        return [shares[i % self.count][i // self.count] for i in range(sum(map(len, shares)))]
