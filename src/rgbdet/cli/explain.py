"""`rgbdet explain`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from rgbdet.cli import options
from rgbdet.errors import InputError

log = logging.getLogger(__name__)


def explain(
    path: options.InputArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Save the pictures here.")],
    color: options.ColorOption = None,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnitOption = None,
    up: options.UpOption = None,
    rotate: options.RotateOption = None,
    camera_height: options.CameraHeightOption = None,
    model: options.ModelOption = None,
    yaw: options.YawOption = None,
    min_score: options.MinScoreOption = None,
    device: options.DeviceOption = None,
    as_json: options.JsonOption = False,
    every: options.EveryOption = 1,
    depth_topic: options.DepthTopicOption = None,
    color_topic: options.ColorTopicOption = None,
    world_frame: options.WorldFrameOption = None,
) -> None:
    """Draw where a model reads the photo and where its votes fall."""
    from rgbdet.cli.terminal import printable
    from rgbdet.detector import Detector
    from rgbdet.workflows import explain as workflow
    from rgbdet.workflows.export import Exporter
    from rgbdet.workflows.recording import Recording

    options.check_min_score(min_score)
    topics = {"depth_topic": depth_topic, "color_topic": color_topic, "world_frame": world_frame}
    recording = Recording(
        path,
        color=color,
        camera=camera,
        depth_unit=depth_unit,
        up=up,
        rotate=rotate,
        camera_height=camera_height,
        every=every,
        **topics,
    )
    exporter = Exporter(out, ["png"])
    exporter.check(recording.inputs)
    assert exporter.folder is not None
    detector = Detector.load(model, device=device, yaw=options.parse_yaw(yaw), points_only_fallback=False)
    workflow.check_explainable(detector)
    failures = 0
    for frame in recording:
        try:
            explanation = workflow.explain(detector, frame, min_score=min_score)
            saved = [str(each) for each in workflow.save_pictures(explanation, exporter.folder)]
        except InputError as error:
            if len(recording) == 1:
                raise
            failures += 1
            log.warning("Skipped %s: %s", frame.name, error)
            continue
        record = exporter.record(frame, explanation.boxes) | {"pictures": saved}
        print(json.dumps(record) if as_json else "\n".join(map(printable, saved)), flush=True)
    if failures := failures + len(recording.skipped):
        raise InputError(f"{failures} of {len(recording)} frames were skipped, for the reasons above.")
    if recording.fault is not None:
        raise InputError(recording.fault)
