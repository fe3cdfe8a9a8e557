"""`rgbdet detect`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rgbdet.cli import options
from rgbdet.cli.tables import frame_table, room_table
from rgbdet.cli.terminal import print_result
from rgbdet.errors import InputError

if TYPE_CHECKING:
    from rgbdet.detector import Detector

log = logging.getLogger(__name__)


def detect(
    context: typer.Context,
    path: options.InputArgument,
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
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each frame's files here.")] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="LIST",
            help="What --out saves: json, png, csv, ply, mask, points, html, labelcloud or all. "
            "Default: json,png.",
        ),
    ] = None,
    poses: Annotated[
        bool, typer.Option("--poses", help="Add each box's 4 x 4 pose in the camera's frame to the JSON.")
    ] = False,
    target_from_camera: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|x,y,z,qx,qy,qz,qw",
            help="The camera's pose in another frame, such as a robot's. Adds corners and poses there.",
        ),
    ] = None,
    as_json: options.JsonOption = False,
    every: options.EveryOption = 1,
    depth_topic: options.DepthTopicOption = None,
    color_topic: options.ColorTopicOption = None,
    world_frame: options.WorldFrameOption = None,
    only_room: Annotated[
        bool, typer.Option("--room", help="Print only the room's objects, merged from frames with poses.")
    ] = False,
    fixed_camera: Annotated[
        bool,
        typer.Option("--fixed-camera", help="The camera does not move: give ids and a room without poses."),
    ] = False,
    rerun: Annotated[
        str | None,
        typer.Option(metavar="view|FILE.rrd", help="Watch in Rerun's viewer, or save a file for it."),
    ] = None,
) -> None:
    """Find the objects in a frame, a folder of frames or a recording."""
    from rgbdet.io.transforms import read_transform
    from rgbdet.workflows.detect import detect_recording
    from rgbdet.workflows.export import DEFAULT_FORMATS, Exporter
    from rgbdet.workflows.mapping import check_viewer

    if formats and out is None:
        raise InputError("--format chooses the files that --out saves. Add --out DIR.")
    chosen = " ".join(formats or ()).lower().replace(",", " ").split() or DEFAULT_FORMATS
    target = None if target_from_camera is None else read_transform(target_from_camera)
    exporter = Exporter(out, chosen, poses=poses, target_from_camera=target)
    check_viewer(rerun)
    recording = options.open_recording(context)
    if only_room and recording.world is None and not fixed_camera:
        raise InputError(
            f"--room needs the poses of a recording, and {path} has none that can be used. "
            "If the camera does not move, add --fixed-camera."
        )

    # These import PyTorch, which a mistake above should not wait for.
    from rgbdet.cluster import DistributedContext

    distributed = DistributedContext.join(device)

    def load_detector() -> "Detector":
        from rgbdet.detector import Detector

        return Detector.load(model, device=distributed.device, yaw=yaw).with_classes(classes)

    def show_frame(record: dict[str, Any]) -> None:
        is_read = only_room or print_result(json.dumps(record) if as_json else frame_table(record))
        if not (is_read or out or rerun):
            raise typer.Exit(1)

    def show_room(record: dict[str, Any]) -> None:
        # Standard output keeps to one line of JSON a frame, which other programs read.
        if only_room or not as_json:
            print_result(json.dumps(record) if as_json else room_table(record))
        elif out is None:
            log.info(
                "The frames merge into %d objects. Add --room or --out DIR for them.", len(record["boxes"])
            )

    detect_recording(
        recording,
        load_detector,
        exporter,
        distributed,
        show_frame=show_frame,
        show_room=show_room,
        min_score=min_score,
        rerun=rerun,
        fixed_camera=fixed_camera,
    )
    if out is not None and distributed.is_first:
        log.info("Saved in %s", out)
