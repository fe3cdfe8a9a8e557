"""`rgbdet detect`."""

import json
import logging
import os
import sys
from collections.abc import Iterable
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
        Path, typer.Argument(metavar="INPUT", help="A depth image, a point cloud, or a folder of frames.")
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
) -> None:
    """Find the objects in a frame or a folder of frames."""
    from rgbdet.io.transforms import read_transform
    from rgbdet.progress import track
    from rgbdet.workflows.detect import detect_sources, find_sources, gather_outcomes
    from rgbdet.workflows.export import DEFAULT_FORMATS, FORMATS, Exporter

    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score {min_score:g} is not a score. Give a number from 0 to 1, such as 0.5.")
    if formats and out is None:
        raise InputError("--format chooses the files that --out saves. Add --out DIR.")
    chosen = ",".join(formats or DEFAULT_FORMATS).lower().replace("all", ",".join(FORMATS))
    target = None if target_from_camera is None else read_transform(target_from_camera)
    exporter = Exporter(out, chosen.replace(",", " ").split(), poses=poses, target_from_camera=target)
    sources = find_sources(
        path,
        color,
        camera,
        depth_unit=depth_unit,
        up=parse_up(up),
        camera_height=camera_height,
        rotate=rotate,
    )
    exporter.check([path, *(file for source in sources for file in source.images)])

    from rgbdet.cluster import Shard

    shard = Shard.join(device)

    def load_detector() -> "Detector":
        from rgbdet.detector import Detector

        return Detector.load(model, device=shard.device, yaw=parse_yaw(yaw))

    # A GPU needs more readers and writers to keep it busy.
    threads = 1 if shard.device.type == "cpu" else min(8, os.cpu_count() or 1)
    own = detect_sources(shard.share(sources), load_detector, exporter, min_score=min_score, threads=threads)
    outcomes = gather_outcomes(shard, own, len(sources))
    if not shard.is_first:
        for _ in outcomes:
            pass
        return
    _print_outcomes(track(outcomes, "Detecting", len(sources), show=len(sources) > 1), len(sources), as_json)
    if out is not None:
        log.info("Saved in %s", out)


def _print_outcomes(outcomes: Iterable["Outcome"], total: int, as_json: bool) -> None:
    from rgbdet.progress import console

    failures = 0
    for outcome in outcomes:
        if outcome.record is not None:
            text = json.dumps(outcome.record) if as_json else _table(outcome.record)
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
    if failures:
        raise InputError(f"{failures} of {total} frames were skipped, for the reasons above.")


def _table(record: dict[str, Any]) -> str:
    from rich.cells import cell_len, set_cell_size

    boxes = record["boxes"]
    lines = [f"{printable(record['frame'])}: {len(boxes) or 'no'} box{'' if len(boxes) == 1 else 'es'}"]
    if record["points"]:
        unit, up = record["depth_unit"], record["up"]["source"]
        lines[0] += (
            f" (depth unit {unit['metres'] * 1000:g} mm, median distance {unit['median_distance']:.1f} m, "
            f"up {up if up == 'estimated' else 'given'}, floor at z = {record['floor']['z']:.2f} m)"
        )
    names = ["class", *(printable(box["label"]) for box in boxes)]
    rows = [f"score  {'centre x, y, z (m)':>20}  {'size (m)':>17}  yaw (rad)"]
    for box in boxes:
        center = " ".join(f"{value:6.2f}" for value in box["center"])
        size = " ".join(f"{value:5.2f}" for value in box["size"])
        rows.append(f"{box['score']:5.2f}  {center}  {size}  {box['yaw']:9.2f}")
    if boxes:
        width = max(map(cell_len, names))
        lines += [f"  {set_cell_size(name, width)}  {row}" for name, row in zip(names, rows, strict=True)]
    return "\n".join(lines + [f"  Note: {printable(note)}" for note in record["notes"]])
