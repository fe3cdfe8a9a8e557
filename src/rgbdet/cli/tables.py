"""Formats the JSON records of frames, rooms and evaluations as text tables."""

from collections import Counter
from textwrap import wrap
from typing import Any

from rgbdet.cli.terminal import printable, table

_LONG = 15
"""A table with more rows than this ends with a count of each class."""


def frame_table(record: dict[str, Any]) -> str:
    """Formats a frame's line of `detect --json`: a title, a row for each box, and the notes."""
    boxes = record["boxes"]
    lines = [f"{printable(record['frame'])}: {len(boxes) or 'no'} box{'' if len(boxes) == 1 else 'es'}"]
    if record["points"]:
        unit, up = record["depth_unit"], record["up"]["source"]
        up = {"estimated": up, "recording": "from the poses"}.get(up, "given")
        lines[0] += (
            f" (depth unit {unit['metres'] * 1000:g} mm, median distance {unit['median_distance']:.1f} m, "
            f"up {up}, floor at z = {record['floor']['z']:.2f} m)"
        )
    heading, names = "class", [printable(box["label"]) for box in boxes]
    if any(box.get("id") for box in boxes):
        heading, names = (
            "  id  class",
            [f"{box['id']:4}  {name}" for box, name in zip(boxes, names, strict=True)],
        )
    return "\n".join(lines + _rows(record, heading, names))


def room_table(record: dict[str, Any]) -> str:
    """Formats `Room.record`: a title, a row for each object, and the notes."""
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
    if len(boxes) > _LONG:
        counts = Counter(printable(box["label"]) for box in boxes).most_common()
        # A no-break space keeps each count on the line of its name.
        text = ", ".join(f"{count}\xa0{name}" for name, count in counts)
        lines += [
            f"  {line}".replace("\xa0", " ") for line in wrap(f"In all: {text}", cell_len(lines[0]) - 2)
        ]
    return lines + [f"  Note: {printable(note)}" for note in record["notes"]]


def score_tables(summary: dict[str, Any]) -> list[str]:
    """Formats `Evaluation.summary` as lines: each model's scores by class, then every trial's means."""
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


def room_score_table(summary: dict[str, Any]) -> list[str]:
    """Formats the scores of a room as lines: the counts by class, and in all."""
    keys = ["true_boxes", "found", "named", "listed", "duplicates", "unmatched"]
    rows = [
        [name, *map(counts.get, keys)] for name, counts in [*summary["classes"].items(), ("all", summary)]
    ]
    title = (
        f"{summary['truth']}: {summary['found']} of {summary['true_boxes']} objects found, "
        f"{summary['named']} rightly named. "
        f"mAP@0.25 {summary['mAP@0.25']:.1f}, mAP@0.5 {summary['mAP@0.5']:.1f}."
    )
    return [title, *table([["class", "true", *keys[1:]], *rows])]


def _by_class(model: dict[str, Any]) -> list[str]:
    scored = {name: figures for name, figures in model["classes"].items() if figures["true_boxes"]}
    header = ["class", "true boxes", *list(next(iter(scored.values())))[1:]]
    rows = [[name, *figures.values()] for name, figures in scored.items()]
    return table([header, *rows, ["mean", "", *model["mean"].values()]])
