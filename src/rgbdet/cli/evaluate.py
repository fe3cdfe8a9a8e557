"""`rgbdet evaluate`."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rgbdet.cli.options import (
    ClassesOption,
    DatasetYawOption,
    DeviceOption,
    EveryOption,
    JsonOption,
    LabelsOption,
    MinScoreOption,
    ModelsOption,
    NoPhotoOption,
    UpOption,
    YawOption,
)
from rgbdet.cli.tables import room_score_table, score_tables
from rgbdet.cli.terminal import print_result, printable
from rgbdet.errors import InputError

log = logging.getLogger(__name__)


def evaluate(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="DATASET", help="A folder of labelled frames, or with --room a recording."),
    ],
    split: Annotated[str, typer.Option(metavar="val|train|all", help="Which frames to score.")] = "val",
    models: ModelsOption = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Score the lines of `detect --json --min-score 0` instead of a model."
        ),
    ] = None,
    classes: ClassesOption = None,
    seeds: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=100, help="Score each model on this many point samples."),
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
    room: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Score a recording's merged room against the true objects in this file."
        ),
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS=NAME,NAME",
            help="With --room: other right names for a true class. May be repeated.",
        ),
    ] = None,
    every: EveryOption = 1,
    min_score: MinScoreOption = None,
    no_photo: NoPhotoOption = False,
) -> None:
    """Score models or saved predictions against true boxes.

    With --room, score a recording's merged room instead of its frames.

    Several models may follow one --model, such as: --model runs/*
    """
    root, models = _dataset_and_models(paths, models or [])
    if predictions is not None and models:
        raise InputError("--predictions is scored instead of a model. Give either it or --model.")
    if predictions is not None and (seeds > 1 or up):
        log.warning("--seeds and --up change how a model runs, so they have no effect on --predictions.")
    if room is None and (accept or every != 1 or min_score is not None or no_photo):
        raise InputError(
            "--accept, --every, --min-score and --no-photo are for a recording. Add --room FILE."
        )
    if room is not None and (len(models) > 1 or seeds > 1 or (predictions and classes)):
        raise InputError(
            "--room scores one run of one model, or a saved room as it is. Leave out --seeds, further "
            "models, and --classes with --predictions."
        )

    from rgbdet.cluster import DistributedContext
    from rgbdet.data.datasets import open_dataset
    from rgbdet.detector import Detector
    from rgbdet.io.output_folder import OutputFolder
    from rgbdet.workflows.evaluate import evaluate_models, evaluate_predictions

    if room is not None:
        from rgbdet.workflows.evaluate_room import evaluate_recording, evaluate_saved_room, parse_accepted
        from rgbdet.workflows.recording import Recording

        show, accepted = partial(_show_room, as_json=as_json), parse_accepted(accept or ())
        if predictions is not None:
            show(evaluate_saved_room(predictions, room, accept=accepted, out=out))
            return
        recording = Recording(root, every=every, up=up, no_photo=no_photo)
        distributed = DistributedContext.join(device)

        def load_detector() -> Detector:
            model = models[0] if models else None
            return Detector.load(
                model, device=distributed.device, yaw=yaw, points_only_fallback=False
            ).with_classes(classes)

        scoring: dict[str, Any] = {"accept": accepted, "min_score": min_score, "out": out}
        evaluate_recording(recording, room, load_detector, distributed, show=show, **scoring)
        return

    dataset = open_dataset(root, split, yaw=dataset_yaw, labels=labels)
    distributed = DistributedContext.join(device)
    folder = OutputFolder(out) if out and distributed.is_first else None
    if folder:
        folder.create()
    if predictions is None:
        load = partial(Detector.load, device=distributed.device, yaw=yaw, points_only_fallback=False)
        detectors = [load(model) for model in models] or [load()]
        evaluation = evaluate_models(
            dataset, detectors, classes=classes, seeds=seeds, up=up, distributed=distributed
        )
    else:
        evaluation = evaluate_predictions(dataset, predictions, classes)
    if not distributed.is_first:
        return

    summary = evaluation.summary()
    if split != "all" and not dataset.split_is_stated:
        log.warning(
            "%s states no split, so these are a share of its frames. --split all scores them all.", root
        )
    for note in summary["notes"]:
        log.warning("%s", note)
    try:
        print_result(json.dumps(summary) if as_json else "\n".join(map(printable, score_tables(summary))))
    finally:
        # A fault in printing must not cost the whole evaluation.
        if folder:
            from rgbdet.workflows.report import write_report

            write_report(evaluation, folder, pictures)
            log.info("Saved in %s", out)


def _show_room(summary: dict[str, Any], *, as_json: bool) -> None:
    for note in summary["notes"]:
        log.warning("%s", note)
    print_result(json.dumps(summary) if as_json else "\n".join(map(printable, room_score_table(summary))))


def _dataset_and_models(paths: list[str], models: list[str]) -> tuple[str, list[str]]:
    """Tells the dataset from the models, as a shell expands `--model runs/*` into plain arguments."""
    if len(paths) > 1 and not models:
        raise InputError(
            f"{paths[1]} follows the dataset {paths[0]}. Give one dataset, and --model before models."
        )
    first, last = (
        Path(path).is_dir() and not any(Path(path).glob("*.safetensors")) for path in (paths[0], paths[-1])
    )
    root, *others = [paths[-1], *paths[:-1]] if last and not first else paths
    return root, list(dict.fromkeys(models + others))
