"""What the numbers in a depth image or a cloud mean, in metres."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_array

FARTHEST = 60.0
"""Metres. Readings beyond this are a sensor's or renderer's way of saying that it saw nothing."""

_NAMED = {"m": 1.0, "cm": 100.0, "mm": 1000.0}
_ROOM_MEDIANS, _USUAL_MEDIANS = (0.1, 12.0), (0.35, 6.0)
"""Metres of median depth. An assumed unit is refused outside the first, and noted outside the second."""
_LARGE_MEDIAN, _HIGHEST_CAMERA = 4.0, 4.2
"""Metres. An assumed unit is also refused if both the median depth and the camera's height are over these."""
_UNITS_PER_METRE = (0.5, 1e7)
"""A stated unit outside this range is a slip, such as units a metre given for metres a unit."""
_MIN_CLOUD, _MAX_ASSUMED_CLOUD, _MAX_CLOUD = 0.05, 200, 1000
"""Metres across. The second limit is for a cloud whose unit is not stated."""
_MILLIMETRE_EXTENTS = (600, 1000)
"""A cloud whose least and greatest extents are over these is in millimetres: no room is 6 m high."""
_MIN_ROTATED_MEDIAN = 4800
"""SUN RGB-D's rotated bits multiply depth by 8, and its scenes are over 0.6 m away."""
_COARSEST_STEP = 0.01
"""Metres between neighbouring float32 values. A coarser step is worse than a depth camera's noise."""
_PICTURE = "so it is a picture of depth, not measurements. Save the camera's raw depth as 16-bit PNG or .npy."


@dataclass(frozen=True)
class Unit:
    """How many of an input's units make a metre, and how that is known."""

    per_metre: float
    source: str
    """`option`, `camera`, `format`, `convention`, or `extent` for a cloud too large to be in metres."""
    notes: tuple[str, ...] = ()
    median: float = 0
    """A depth image's median reading, in this unit."""

    @property
    def is_suspect(self) -> bool:
        """Whether it was assumed, and makes the scene larger than most rooms."""
        return self.source == "convention" and self.median > _LARGE_MEDIAN * self.per_metre


def stated_units(depth_unit: str | float) -> float:
    """Units per metre, from `m`, `cm`, `mm` or the length of one unit in metres."""
    text = str(depth_unit).strip().lower()
    try:
        units = _NAMED.get(text) or 1 / float(text)
    except (ValueError, ZeroDivisionError):
        units = 0
    if not _UNITS_PER_METRE[0] <= units <= _UNITS_PER_METRE[1]:
        raise InputError(
            f"--depth-unit {depth_unit} is not a unit. Give mm, cm, m, or the length of one unit in metres, "
            "such as 0.0002 for 5,000 units a metre."
        )
    return float(f"{units:.6g}")  # Drivers give 0.001 in single precision.


def unrotate_bits(stored: np.ndarray) -> np.ndarray:
    """uint16 millimetres from SUN RGB-D's depth, which is stored rotated left by three bits."""
    stored = stored.astype(np.uint16)
    return (stored >> 3) | (stored << 13)


def depth_in_metres(
    depth: Any, depth_unit: str | float | None = None, camera_units: float | None = None
) -> tuple[np.ndarray, Unit]:
    """A new (H, W) float32 array of metres, 0 where there is no reading, and the unit that was taken.

    Args:
        depth: (H, W) whole numbers or floats.
        depth_unit: as for `stated_units`. It wins over `camera_units`.
        camera_units: the camera file's units per metre.
    """
    raw = _as_depth_image(depth)
    whole = raw.dtype.kind != "f"
    saturated = min(np.iinfo(raw.dtype).max, 65535) if whole else 65504
    readings = _some_readings(raw, saturated)
    median = float(np.partition(readings, len(readings) // 2)[len(readings) // 2]) if len(readings) else 0

    if depth_unit is not None:
        unit = Unit(stated_units(depth_unit), "option")
    # A camera's scale describes its whole numbers. Floats have usually been converted to metres already.
    elif camera_units and (whole or median > FARTHEST):
        unit = Unit(camera_units, "camera")
    else:
        unit = Unit(1000.0 if whole else 1.0, "convention")
    if whole and unit.per_metre == 1000 and _has_rotated_bits(readings, median):
        raw, median, unit = unrotate_bits(raw), median / 8, Unit(1000.0, "format")
    if median and depth_unit is None and unit.source != "camera":
        _check_not_normalised(raw, readings, median)
    if median:
        unit = _check_room(replace(unit, median=median))

    with np.errstate(over="ignore"):
        metres = raw.astype(np.float32, order="C")
    limit = min(saturated, FARTHEST * unit.per_metre)
    if not (metres.max() < limit and (raw.dtype.kind == "u" or metres.min() >= 0)):
        metres[~((metres > 0) & (metres < limit))] = 0
    metres /= np.float32(unit.per_metre)
    return metres, unit


def check_floor(unit: Unit, floor: float) -> None:
    """Refuses an assumed unit that puts the `floor`, in metres from the camera, too far below it."""
    if floor < -_HIGHEST_CAMERA:
        raise InputError(
            f"With {1 / unit.per_metre:g} m a unit, the median distance is "
            f"{unit.median / unit.per_metre:.3g} m and the camera is {-floor:.1f} m above the floor, which "
            f"cannot be a room. {_likely_unit(unit)}"
        )


def cloud_unit(sample: np.ndarray, depth_unit: str | float | None) -> Unit:
    """The unit of a cloud, from the option or from the extent of (N, 3) of its points."""
    unit = Unit(1.0, "convention") if depth_unit is None else Unit(stated_units(depth_unit), "option")
    if len(sample) < 2:
        return unit
    ordered = np.sort(sample, axis=0)
    extents = ordered[-1 - len(sample) // 100] - ordered[len(sample) // 100]
    across = float(extents.max())
    if depth_unit is None and extents.min() > _MILLIMETRE_EXTENTS[0] and across > _MILLIMETRE_EXTENTS[1]:
        note = (
            f"The cloud is {across:,.0f} units across, so they are taken as millimetres (see --depth-unit)."
        )
        unit = Unit(1000.0, "extent", (note,))
    largest = _MAX_ASSUMED_CLOUD if unit.source == "convention" else _MAX_CLOUD
    if across and not _MIN_CLOUD <= across / unit.per_metre <= largest:
        likely = min(_NAMED, key=lambda name: abs(np.log(across / _NAMED[name] / 6)))
        inches = ", or 0.0254 if it is in inches" if likely == "cm" else ""
        raise InputError(
            f"The cloud is {across / unit.per_metre:,.3g} m across, which cannot be a room or a building. "
            f"Its unit is probably {likely}: give --depth-unit {likely}{inches}."
        )
    spans = ordered[-1] - ordered[0]
    if np.isclose(spans.max(), (1, 2), rtol=0.03).any():
        note = (
            f"The scene is {spans.max():.0f} m across, as if its coordinates had been normalised. "
            "Detection needs real metres."
        )
        return replace(unit, notes=(note,))
    return unit


def check_precision(sample: np.ndarray, unit: Unit) -> None:
    """Refuses a cloud, given (N, 3) of its points, if it was stored as float32 too far from its origin."""
    # Medians, so that a few stray points do not decide.
    distances = np.median(np.abs(sample), axis=0)
    values, distance = sample[:, distances.argmax()], distances.max() / unit.per_metre
    step = np.spacing(np.float32(distances.max())) / unit.per_metre
    if step > _COARSEST_STEP and np.array_equal(values, values.astype(np.float32)):
        raise InputError(
            f"The cloud lies {distance:,.0f} m from its origin and was stored as float32, which has rounded "
            f"its points to steps of {step:.2g} m. Export it again from the original, as float64 or with an "
            "offset taken off the coordinates."
        )


def _check_not_normalised(raw: np.ndarray, readings: np.ndarray, median: float) -> None:
    """Refuses depth that was stretched so that its largest value is 1, 255 or 65,535."""
    if raw.dtype.kind == "f":
        # Metres that are merely cut off at 1 are still whole millimetres.
        if readings.max() > 255 or np.abs(readings * 1000 - np.rint(readings * 1000)).max() < 1e-3:
            return
        top = np.fmax.reduce(raw, axis=None)
        is_normalised = abs(top - 1) < 1e-6 or top == 255
    else:
        # A sensor that saturates does so in many pixels.
        top = 65535
        is_normalised = median > 1000 * _ROOM_MEDIANS[1] and 0 < np.mean(raw == top) < 0.001
    if is_normalised:
        raise InputError(
            f"The largest depth is exactly {top:.0f}, so the image was probably divided by its own maximum, "
            "which loses its scale. Give the camera's raw depth. If you know the metres in one unit, give "
            "them as --depth-unit."
        )


def _as_depth_image(depth: Any) -> np.ndarray:
    raw = as_array(depth, "Depth")
    if raw.ndim == 3 and 1 in (raw.shape[0], raw.shape[2]):
        raw = raw[..., 0] if raw.shape[2] == 1 else raw[0]
    if raw.ndim == 3 and raw.shape[2] <= 4:
        raise InputError(f"The depth image has {raw.shape[2]} channels, {_PICTURE}")
    if raw.ndim != 2 or not raw.size:
        raise InputError(f"Depth must be one image, of shape (height, width); got {raw.shape}.")
    if raw.dtype.itemsize == 1:
        raise InputError(f"The depth image has 8 bits a pixel, {_PICTURE}")
    return raw


def _some_readings(raw: np.ndarray, saturated: float) -> np.ndarray:
    """Valid values from a coarse grid, or from every pixel if that finds few."""
    for step in (max(1, int(raw.size**0.5 / 40)), 1):
        values = raw[::step, ::step].ravel()
        values = values[(values > 0) & (values < saturated)]
        if len(values) >= 100:
            break
    return values


def _has_rotated_bits(readings: np.ndarray, median: float) -> bool:
    # Only readings past 8.19 m have a low bit set. A far wall, or a far limit, could pass by chance.
    if median < _MIN_ROTATED_MEDIAN or np.mean(readings % 8 == 0) < 0.7:
        return False
    values = np.unique(readings)
    return median > 1000 * _ROOM_MEDIANS[1] or np.sum(values % 8 == 0) >= max(16, len(values) / 2)


def _check_room(unit: Unit) -> Unit:
    metres = unit.median / unit.per_metre
    guessed = unit.source == "convention"
    taken = f"With {1 / unit.per_metre:g} m a unit, the median distance is {metres:,.4g} m"
    if not _ROOM_MEDIANS[0] <= metres <= (_ROOM_MEDIANS[1] if guessed else 2 * _ROOM_MEDIANS[1]):
        raise InputError(f"{taken}, which cannot be a room. {_likely_unit(unit)}")
    if guessed and not _USUAL_MEDIANS[0] <= metres <= _USUAL_MEDIANS[1]:
        return replace(unit, notes=(f"{taken}, which is unusual. {_likely_unit(unit)}",))
    return unit


def _likely_unit(unit: Unit) -> str:
    """Advice on which `--depth-unit` would make this median distance a room's."""
    names = {"m": "metres", "cm": "centimetres", "mm": "millimetres"}
    name = min(names, key=lambda each: abs(np.log(unit.median / _NAMED[each] / 2)))
    if unit.median > 6000 or (name == "mm" and unit.per_metre == 1000):
        likely = "a fraction of a millimetre: give --depth-unit 0.0002 (TUM), 0.00025 (RealSense L515), "
        likely += "0.000125 (SR300) or 0.0001 (D405)"
    elif _NAMED[name] == unit.per_metre:
        likely = "another: give --depth-unit and the metres in one unit"
    else:
        likely = f"{names[name]}: give --depth-unit {name}"
    advice = f"The unit is probably {likely}."
    if unit.is_suspect and unit.median / unit.per_metre <= 2 * _ROOM_MEDIANS[1]:
        advice += f" If the space is really so large, give --depth-unit {1 / unit.per_metre:g}."
    return advice
