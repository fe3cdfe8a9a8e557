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

from rgbdet.cli.options import DeviceOption, JsonOption, ModelOption, UpOption, YawOption, parse_up, parse_yaw
from rgbdet.cli.terminal import printable
from rgbdet.errors import InputError

if TYPE_CHECKING:
    from rgbdet.detector import Detector
    from rgbdet.workflows.detect import Outcome

log = logging.getLogger(__name__)


def detect(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A depth image, a point cloud, a folder of frames, or a recording."
        ),
    ],
    color: Annotated[Path | None, typer.Option(metavar="FILE", help="The frame's photo.")] = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="FILE|fx,fy,cx,cy", help="A camera file, or the depth image's intrinsics."),
    ] = None,
    depth_unit: Annotated[
        str | None,
        typer.Option(
            metavar="mm|m|METRES",
            help="What a value of 1 means. Default: what the files state, and otherwise millimetres for "
            "whole numbers and metres for floats.",
        ),
    ] = None,
    up: UpOption = None,
    rotate: Annotated[
        int | None,
        typer.Option(
            metavar="90|180|270", help="The clockwise turn, in degrees, that stands the image upright."
        ),
    ] = None,
    camera_height: Annotated[
        float | None, typer.Option(metavar="METRES", help="Above the floor. Default: find the floor.")
    ] = None,
    model: ModelOption = None,
    yaw: YawOption = None,
    min_score: Annotated[
        float | None,
        typer.Option(
            metavar="S", help="From 0 to 1; 0 gives every box that evaluate scores. Default: the model's."
        ),
    ] = None,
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
    every: Annotated[int, typer.Option(metavar="N", help="Take one frame in N.")] = 1,
    depth_topic: Annotated[str | None, typer.Option(metavar="TOPIC", help="A bag's depth images.")] = None,
    color_topic: Annotated[str | None, typer.Option(metavar="TOPIC|none", help="A bag's photos.")] = None,
    world_frame: Annotated[
        str | None,
        typer.Option(
            metavar="FRAME", help="The frame of /tf for poses. Default: map, world, odom or the root."
        ),
    ] = None,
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

    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score {min_score:g} is not a score. Give a number from 0 to 1, such as 0.5.")
    if formats and out is None:
        raise InputError("--format chooses the files that --out saves. Add --out DIR.")
    chosen = ",".join(formats or DEFAULT_FORMATS).lower().replace("all", ",".join(FORMATS))
    target = None if target_from_camera is None else read_transform(target_from_camera)
    exporter = Exporter(out, chosen.replace(",", " ").split(), poses=poses, target_from_camera=target)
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
        up=parse_up(up),
        camera_height=camera_height,
        rotate=rotate,
    )
    total, room = len(recording), None if recording.world is None else Room(recording.world)
    if only_room and room is None:
        raise InputError(f"--room needs the poses of a recording, and {path} has none that can be used.")
    exporter.check(recording.inputs, with_room=room is not None)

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
        failures = _print_outcomes(outcomes, total, None if only_room else json.dumps if as_json else _table)
    if room is not None and room.frames:
        record = room.record(recording.name, poses=poses)
        # Standard output keeps to one line of JSON a frame, which other programs read.
        if only_room or not as_json:
            print(json.dumps(record) if as_json else _room_table(record), flush=True)
        elif out is None:
            log.info(
                "The frames merge into %d objects. Add --room or --out DIR for them.", len(record["boxes"])
            )
        exporter.save_room(room, recording.name)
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


def _table(record: dict[str, Any]) -> str:
    boxes = record["boxes"]
    lines = [f"{printable(record['frame'])}: {len(boxes) or 'no'} box{'' if len(boxes) == 1 else 'es'}"]
    if record["points"]:
        unit, up = record["depth_unit"], record["up"]["source"]
        up = {"estimated": up, "recording": "from the poses"}.get(up, "given")
        lines[0] += (
            f" (depth unit {unit['metres'] * 1000:g} mm, median distance {unit['median_distance']:.1f} m, "
            f"up {up}, floor at z = {record['floor']['z']:.2f} m)"
        )
    return "\n".join(lines + _rows(record, "class", [printable(box["label"]) for box in boxes]))


def _room_table(record: dict[str, Any]) -> str:
    boxes, up = record["boxes"], ", ".join(f"{value:.3g}" for value in record["up"]["direction"])
    title = (
        f"The room: {len(boxes) or 'no'} object{'' if len(boxes) == 1 else 's'} from {record['frames']} "
        f"frames, in the world stood upright (its up is {up}, {record['up']['source']})"
    )
    names = [
        f"{box['id']:4}  {box['seen']:5}/{box['expected']:<5} {printable(box['label'])}" for box in boxes
    ]
    return "\n".join([title, *_rows(record, "  id   seen/of    class", names)])


def _rows(record: dict[str, Any], heading: str, names: list[str]) -> list[str]:
    from rich.cells import cell_len, set_cell_size

    boxes, names, lines = record["boxes"], [heading, *names], []
    rows = [f"score  {'centre x, y, z (m)':>20}  {'size (m)':>17}  yaw (rad)"]
    for box in boxes:
        center = " ".join(f"{value:6.2f}" for value in box["center"])
        size = " ".join(f"{value:5.2f}" for value in box["size"])
        rows.append(f"{box['score']:5.2f}  {center}  {size}  {box['yaw']:9.2f}")
    if boxes:
        width = max(map(cell_len, names))
        lines = [f"  {set_cell_size(name, width)}  {row}" for name, row in zip(names, rows, strict=True)]
    return lines + [f"  Note: {printable(note)}" for note in record["notes"]]
