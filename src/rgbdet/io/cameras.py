"""Reads camera files of every known kind, and writes the project's own."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_rotation, parse_numbers
from rgbdet.geometry.calibration import as_camera
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import LEVEL_CAMERA
from rgbdet.io.atomic import write_bytes
from rgbdet.io.camera_fields import ARKIT_PHOTO_SIZE, camera_from_fields, numbers_in, with_size_if_centred
from rgbdet.io.reading import check_version, decoding, error_context, map_npy, read_bytes

FORMAT_VERSION = 1
NO_CAMERA = "A depth image needs its camera. Give --camera FILE or --camera fx,fy,cx,cy."
_MAX_BYTES = 32 * 2**20
"""Record3D's metadata, the largest camera file, has a pose for each frame and stays under this."""
_MAX_YAML_BYTES = 2**20
"""PyYAML takes seconds for a megabyte."""
_UNREAD_SUFFIXES = (".xml", ".npz", ".mat", ".pkl", ".bin")
_SECTION = re.compile(r"^[ \t]*\[([A-Za-z][\w. -]*)\][ \t]*$", re.MULTILINE)
_PLAIN_KEYS = ("width", "height", "fx", "fy", "cx", "cy")


def read_camera(source: str | Path) -> Camera:
    """Reads a camera.

    Args:
        source: a file of any kind that docs/own-data.md lists, or the text `fx,fy,cx,cy` in pixels.

    Returns:
        The camera. Its width and height are 0 if the source does not state them.
    """
    if isinstance(source, str) and len(typed := parse_numbers(source)) > 1:
        with error_context(f"--camera {source}"):
            return replace(as_camera(typed), source=f"--camera {source}")
    path = Path(source)
    with error_context(path):
        return replace(_parse(path), source=str(path))


def write_camera(path: str | Path, camera: Camera) -> None:
    """Writes the project's own camera file, atomically."""
    write_bytes(Path(path), encode_camera(camera))


def encode_camera(camera: Camera) -> bytes:
    """Returns the content of the project's own camera file, which is JSON."""
    record = {"version": FORMAT_VERSION, **_intrinsics(camera)}
    if camera.depth_units_per_metre is not None:
        record["depth_units_per_metre"] = float(camera.depth_units_per_metre)
    if camera.color_camera is not None:
        record["color_camera"] = _intrinsics(camera.color_camera)
    for key in ("upright_from_camera", "color_from_depth"):
        if getattr(camera, key) is not None:
            record[key] = np.asarray(getattr(camera, key)).tolist()
    return (json.dumps(record, indent=1) + "\n").encode()


def _intrinsics(camera: Camera) -> dict[str, Any]:
    record: dict[str, Any] = {key: np.asarray(getattr(camera, key)).item() for key in _PLAIN_KEYS}
    if camera.lens is not None:
        record |= {"distortion_model": camera.lens.model, "distortion": list(camera.lens.coefficients)}
    return record


def _parse(path: Path) -> Camera:
    if path.suffix.lower() == ".npy":
        return as_camera(map_npy(path))
    if path.suffix.lower() in _UNREAD_SUFFIXES and path.stat():
        raise InputError(
            f"Camera files of this kind ({path.suffix}) are not read. Give --camera fx,fy,cx,cy, or save the "
            "calibration as JSON or YAML."
        )
    with decoding("a camera file in UTF-8 text"):
        data = read_bytes(path, _MAX_BYTES)
        is_json = path.suffix.lower() == ".json"
        content = _parse_json(data) if is_json else _parse_text(data.decode("utf-8-sig"))
    if not isinstance(content, dict):
        return _from_numbers(numbers_in(content, "It"), path)
    if "fx" in content:
        check_version(content.get("version"), FORMAT_VERSION, path)
    return camera_from_fields(content)


def _parse_text(text: str) -> Any:
    """Parses bare numbers, a table of names and values, INI sections, JSON or YAML."""
    if text.lstrip().startswith("{"):
        return _parse_json(text)
    text = "\n".join(text.splitlines()) + "\n"
    lines = [line for raw in text.splitlines() if (line := raw.partition("#")[0].strip())]
    if numbers := parse_numbers(" ".join(lines)):
        return numbers
    before, *sections = _SECTION.split("\n".join(lines))
    if sections:
        named = zip(sections[::2], map(_parse_pairs, sections[1::2]), strict=True)
        return _keep_repeats([*_parse_pairs(before).items(), *named])
    if re.search(r"^[\w. -]+:\s", text, re.MULTILINE) and not re.search(
        r"^\W*Fx\W*[,;\t]", text, re.MULTILINE
    ):
        return _parse_yaml(text)
    cells = [re.split(r"\s*[,;\t]\s*| +", line.replace('"', "")) for line in lines]
    for index, names in enumerate(cells):
        if {"fx", "fy"} <= set(map(str.lower, names)):
            rows = [row for row in cells[index + 1 :] if any(map(parse_numbers, row))]
            if any(len(row) != len(names) or row != rows[0] for row in rows):
                raise InputError(
                    "Give one row of numbers under its header. Decimals take a point, not a comma."
                )
            return dict(zip(names, rows[0], strict=True)) if rows else {}
    return _parse_pairs("\n".join(lines))


def _parse_pairs(text: str) -> dict[str, Any]:
    """Parses lines such as `fx = 525`. The numbers may follow on lines of their own, as in ROS's ost.txt."""
    lines = re.sub(r"\n(?=[-\d])", " ", text.replace('"', "")).splitlines()
    pairs = (re.match(r"([^\W\d][\w. ]*?)(?:\s*[=:,;\t]\s*|\s+(?=[-\d]))(.+)", line) for line in lines)
    return _keep_repeats((pair[1], value) for pair in pairs if pair and (value := pair[2].strip(",; \t")))


def _keep_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Like `dict`, but numbers a repeated name, so that conflicting values are kept and then refused."""
    content: dict[str, Any] = {}
    for name, value in pairs:
        content[f"{len(content)}.{name}" if name in content else name] = value
    return content


def _parse_json(text: str | bytes) -> Any:
    return json.loads(text, object_pairs_hook=_keep_repeats)


def _parse_yaml(text: str) -> Any:
    import yaml

    if len(text) > _MAX_YAML_BYTES:
        raise InputError("It is over 1 MB of YAML. Keep only the first message.")

    # The base loader builds only strings, lists and maps, so it ignores OpenCV's tags.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return _keep_repeats(self.construct_pairs(node, deep))

    documents = yaml.load_all(re.sub(r"^%YAML.*", "", text.expandtabs(), flags=re.MULTILINE), Loader)
    return next((document for document in documents if isinstance(document, dict)), {})


def _from_numbers(numbers: np.ndarray, path: Path) -> Camera:
    if len(numbers) == 6 and path.suffix.lower() == ".pincam":  # ARKitScenes
        return Camera(int(numbers[0]), int(numbers[1]), *numbers[2:].tolist())
    if len(numbers) == 18 and not numbers[[10, 11, 14]].any():  # SUN RGB-D's calib/: Rtilt and K by columns
        return sunrgbd_camera(as_camera(numbers[9:]), numbers[:9].reshape(3, 3).T @ LEVEL_CAMERA)
    camera = as_camera(numbers)
    if path.name == "intrinsics.txt" and (tilts := sorted(path.parent.glob("extrinsics/[0-9]*.txt"))):
        tilt = np.array(parse_numbers(tilts[-1].read_text(encoding="utf-8-sig", errors="replace")))
        if len(tilt) == 12 and not tilt[3::4].any():  # A SUN RGB-D frame folder
            return sunrgbd_camera(camera, LEVEL_CAMERA @ tilt.reshape(3, 4)[:, :3])
    if path.name == "camera_matrix.csv":  # Stray Scanner
        return with_size_if_centred(camera, ARKIT_PHOTO_SIZE)
    return camera


def sunrgbd_camera(camera: Camera, tilt: np.ndarray) -> Camera:
    """Shifts SUN RGB-D's 1-based principal point, and adds the (3, 3) `upright_from_camera`."""
    return replace(
        camera, cx=camera.cx - 1, cy=camera.cy - 1, upright_from_camera=as_rotation(tilt, "The tilt")
    )
