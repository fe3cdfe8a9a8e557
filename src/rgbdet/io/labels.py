"""The project's own JSON for one frame's boxes: a line of `detect --json`, and a label file."""

import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_rotation
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.atomic import write_text
from rgbdet.io.reading import check_version, error_context, read_json

VERSION = 1
UNITS = {"length": "metres", "angle": "radians"}
AXES = "center, size and yaw: the upright frame, with z up; corners: the input's own axes"
DECIMALS = 6  # micrometres and microradians

# In metres. A larger box was probably given in centimetres or millimetres.
_MAX_SIZE = 100.0
# Angles are not always wrapped, so a full turn beyond pi is allowed. A larger one is probably in degrees.
_MAX_YAW = 3 * np.pi + 0.01
_NO_BOX_2D = (np.nan,) * 4
_EXAMPLE = '{"label": "bed", "center": [0.1, 2.9, -0.7], "size": [2.1, 1.6, 0.9], "yaw": 1.2}'

_Triple = tuple[float, float, float]


class _Box(msgspec.Struct, gc=False):
    label: str
    center: _Triple
    size: _Triple
    yaw: float
    score: float | None = None
    box_2d: tuple[float, float, float, float] | None = None
    id: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None
    ignore: bool = False


class _Record(msgspec.Struct, gc=False):
    boxes: list[_Box]
    upright_from_camera: tuple[_Triple, _Triple, _Triple] | None = None
    frame: str | None = None
    version: int = 1
    units: dict[str, str] | None = None
    notes: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()


def boxes_to_json(
    boxes: Boxes,
    frame: str | None = None,
    *,
    details: Mapping[str, Any] | None = None,
    scores: bool = True,
    corners: bool = True,
    poses: bool = False,
    target_from_camera: ArrayLike | None = None,
    box_details: Mapping[str, list[Any]] | None = None,
) -> dict[str, Any]:
    """One frame's record, ready for `json.dumps`. Lengths are in metres and angles in radians.

    Args:
        boxes: its `ignored` regions are written too, marked `ignore`.
        frame: the frame's name.
        details: further keys, put before the boxes.
        scores, corners, poses: whether each box has these.
        target_from_camera: a (3, 3) or (4, 4) transform. Each box then has its corners and pose in that frame
            too.
        box_details: further keys of the boxes, each with a value for every box.
    """
    columns: dict[str, list[Any]] = {**(box_details or {}), "label": boxes.labels}
    if boxes.ids is not None:
        columns["id"] = boxes.ids.tolist()
    if scores:
        # Significant digits rather than decimals, so that the smallest scores keep their order.
        columns["score"] = [float(f"{score:.8g}") for score in boxes.scores.tolist()]
    arrays = {"center": boxes.centers, "size": boxes.sizes, "yaw": boxes.yaws}
    if corners:
        arrays["corners"] = boxes.corners()
    if poses:
        arrays["pose"] = boxes.poses()
    if target_from_camera is not None:
        arrays["target_corners"] = boxes.corners(target_from_camera)
        arrays["target_pose"] = boxes.poses(target_from_camera)
    columns |= {key: _rounded(array) for key, array in arrays.items()}
    entries = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if boxes.boxes_2d is not None:
        for index in np.flatnonzero(np.isfinite(boxes.boxes_2d).all(axis=1)):
            entries[index]["box_2d"] = _rounded(boxes.boxes_2d[index])
    if boxes.ignored:
        regions = boxes_to_json(boxes.ignored, scores=False, corners=False)["boxes"]
        entries += [region | {"ignore": True} for region in regions]

    record: dict[str, Any] = {} if frame is None else {"frame": frame}
    record |= {"version": VERSION, "units": dict(UNITS), "axes": AXES}
    record["upright_from_camera"] = _rounded(boxes.upright_from_camera, 12)  # It may rotate map coordinates.
    if target_from_camera is not None:
        record["target_from_camera"] = _rounded(target_from_camera, 9)
    if boxes.unlabelled:
        record["unlabelled"] = list(boxes.unlabelled)
    return {**(record | dict(details or {})), "notes": list(boxes.notes), "boxes": entries}


def format_labels(record: Mapping[str, Any]) -> str:
    """A record as a label file's text, with one line for each key and box so that it is easy to edit."""
    keys = "".join(f" {_dumps(key)}: {_dumps(value)},\n" for key, value in record.items() if key != "boxes")
    entries = ",".join(f"\n  {_dumps(box)}" for box in record["boxes"])
    return f'{{\n{keys} "boxes": [{entries}\n ]\n}}\n'


def write_labels(path: str | Path, boxes: Boxes, frame: str | None = None) -> None:
    """Writes a label file atomically, with no scores or corners. `frame` is the frame's name."""
    write_text(Path(path), format_labels(boxes_to_json(boxes, frame, scores=False, corners=False)))


def boxes_from_json(
    record: Any, source: str | Path, upright_from_camera: ArrayLike | None = None, *, numbered: bool = False
) -> Boxes:
    """The boxes of a parsed record. `source` names it in errors.

    A record that does not state its upright frame is taken to be in `upright_from_camera`, such as the tilt
    in the frame's camera file, and is refused if that is None too. With `numbered`, a box that has no id gets
    its place in the file, counted from 1.
    """
    try:
        parsed = msgspec.convert(record, _Record, strict=False)
    except msgspec.ValidationError as error:
        check_version(record.get("version") if isinstance(record, dict) else None, VERSION, source)
        raise InputError(
            f'{source}: {error}. Labels are an object with "upright_from_camera" (three rows of three '
            f'numbers) and a list "boxes" of entries like {_EXAMPLE}.'
        ) from None
    for place, box in enumerate(parsed.boxes if numbered else (), 1):
        box.id = place if box.id is None else box.id
    return _to_boxes(parsed, source, upright_from_camera)


def read_labels(path: str | Path, upright_from_camera: ArrayLike | None = None) -> Boxes:
    """The boxes of one label file. See `boxes_from_json` for a file that does not state its frame."""
    return boxes_from_json(read_json(path), path, upright_from_camera)


def read_predictions(path: str | Path) -> dict[str, Boxes]:
    """Each frame's boxes by its name, from the lines that `detect --json` prints."""
    with error_context(path), Path(path).open("rb") as file:
        # Windows PowerShell redirects output as UTF-16.
        encoding = json.detect_encoding(file.read(4))
    predictions: dict[str, Boxes] = {}
    try:
        with Path(path).open(encoding=encoding) as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    source = f"{path}, line {number}"
                    name, boxes = _read_line(line, source)
                    if predictions.setdefault(name, boxes) is not boxes:
                        raise InputError(f"{source}: frame {name!r} comes twice. Keep one line a frame.")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Give the output of `rgbdet detect --json`.") from None
    if not predictions:
        raise InputError(f"{path}: the file is empty. Give the output of `rgbdet detect --json`.")
    return predictions


def _read_line(line: str, source: str) -> tuple[str, Boxes]:
    try:
        # Decoding straight into the records skips the corners, which are most of the text.
        record = msgspec.json.decode(line, type=_Record, strict=False)
    except msgspec.DecodeError as error:
        # Python's own parser takes NaN, and so may get as far as naming the box at fault.
        with suppress(json.JSONDecodeError, RecursionError):
            boxes_from_json(json.loads(line), source)
        raise InputError(
            f"{source}: {error}. Predictions are one whole JSON object a line, as `rgbdet detect --json` "
            "prints them."
        ) from None
    if record.frame is None:
        raise InputError(
            f'{source}: no "frame". Add the name of the frame: its file\'s name, less the suffix.'
        )
    # A line with no boxes need not state its upright frame.
    return record.frame, _to_boxes(record, source, None if record.boxes else np.eye(3))


def _to_boxes(record: _Record, source: str | Path, upright_from_camera: ArrayLike | None) -> Boxes:
    check_version(record.version, VERSION, source)
    if record.units not in (None, UNITS):
        raise InputError(f'{source}: "units" is {record.units}. Convert the boxes to {UNITS}.')
    entries = record.boxes
    has_2d = any(box.box_2d is not None for box in entries)
    names = {label: class_name(label) for label in {box.label for box in entries}}
    boxes = Boxes.from_labels(
        [(*box.center, *box.size, box.yaw) for box in entries],
        [names[box.label] for box in entries],
        [1.0 if box.score is None else box.score for box in entries],
        upright_from_camera=_rotation(record.upright_from_camera or upright_from_camera, source),
        boxes_2d=[box.box_2d or _NO_BOX_2D for box in entries] if has_2d else None,
    )
    check_boxes(boxes, source)
    ids = [box.id for box in entries]
    boxes = replace(boxes, ids=np.array(ids) if ids and None not in ids else None)
    if any(is_ignored := [box.ignore for box in entries]):
        boxes = boxes.ignoring(np.array(is_ignored))
    return replace(boxes, notes=record.notes, unlabelled=tuple(map(class_name, record.unlabelled)))


def class_name(text: str) -> str:
    """A typed class name without surrounding spaces, and with its accents in Unicode's NFC form."""
    return unicodedata.normalize("NFC", text.strip())


def class_letters(name: str) -> str:
    """A name without case or separators, so that `Night stand` and `night_stand` compare equal."""
    return re.sub(r"[\s_-]", "", name.casefold())


def check_boxes(boxes: Boxes, source: str | Path) -> None:
    """Raises an `InputError` that names `source` and the first box with an impossible value."""
    faults = {
        "has no class name. Give it one": boxes.ids_in([""]) == 0,
        "has a value that is not a finite number. Correct or remove it": (
            ~np.isfinite(boxes.array).all(axis=1) | ~np.isfinite(boxes.scores)
        ),
        "has a size of zero or less. Give its full length, width and height": (boxes.sizes <= 0).any(axis=1),
        f"is over {_MAX_SIZE:g} m across. Give its centre and size in metres": (
            (boxes.sizes > _MAX_SIZE).any(axis=1)
        ),
        "has a yaw that looks like degrees. Give it in radians": np.abs(boxes.yaws) > _MAX_YAW,
    }
    if boxes.boxes_2d is not None:
        backwards = (boxes.boxes_2d[:, 2:] < boxes.boxes_2d[:, :2]).any(axis=1)
        faults["has a box_2d that ends before it starts. Give left, top, right, bottom"] = backwards
    for fault, found in faults.items():
        if found.any():
            index = int(found.argmax())
            raise InputError(f"{source}: box {index + 1} of {len(boxes)} ({boxes[index].label!r}) {fault}.")


def _rotation(stated: ArrayLike | None, source: str | Path) -> np.ndarray:
    if stated is None:
        raise InputError(
            f'{source}: no "upright_from_camera", so the frame of its boxes is unknown. Copy it from '
            "`rgbdet detect --json` on this frame. It is [[1, 0, 0], [0, 0, 1], [0, -1, 0]] for a level "
            "camera, and [[1, 0, 0], [0, 1, 0], [0, 0, 1]] for a cloud with z up."
        )
    return as_rotation(stated, f'{source}: "upright_from_camera"')


def _rounded(array: ArrayLike, decimals: int = DECIMALS) -> Any:
    # Adding zero turns -0.0 into 0.0.
    return (np.asarray(array, dtype=np.float64).round(decimals) + 0.0).tolist()


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
