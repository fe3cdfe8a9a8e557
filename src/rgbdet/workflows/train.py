"""Training a recipe on a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rgbdet.cluster import DistributedContext, launch_fabric, out_of_memory_as
from rgbdet.data.datasets import Dataset, open_dataset, open_layout
from rgbdet.data.datasets.checks import check_labels, check_split
from rgbdet.errors import InputError
from rgbdet.geometry.boxes import Yaw
from rgbdet.models.system import System
from rgbdet.training.finetuning import complete_job, plan_job, save_taught
from rgbdet.training.loop import fit
from rgbdet.training.run_folder import RunFolder
from rgbdet.training.start import resolve

logger = logging.getLogger(__name__)

# Comparing boxes with points reads the frames, so a run checks only a sample before it starts.
_CHECKED_FRAMES = 50


class Trained(NamedTuple):
    """The result of `train`."""

    weights: Path
    """The run's `best.safetensors`."""
    scores: dict[str, Any]
    """Those weights' scores on the validation frames. Empty if clicks were taught with none set aside."""


def train(
    recipe: str | Path,
    dataset: str | Path,
    out: str | Path,
    *,
    start: str | Path | None = None,
    overrides: Sequence[str] = (),
    device: str | None = None,
    yaw: Yaw | None = None,
    dataset_yaw: Yaw | None = None,
    labels: str | None = None,
    system: type[System] | None = None,
) -> Trained:
    """Trains a run, or resumes it, and gives its best weights.

    Args:
        recipe: a recipe's name, or a YAML file.
        dataset: a folder in any known layout.
        out: the run's folder.
        start: the model to start from, as for `--from`.
        overrides: such as `epochs=50`.
        device: such as `cpu` or `cuda`; by default the GPU if there is one.
        yaw: the direction of the angles of a `.pth` starting model.
        dataset_yaw, labels: as `yaw` and `labels` of `open_dataset`.
        system: a class of your own, to be built from the recipe's `model` settings.
    """
    if system:
        overrides = [*overrides, f"model.system={system.__name__}"]
    run = RunFolder(Path(out), recipe, start, overrides)
    if run.is_resumed_by_command():
        resolved, source = run.stored_recipe(), None
    else:
        resolved, source = resolve(recipe, overrides, start, yaw)
    layout = open_layout(dataset, yaw=dataset_yaw, labels=labels)
    has_own_length = recipe != "finetune" or any(
        each.startswith(("epochs=", "min_steps=")) for each in overrides
    )
    job = plan_job(resolved.pin_backbone(), source, layout, has_own_length=has_own_length)
    if job.validation and not run.has_weights:
        check_split(job.training, job.validation)
    if resolved.mix.dataset:
        job = replace(job, mixed_in=_open_mix(resolved.mix.dataset, job.training))
    fabric = launch_fabric(device)
    context = DistributedContext.of(fabric)
    if not context.is_first:
        logging.getLogger("rgbdet").setLevel(logging.ERROR)
    has_clicks = any(map(layout.clicks, range(len(layout))))
    if context.is_first:
        for each in filter(None, (None if has_clicks else job.training, job.mixed_in)):
            check_labels(each, max_frames=_CHECKED_FRAMES)
    with out_of_memory_as(
        f"{fabric.device} ran out of memory in training. Close other programs, or pass fewer frames at once, "
        "as with resources.device_batch=2. The run resumes from its last save."
    ):
        if has_clicks or resolved.keep_classes:
            job = complete_job(job, layout, run, context, system)
        if job.has_steps and job.validation:
            state = fit(
                job.recipe, job.training, job.validation, job.source, run, fabric, system, job.mixed_in
            )
        else:
            state = save_taught(job, run, context)
    use = f"rgbdet detect INPUT --model {out}"
    if system is not None:
        use = f"Detector.load({str(out)!r}, system={system.__name__})"
    logger.info("The best weights are in %s. Use them with: %s", run.best, use)
    return Trained(run.best, state.best_summary or {})


def _open_mix(folder: str, training: Dataset) -> Dataset:
    mixed_in = open_dataset(folder, "train")
    if mixed_in.classes and not set(mixed_in.classes) & set(training.classes):
        raise InputError(
            f"mix.dataset {folder} has none of the classes of {training.root}, so its objects would all be "
            f"learnt as background. Name them alike: it has {', '.join(mixed_in.classes)}."
        )
    return mixed_in
