"""What a frame was read with that its own files do not say, kept with its labels for training."""

from pathlib import Path
from typing import Any

import msgspec

from rgbdet.errors import InputError
from rgbdet.io.labels import VERSION
from rgbdet.io.reading import check_version

FLOORS = "floor"
"""The folder of these in a labelCloud project, whose label files labelCloud writes afresh."""


class _Unit(msgspec.Struct):
    metres: float | None = None
    source: str = ""


class _Floor(msgspec.Struct):
    z: float | None = None
    source: str = ""


class _Report(msgspec.Struct):
    depth_unit: _Unit | None = None
    floor: _Floor | None = None
    version: int = 1


def given_settings(report: Any, source: str | Path) -> dict[str, Any]:
    """The entries of `Frame.report`, or of a label file, that reading the frame again would not find."""
    try:
        parsed = msgspec.convert(report, _Report, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}. Restore what `rgbdet detect` wrote, or remove it.") from None
    check_version(parsed.version, VERSION, source)
    unit, floor, given = parsed.depth_unit, parsed.floor, {}
    if unit and unit.metres and unit.source == "option":
        given["depth_unit"] = msgspec.to_builtins(unit)
    if floor and floor.z is not None and floor.source in ("camera_height", "recording"):
        given["floor"] = msgspec.to_builtins(floor)
    return given


def as_frame_options(settings: dict[str, Any]) -> dict[str, Any]:
    """`given_settings` as arguments of `Frame.read`."""
    return {
        "depth_unit": settings["depth_unit"]["metres"] if "depth_unit" in settings else None,
        "camera_height": -settings["floor"]["z"] if "floor" in settings else None,
    }
