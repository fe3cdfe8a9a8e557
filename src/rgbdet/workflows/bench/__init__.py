"""Timing the systems on this machine, with random weights and a made-up room."""

import platform
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing import get_context

import torch

from rgbdet.cluster import choose_device
from rgbdet.errors import InputError
from rgbdet.fast.inference import Precision
from rgbdet.progress import track
from rgbdet.training.recipe import RECIPES
from rgbdet.workflows.bench.system import BATCH, SMALL_BATCH, SystemBench, Timing

SYSTEMS = ("bundled", "votenet", "demf-votenet", "imvotenet", "tsff", "fcaf3d", "demf-fcaf3d")


@dataclass(frozen=True)
class Report:
    """What `rgbdet bench` measured, and on which hardware."""

    device: str
    hardware: str
    torch: str
    notes: list[str]
    timings: list[Timing]


def bench(
    systems: Sequence[str] = SYSTEMS,
    *,
    device: str | None = None,
    precision: Precision = "auto",
    full: bool = False,
    overrides: Sequence[str] = (),
) -> Report:
    """Times inference and training, with a new process for each system's first call and peak memory.

    Args:
        systems: recipes' names, or `bundled-fast`.
        device: by default the GPU, if there is one.
        precision: of inference.
        full: also run the batches that are slow without a GPU, and time for longer.
        overrides: `key=value` changes to each recipe.
    """
    chosen, known = choose_device(device), sorted({*RECIPES, "bundled-fast"} - {"finetune"})
    if unknown := [name for name in systems if name not in known]:
        raise InputError(f"There is no system {unknown[0]!r}. Choose from: {', '.join(known)}.")
    timings = []
    for name in track(systems, "Timing", len(systems)):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                timings += process.submit(_time, name, chosen, precision, full, overrides).result()
            except BrokenProcessPool:
                timings.append(Timing(name, "all", 0, skipped="its process ended, perhaps out of memory"))
    notes = ["Weights are random, and the frame is a made-up room of 730 x 530 pixels."]
    if chosen.type == "cuda":
        hardware = torch.cuda.get_device_name(chosen)
    else:
        hardware = f"{platform.machine()}, {torch.get_num_threads()} threads"
        notes.append("Frames are detected one at a time, and memory is the whole process's peak so far.")
        notes += [] if full else [f"Training steps take {SMALL_BATCH} frames; with --full, {BATCH}."]
    return Report(str(chosen), hardware, str(torch.__version__), notes, timings)


def _time(
    name: str, device: torch.device, precision: Precision, is_full: bool, overrides: Sequence[str]
) -> list[Timing]:
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return SystemBench(name, device, precision, is_full, overrides).timings()
