"""`rgbdet detect`."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rgbdet.cli.box_tables import frame_table, room_table
from rgbdet.cli.options import (
    CameraHeightOption,
    CameraOption,
    ColorOption,
    ColorTopicOption,
    DepthTopicOption,
    DepthUnitOption,
    DeviceOption,
    EveryOption,
    InputArgument,
    JsonOption,
    MinScoreOption,
    ModelOption,
    RotateOption,
    UpOption,
    WorldFrameOption,
    YawOption,
    check_min_score,
    parse_yaw,
)
from rgbdet.errors import InputError

if TYPE_CHECKING:
    from rgbdet.detector import Detector
    from rgbdet.workflows.detect import Outcome

log = logging.getLogger(__name__)


def detect(
    path: InputArgument,
    color: ColorOption = None,
    camera: CameraOption = None,
    depth_unit: DepthUnitOption = None,
    up: UpOption = None,
    rotate: RotateOption = None,
    camera_height: CameraHeightOption = None,
    model: ModelOption = None,
    yaw: YawOption = None,
    min_score: MinScoreOption = None,
    device: DeviceOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each frame's files here.")] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="LIST",
            help="What --out saves: json, png, csv, ply, html, labelcloud or all. Default: json,png.",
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
    as_json: JsonOption = False,
    every: EveryOption = 1,
    depth_topic: DepthTopicOption = None,
    color_topic: ColorTopicOption = None,
    world_frame: WorldFrameOption = None,
    only_room: Annotated[
        bool, typer.Option("--room", help="Print only the room's objects, merged from frames with poses.")
    ] = False,
    rerun: Annotated[
        str | None,
        typer.Option(metavar="view|FILE.rrd", help="Watch in Rerun's viewer, or save a file for it."),
    ] = None,
) -> None:
    """Find the objects in a frame, a folder of frames or a recording."""
    from rgbdet.io.transforms import read_transform
    from rgbdet.progress import track
    from rgbdet.workflows.detect import detect_sources, gather_outcomes
    from rgbdet.workflows.export import DEFAULT_FORMATS, FORMATS, Exporter
    from rgbdet.workflows.mapping import check_viewer, follow, open_viewer
    from rgbdet.workflows.recording import Recording
    from rgbdet.workflows.room import Glimpse, Room

    check_min_score(min_score)
    if formats and out is None:
        raise InputError("--format chooses the files that --out saves. Add --out DIR.")
    named = " ".join(formats or DEFAULT_FORMATS).lower().replace(",", " ").split()
    chosen = [each for name in named for each in (FORMATS if name == "all" else [name])]
    target = None if target_from_camera is None else read_transform(target_from_camera)
    exporter = Exporter(out, chosen, poses=poses, target_from_camera=target)
    check_viewer(rerun)
    recording = Recording(
        path,
        every=every,
        color=color,
        camera=camera,
        depth_topic=depth_topic,
        color_topic=color_topic,
        world_frame=world_frame,
        depth_unit=depth_unit,
        up=up,
        camera_height=camera_height,
        rotate=rotate,
    )
    total, room = len(recording), None if recording.world is None else Room(recording.world)
    if only_room and room is None:
        raise InputError(f"--room needs the poses of a recording, and {path} has none that can be used.")
    exporter.check(recording.inputs, room_of=None if room is None else path)

    from rgbdet.cluster import Shard

    shard = Shard.join(device)

    def load_detector() -> "Detector":
        from rgbdet.detector import Detector

        return Detector.load(model, device=shard.device, yaw=parse_yaw(yaw))

    # A GPU needs more readers and writers to keep it busy.
    threads = 1 if shard.device.type == "cpu" else min(8, os.cpu_count() or 1)
    glimpse = partial(Glimpse.of, with_photo=bool(rerun)) if room or rerun else None
    sources = recording.sources(shard.share(range(total)))
    own = detect_sources(
        sources, load_detector, exporter, min_score=min_score, threads=threads, glimpse=glimpse
    )
    outcomes = gather_outcomes(shard, own, total)
    if not shard.is_first:
        for _ in outcomes:
            pass
        return
    with open_viewer(rerun, recording) if rerun else nullcontext() as viewer:
        outcomes = track(follow(outcomes, room, viewer), "Detecting", total, show=total > 1)
        failures = _print_outcomes(
            outcomes, total, None if only_room else json.dumps if as_json else frame_table
        )
    if room is not None and room.frames:
        record = room.record(recording.name, poses=poses)
        # Standard output keeps to one line of JSON a frame, which other programs read.
        if only_room or not as_json:
            print(json.dumps(record) if as_json else room_table(record), flush=True)
        elif out is None:
            log.info(
                "The frames merge into %d objects. Add --room or --out DIR for them.", len(record["boxes"])
            )
        exporter.save_room(room, recording.name, path)
    if recording.fault is not None:
        raise InputError(recording.fault)
    if failures:
        raise InputError(f"{failures} of {total} frames were skipped, for the reasons above.")
    if out is not None:
        log.info("Saved in %s", out)


def _print_outcomes(
    outcomes: Iterable["Outcome"], total: int, as_text: Callable[[dict[str, Any]], str] | None
) -> int:
    """Gives the number that failed."""
    from rgbdet.progress import console

    failures = 0
    for outcome in outcomes:
        if outcome.record is not None and as_text is not None:
            text = as_text(outcome.record)
            if console.is_terminal and sys.stdout.isatty():
                # The same screen, so go through the console that keeps the progress bar at the bottom.
                console.print(text)
            else:
                print(text, flush=True)
        if outcome.error is not None:
            if total == 1:
                raise InputError(outcome.error)
            failures += 1
            log.warning("Skipped %s: %s", outcome.name, outcome.error)
    return failures
