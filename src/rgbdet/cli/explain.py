"""`rgbdet explain`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rgbdet.cli import options
from rgbdet.cli.terminal import print_result, printable


def explain(
    context: typer.Context,
    path: options.InputArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Save the pictures here.")],
    color: options.ColorOption = None,
    no_photo: options.NoPhotoOption = False,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnitOption = None,
    up: options.UpOption = None,
    rotate: options.RotateOption = None,
    camera_height: options.CameraHeightOption = None,
    model: options.ModelOption = None,
    yaw: options.YawOption = None,
    classes: options.ClassesOption = None,
    min_score: options.MinScoreOption = None,
    device: options.DeviceOption = None,
    as_json: options.JsonOption = False,
    every: options.EveryOption = 1,
    depth_topic: options.DepthTopicOption = None,
    color_topic: options.ColorTopicOption = None,
    world_frame: options.WorldFrameOption = None,
) -> None:
    """Draw where a model reads the photo and where its votes fall."""
    from rgbdet.detector import Detector
    from rgbdet.workflows.explain import explain_recording
    from rgbdet.workflows.export import Exporter

    recording = options.open_recording(context)
    exporter = Exporter(out)
    exporter.check(recording)
    detector = Detector.load(model, device=device, yaw=yaw, points_only_fallback=False).with_classes(classes)
    for record in explain_recording(recording, detector, exporter, min_score=min_score):
        print_result(json.dumps(record) if as_json else "\n".join(map(printable, record["pictures"])))
