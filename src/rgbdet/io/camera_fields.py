"""Builds a camera from named values, in the spellings that vendors, libraries and people use."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_pose, as_rotation, parse_numbers
from rgbdet.geometry.calibration import as_camera
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.lens import Lens, LensModel
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.geometry.units import stated_units
from rgbdet.io.azure_kinect import azure_kinect_camera
from rgbdet.io.zed import ZED_MODES, zed_camera

_SPELLINGS = {
    "width": "width w imagewidth resolutionx cols",
    "height": "height h imageheight resolutiony rows",
    "size": "resolution imagesize",
    "fx": "fx flx focalx focallengthx",
    "fy": "fy fly focaly focallengthy",
    "cx": "cx ppx mx principalpointx",
    "cy": "cy ppy my principalpointy",
    "matrix": "k matrix intrinsicmatrix intrinsicsmatrix intrinsics intrinsic m1 mtx camk",
    "distortion": "d d1 distortion distortioncoefficients distortioncoeffs distcoeffs dist coeffs",
    "lens": "distortionmodel distorsion distortiontype",
    "model": "model type",
    "scale": "scale unit units mapfactor shift factor",
    "rotation": "rotation r",
    "translation": "translation t",
    "transform": "transform extrinsic extrinsics",
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_ROLES = {"depth": "depth", "color": "color", "colour": "color", "rgb": "color"}
_FISHEYE = "fisheye|equidistant|kannala"
_LENSES: tuple[tuple[str, LensModel], ...] = (
    # Despite its name, RealSense's SDK runs the inverse model just as it runs the modified one.
    ("inverse|modified", "modified_brown_conrady"),
    (_FISHEYE, "fisheye"),
    ("brown|plumb|rational|radtan|opencv|pinhole|^$", "brown_conrady"),
)
_REALSENSE_LENS_NUMBERS = dict(
    zip("012345", ("none", "modified", "inverse", "ftheta", "brown", "kannala"), strict=True)
)
ARKIT_FROM_OPTICAL = np.diag([1.0, -1, -1, 1])
ARKIT_PHOTO_SIZE = (1920, 1440)
"""Two iPhone apps give the intrinsics of the photo without its size."""
_MAX_OFF_CENTRE = 0.05
"""The share of an image's width or height within which a principal point lies around its centre."""
_MAX_BASELINE = 1.0
"""Metres. No device has its two cameras farther apart, so a longer translation is in millimetres."""
_MAX_ITEMS, _MAX_NESTING = 100, 4
"""No camera has more values or levels. Larger parts of a file, such as lists of poses, are not searched."""
_COARSEST_DEPTH_UNIT = 0.01
"""Metres. No sensor counts in larger steps, so a `depth_scale` from here to 1 is BOP's, in millimetres."""

Fields = dict[str, list[Any]]
"""Every value found for each name."""


def camera_from_fields(content: Mapping[str, Any]) -> Camera:
    """Builds a camera from a parsed camera file.

    Args:
        content: names and values, nested or flat. Names with `depth` or `color` describe that camera.

    Returns:
        The depth camera in pixels, with any lens, colour camera, depth unit and tilt that are stated.
    """
    if "CalibrationInformation" in content:
        return azure_kinect_camera(content)
    if not ZED_MODES.keys().isdisjoint(content):
        return zed_camera(content)
    if table := _realsense_modes(content):
        return table
    groups: dict[str, Fields] = {"": {}, "depth": {}, "color": {}, "depth_to_color": {}, "color_to_depth": {}}
    for keys, value in _flatten(content, ()):
        group, name = _classify(keys)
        groups[group].setdefault(name, []).append(value)
    plain, depth, color = (_intrinsics(groups[role], groups[""]) for role in ("", "depth", "color"))
    if color and str(content.get("aligned")).lower() == "true":
        depth = plain = None
    camera = depth or plain or color
    if camera is None:
        raise InputError(
            "It has no intrinsics in a form that is read. Give fx, fy, cx and cy, or the 3 x 3 camera "
            "matrix, with the image's width and height."
        )
    forward = _transform(groups["depth_to_color"])
    backward = _transform(groups["color_to_depth"])
    if (depth or plain) and (second := color or (plain if depth else None)):
        transform = np.linalg.inv(backward) if backward is not None else forward
        transform = _transform(groups[""]) if transform is None else transform
        camera = replace(camera, color_camera=second, color_from_depth=transform)
    if "cameraPoseARFrame" in content:
        camera = with_size_if_centred(camera, ARKIT_PHOTO_SIZE)
    fields, units = groups[""] | groups["depth"], _depth_units(groups, is_bop="cam_K" in content)
    return replace(camera, depth_units_per_metre=units, upright_from_camera=_tilt(fields))


def transform_from_fields(content: Mapping[str, Any]) -> np.ndarray | None:
    """Returns the (4, 4) transform of a `rotation` by columns and a `translation`, or None without them."""
    return _transform({name: [value] for name, value in content.items()})


def with_size_if_centred(camera: Camera, size: tuple[int, int]) -> Camera:
    """Gives a camera without a size this (width, height), if its principal point is near the centre of it."""
    off_centre = np.abs(np.subtract((camera.cx, camera.cy), np.divide(size, 2)))
    fits = not camera.width and (off_centre < np.multiply(size, _MAX_OFF_CENTRE)).all()
    return replace(camera, width=size[0], height=size[1]) if fits else camera


def numbers_in(value: Any, name: str) -> np.ndarray:
    """Returns a number, list, list of rows or their text as a flat array. `name` is for the error message."""
    words = value
    if isinstance(value, str):
        words = parse_numbers(value) or ([value] if value.strip("[]() ") else [])
    rows = words if isinstance(words, list) and len(words) <= _MAX_ITEMS else [words]
    try:
        numbers = np.array(
            [float(each) for row in rows for each in (row if isinstance(row, list) else [row])]
        )
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        shown = f" is {value!r:.40} and" if isinstance(value, str) else ""
        raise InputError(f"{name}{shown} must hold only numbers. Correct it.")
    return numbers


def _flatten(content: Mapping[str, Any], keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in content.items():
        if not isinstance(value, Mapping):
            yield (*keys, *key.split(".")), value
        elif "data" in value:  # A matrix of OpenCV or ROS, which goes by rows.
            data = value["data"]
            is_square = isinstance(data, list) and len(data) == 9
            yield (*keys, key), [data[:3], data[3:6], data[6:]] if is_square else data
        elif len(keys) < _MAX_NESTING and len(value) < _MAX_ITEMS:
            yield from _flatten(value, (*keys, key))


@lru_cache(maxsize=1024)
def _classify(keys: tuple[str, ...]) -> tuple[str, str]:
    """Returns the camera or transform that a key belongs to, and the key's name in `_SPELLINGS`."""
    words = [
        [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", key)] for key in keys
    ]
    every = [word for key in words for word in key]
    roles = list(dict.fromkeys(_ROLES[word] for word in every if word in _ROLES))
    last = "".join(
        word for word in words[-1] if word not in (*_ROLES, "camera", "calibration", "m", "to", "from")
    )
    if "roi" in every:
        return "", "roi" + last
    if len(roles) == 2 and "aligned" in every:
        return "color", _NAMES.get(last, last)
    if len(roles) == 2:
        source, target = reversed(roles) if "from" in every else roles
        return f"{source}_to_{target}", _NAMES.get(last or "transform", last)
    return roles[0] if roles else "", _NAMES.get(last, last)


def _get(fields: Fields, name: str, *counts: int) -> np.ndarray | None:
    values = [numbers_in(value, name) for value in fields.get(name, ()) if value is not None]
    if not values:
        return None
    if any(not np.array_equal(value, values[0]) for value in values[1:]):
        raise InputError(f"It gives several values of {name}. Keep one camera, or call them depth and color.")
    if len(values[0]) not in counts:
        expected = " or ".join(map(str, counts))
        raise InputError(
            f"{name} has {len(values[0])} numbers, not {expected}. Decimals take a point, not a comma."
        )
    return values[0]


def _number(fields: Fields, name: str) -> float:
    """Returns the field's one number, or 0 if it is missing."""
    value = _get(fields, name, 1)
    return 0.0 if value is None else float(value[0])


def _intrinsics(fields: Fields, common: Fields) -> Camera | None:
    if any(name in fields for name in ("fx", "cx")) and "matrix" not in fields:
        if missing := [name for name in ("fx", "fy", "cx", "cy") if _get(fields, name, 1) is None]:
            raise InputError(f"It has no {' or '.join(missing)}. Give all of fx, fy, cx and cy.")
        camera = as_camera([_number(fields, name) for name in ("fx", "fy", "cx", "cy")])
    elif (matrix := _get(fields, "matrix", 4, 9, 12, 16)) is not None:
        if not matrix[0]:
            raise InputError("Its camera matrix is zero: the camera is not calibrated. Calibrate it first.")
        camera = as_camera(matrix)
    else:
        return None
    sized = fields if "width" in fields or "size" in fields else common
    size = _get(sized, "size", 2) if "width" not in sized else None
    width, height = (_number(sized, "width"), _number(sized, "height")) if size is None else size
    if min(width, height) < 0 or (width > 0) != (height > 0) or width % 1 or height % 1:
        raise InputError(f"Its image size is {width:g} x {height:g}. Give both width and height, in pixels.")
    camera = replace(camera, width=int(width), height=int(height), lens=_lens(fields))
    if _number(fields, "roiwidth") and _number(fields, "roiheight"):
        left, top, width, height = (
            _number(fields, "roi" + n) for n in ("xoffset", "yoffset", "width", "height")
        )
        camera = replace(
            camera, width=int(width), height=int(height), cx=camera.cx - left, cy=camera.cy - top
        )
    return camera


def _lens(fields: Fields) -> Lens | None:
    stated = str(fields.get("lens", fields.get("model", [""]))[-1] or "").lower()
    stated = _REALSENSE_LENS_NUMBERS.get(stated, stated)
    coefficients = _get(fields, "distortion", 0, 4, 5, 6, 8, 12, 14)
    fisheye = re.search(_FISHEYE, stated)
    if coefficients is None:
        names = "k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3 k4 k5 k6"
        coefficients = np.array([_number(fields, name) for name in names.split() if "k1" in fields])
    if stated.endswith("none") or not (coefficients.any() or (fisheye and len(coefficients))):
        return None
    # A bare `model` is as often the device's name.
    otherwise: LensModel | None = None if "lens" in fields or "theta" in stated else "brown_conrady"
    model = next((model for pattern, model in _LENSES if re.search(pattern, stated)), otherwise)
    if model is None or coefficients[8:].any():
        raise InputError(
            f"Its lens model ({stated or 'thin prism or tilted'}) is not supported. Undistort the images, "
            "and give their intrinsics with no distortion."
        )
    return Lens(tuple(coefficients[:8].tolist()), model)


def _transform(fields: Fields) -> np.ndarray | None:
    """Returns a (4, 4) transform in metres, or None.

    A flat rotation is column-major, as RealSense writes it. A flat 4 x 4 shows its order by its zeros.
    """
    if (whole := _get(fields, "transform", 16)) is not None:
        matrix = whole.reshape(4, 4)
        matrix = matrix.T if matrix[3, :3].any() else matrix
    elif (rotation := _get(fields, "rotation", 9)) is not None and "translation" in fields:
        by_rows = isinstance(fields["rotation"][0][0], list)
        matrix = np.eye(4)
        matrix[:3, :3] = rotation.reshape(3, 3) if by_rows else rotation.reshape(3, 3).T
        matrix[:3, 3] = _get(fields, "translation", 3)
    else:
        return None
    if np.linalg.norm(matrix[:3, 3]) > _MAX_BASELINE:
        matrix[:3, 3] /= 1000
    return as_pose(matrix, "the transform between its cameras")


def _depth_units(groups: dict[str, Fields], *, is_bop: bool) -> float | None:
    fields = groups[""] | groups["depth"]
    if (word := str(groups["depth"].get("scale", [0])[0])) in ("mm", "cm", "m"):
        return stated_units(word)
    for name in ("unitspermetre", "unitspermeter", "scale"):
        if (value := _get(fields if name != "scale" else groups["depth"], name, 1)) is not None:
            if not value[0] > 0:
                raise InputError(f"Its depth scale is {value[0]:g}. Give units a metre, such as 1000.")
            if name != "scale":
                return float(value[0])
            if is_bop or _COARSEST_DEPTH_UNIT < value[0] < 1:
                return float(f"{1000 / value[0]:.6g}")
            # RealSense's scale is metres a unit and Open3D's is its reciprocal. 1 is neither.
            return None if value[0] == 1 else float(f"{max(value[0], 1 / value[0]):.6g}")
    return None


def _tilt(fields: Fields) -> np.ndarray | None:
    if (stated := _get(fields, "upright", 9)) is not None:
        return as_rotation(stated.reshape(3, 3), "upright_from_camera")
    if (pose := _get(fields, "posearframe", 16)) is not None:
        # ARKit's world has y up.
        return upright_from_up((as_pose(pose.reshape(4, 4), "cameraPoseARFrame") @ ARKIT_FROM_OPTICAL)[1, :3])
    return None


def _realsense_modes(content: Mapping[str, Any]) -> Camera | None:
    """Reads RealSense Viewer's calibration table, which has the depth camera at many resolutions."""
    prefixes = [key.removesuffix("fx") for key in content if re.fullmatch(r"rectified\.\d+\.fx", key)]
    names = ("width", "height", "fx", "fy", "ppx", "ppy")
    fields = {key: [value] for key, value in content.items() if prefixes}
    rows = [[_number(fields, prefix + name) for name in names] for prefix in prefixes]
    modes = tuple(
        Camera(int(w), int(h), fx, fy, cx, cy)
        for w, h, fx, fy, cx, cy in rows
        if min(w, h, fx, fy, cx, cy) > 0
    )
    return replace(modes[0], modes=modes) if modes else None
