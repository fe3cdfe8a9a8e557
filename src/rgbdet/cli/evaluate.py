"""`rgbdet evaluate`."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rgbdet.cli.options import (
    DatasetYawOption,
    DeviceOption,
    JsonOption,
    LabelsOption,
    ModelsOption,
    UpOption,
    YawOption,
    parse_up,
    parse_yaw,
)
from rgbdet.cli.terminal import printable, table
from rgbdet.errors import InputError

log = logging.getLogger(__name__)


def evaluate(
    paths: Annotated[
        list[str], typer.Argument(metavar="DATASET", help="A folder of labelled frames, in any known layout.")
    ],
    split: Annotated[str, typer.Option(metavar="val|train|all", help="Which frames to score.")] = "val",
    models: ModelsOption = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Score the lines of `detect --json --min-score 0` instead of a model."
        ),
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Score each model on this many draws of points.")
    ] = 1,
    up: UpOption = None,
    yaw: YawOption = None,
    dataset_yaw: DatasetYawOption = None,
    labels: LabelsOption = None,
    device: DeviceOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the scores, plots and pictures here.")
    ] = None,
    pictures: Annotated[int, typer.Option(metavar="N", min=0, help="How many frames --out draws.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Score models, or saved predictions, on labelled frames.

    Several models may follow one --model, such as: --model runs/*
    """
    root, models = _dataset_and_models(paths, models or [])
    if predictions is not None and models:
        raise InputError("--predictions is scored instead of a model. Give either it or --model.")
    if predictions is not None and (seeds > 1 or up):
        log.warning("--seeds and --up change how a model runs, so they have no effect on --predictions.")
    direction = parse_up(up)

    from rgbdet.cluster import Shard
    from rgbdet.data.datasets import open_dataset
    from rgbdet.detector import Detector
    from rgbdet.io.output_folder import OutputFolder
    from rgbdet.workflows.evaluate import evaluate_models, evaluate_predictions, write_report

    dataset = open_dataset(root, split, yaw=parse_yaw(dataset_yaw), labels=labels.value if labels else None)
    shard = Shard.join(device)
    folder = OutputFolder(out) if out and shard.is_first else None
    if folder:
        folder.create()
    if predictions is None:
        load = partial(Detector.load, device=shard.device, yaw=parse_yaw(yaw), points_only_fallback=False)
        detectors = [load(model) for model in models] or [load()]
        evaluation = evaluate_models(dataset, detectors, seeds=seeds, up=direction, shard=shard)
    else:
        evaluation = evaluate_predictions(dataset, predictions)
    if not shard.is_first:
        return

    summary = evaluation.summary()
    if split != "all" and not dataset.split_is_stated:
        log.warning(
            "%s states no split, so these are a share of its frames. --split all scores them all.", root
        )
    for note in summary["notes"]:
        log.warning("%s", note)
    try:
        print(json.dumps(summary) if as_json else "\n".join(map(printable, _report(summary))), flush=True)
    finally:
        # A pipe that was closed meanwhile must not cost the whole evaluation.
        if folder:
            write_report(evaluation, folder, pictures)
            log.info("Saved in %s", out)


def _dataset_and_models(paths: list[str], models: list[str]) -> tuple[str, list[str]]:
    """A shell turns `--model runs/*` into one option and plain arguments, before or after the dataset."""
    if len(paths) > 1 and not models:
        raise InputError(
            f"{paths[1]} follows the dataset {paths[0]}. Give one dataset, and --model before models."
        )
    first, last = (
        Path(path).is_dir() and not any(Path(path).glob("*.safetensors")) for path in (paths[0], paths[-1])
    )
    root, *others = [paths[-1], *paths[:-1]] if last and not first else paths
    return root, list(dict.fromkeys(models + others))


def _report(summary: dict[str, Any]) -> list[str]:
    trials, label_set = summary["trials"], summary["label_set"] or "the dataset's own"
    frames = f"{summary['frames']} frame{'' if summary['frames'] == 1 else 's'}"
    lines = [f"{summary['dataset']}: {frames}. Labels: {label_set}."]
    means = [key for key in summary["best"] if "mAP" in key]
    for model in summary["models"]:
        seeds = len(trials) // len(summary["models"])
        lines += ["", model["model"] + (f", mean of {seeds} seeds" if seeds > 1 else ""), *_by_class(model)]
    if unscored := [name for name, figures in summary["classes"].items() if not figures["true_boxes"]]:
        lines += ["", f"No true boxes to score against, so left out of the means: {', '.join(unscored)}."]
    if len(trials) > 1:
        rows = [[trial["model"], trial["seed"], *(trial[key] for key in means)] for trial in trials]
        rows += [[way, "", *(summary[way][key] for key in means)] for way in ("best", "mean")]
        lines += ["", *table([["model", "seed", *means], *rows])]
    return lines


def _by_class(model: dict[str, Any]) -> list[str]:
    scored = {name: figures for name, figures in model["classes"].items() if figures["true_boxes"]}
    header = ["class", "true boxes", *list(next(iter(scored.values())))[1:]]
    rows = [[name, *figures.values()] for name, figures in scored.items()]
    return table([header, *rows, ["mean", "", *model["mean"].values()]])
