"""Which device to use, and this process's share of a job started by torchrun or SLURM."""

import atexit
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from rgbdet.errors import InputError

if TYPE_CHECKING:
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import ClusterEnvironment

logger = logging.getLogger(__name__)

Item = TypeVar("Item")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the GPU if there is one that this build of PyTorch can use."""
    if name is None or name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if reason := _why_unusable(torch.device("cuda")):
            logger.warning("Using the CPU. %s", reason)
        return torch.device("cpu" if reason else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"{name!r} is not a device. Use cpu, cuda, cuda:1 or mps.") from None
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    if (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"This machine has no device {name} that PyTorch can use. Pass --device cpu.")
    if device.type == "cuda" and (reason := _why_unusable(device)):
        raise InputError(f"{reason} Or pass --device cpu.")
    return device


def _why_unusable(device: torch.device) -> str | None:
    """A message if PyTorch has no code for this NVIDIA card. Asking takes none of the card's memory."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch would say the same in twenty lines, and go on.
        card = torch.cuda.get_device_properties(device)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # A binary (sm) runs on later cards of its major version, and PTX (compute) on any later card.
    if not builds or any(
        (int(major), int(minor)) <= (card.major, card.minor)
        and (kind == "compute" or int(major) == card.major)
        for kind, major, minor in builds
    ):
        return None
    return (
        f"PyTorch {torch.__version__} was not built for the {card.name} (compute capability "
        f"{card.major}.{card.minor}). To use that card, install a build for it from pytorch.org."
    )


def is_out_of_memory(error: Exception) -> bool:
    """Whether an allocation failed. Only some of PyTorch's allocators raise `torch.OutOfMemoryError`."""
    is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named or bool(
        re.search("out of memory|not enough memory|allocate memory|ALLOC.*_FAILED", str(error))
    )


@contextmanager
def out_of_memory_as(message: str) -> Iterator[None]:
    """Turns a failed allocation into an `InputError` with this message."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise InputError(message) from None
        raise


def read_later(tensor: Tensor) -> Callable[[], Any]:
    """A function that gives `tensor.tolist()`, and waits only for the GPU's work before this call."""
    if not tensor.is_cuda:
        return tensor.tolist
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def read() -> Any:
        copied.synchronize()
        return copy.tolist()

    return read


def _launched_processes() -> int:
    """How many processes torchrun or srun started on this command."""
    if "LOCAL_WORLD_SIZE" in os.environ:
        return int(os.environ["WORLD_SIZE"])
    # A command typed into the shell of `srun --pty` runs once, however many tasks were asked for.
    if "SLURM_PTY_PORT" in os.environ and os.isatty(0):
        return 1
    # The step's count is set by srun alone: a plain command inside an allocation has no peers.
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def _launcher() -> "ClusterEnvironment":
    """The source of this process's ranks. It also sets MASTER_ADDR and MASTER_PORT under srun."""
    from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    if "LOCAL_WORLD_SIZE" in os.environ:
        return TorchElasticEnvironment()

    class Srun(SLURMEnvironment):
        """Fabric's own refuses `srun -n`, and is not chosen inside `salloc`."""

        def __init__(self) -> None:
            pass

        def validate_settings(self, num_devices: int, num_nodes: int) -> None:
            pass

    # Fabric would go by the job, but a job's steps can run side by side, and on some of its machines.
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    os.environ.setdefault("MASTER_PORT", str(15_000 + (job * 101 + step) % 10_000))
    if nodes := os.environ.get("SLURM_STEP_NODELIST"):
        os.environ.setdefault("MASTER_ADDR", Srun.resolve_root_node_address(nodes))
    launcher = Srun()
    os.environ["MASTER_ADDR"] = launcher.main_address
    return launcher


def launch_fabric(device: str | None = None) -> "Fabric":
    """Fabric on the named device, joined to the job's other processes if there are any."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment

    chosen, total = choose_device(device), _launched_processes()
    # Fabric's own mixed precision would round coordinates; the models autocast their layers instead.
    make = partial(Fabric, accelerator=chosen.type, precision="32-true")
    if total == 1:
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen.index or 0)
        return make(
            devices=[chosen.index or 0] if chosen.type == "cuda" else 1, plugins=[LightningEnvironment()]
        )
    launcher = _launcher()
    # srun may put more tasks on one machine than on another, and Fabric needs a device for this one.
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    local = int(os.environ.get("LOCAL_WORLD_SIZE", max(total // nodes, launcher.local_rank() + 1)))
    if chosen.type == "cuda" and local > torch.cuda.device_count():
        raise InputError(
            f"{local} processes on this machine each see {torch.cuda.device_count()} GPUs. Train with one "
            "process a GPU, and let each see them all: with SLURM, use --gres gpu:N and not --gpus-per-task."
        )
    fabric = make(strategy="ddp", devices=local, num_nodes=total // local, plugins=[launcher])
    fabric.launch()
    atexit.register(_destroy_process_group)
    return fabric


def _destroy_process_group() -> None:
    """A group's threads abort the process if they are still at work when Python shuts down."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _talking_to_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"Another process of this job has stopped: see its messages. ({error})"
        ) from None


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank among the `world_size` processes of a job."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join(cls, device: str | None = None) -> "DistributedContext":
        """Joins the job's processes for detection or evaluation.

        Only results pass between them, through gloo, so they may share a GPU or each see only their own.
        """
        chosen = choose_device(device)
        if (count := _launched_processes()) == 1:
            return cls(chosen)
        launcher = _launcher()
        if chosen.type == "cuda":
            if chosen.index is None:
                chosen = torch.device("cuda", launcher.local_rank() % torch.cuda.device_count())
            torch.cuda.set_device(chosen)
        torch.distributed.init_process_group("gloo", rank=launcher.global_rank(), world_size=count)
        atexit.register(_destroy_process_group)
        return cls(chosen, launcher.global_rank(), count)

    @classmethod
    def of(cls, fabric: "Fabric") -> "DistributedContext":
        """The context of a Fabric that `launch_fabric` gave."""
        return cls(fabric.device, fabric.global_rank, fabric.world_size)

    @property
    def is_first(self) -> bool:
        """Whether this is rank 0, which writes the files and shows progress."""
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's shard of a list: every `world_size`-th item, starting at its rank."""
        return items[self.rank :: self.world_size]

    def gather(self, results: list[Item]) -> list[Item]:
        """Every process's results for its `share`, on every process, in the order of the whole list."""
        if self.world_size == 1:
            return results
        shares: list[Any] = [None] * self.world_size
        with _talking_to_peers():
            torch.distributed.all_gather_object(shares, results)
        return [shares[i % self.world_size][i // self.world_size] for i in range(sum(map(len, shares)))]

    def all_reduce(self, tensor: Tensor) -> None:
        """Sums a tensor on `device` over the processes, in place. With GPUs, the host does not wait."""
        if self.world_size > 1:
            with _talking_to_peers():
                torch.distributed.all_reduce(tensor)


class Poll:
    """Tells all processes, at the same call, whether any of them has set each of some flags.

    Several processes get the answer one call late, so that no host waits for its GPU's current step.
    """

    def __init__(self, context: DistributedContext) -> None:
        self._context = context
        self._read: Callable[[], list[int]] | None = None

    def __call__(self, *flags: bool) -> list[bool]:
        """Takes this process's flags, and gives for each whether any process set it."""
        if self._context.world_size == 1:
            return list(flags)
        device = self._context.device
        counts = torch.tensor(flags, dtype=torch.int32).to(device, non_blocking=device.type == "cuda")
        self._context.all_reduce(counts)
        read, self._read = self._read, read_later(counts)
        return [count > 0 for count in read()] if read else [False] * len(flags)
