"""The factory calibration of a Stereolabs ZED, `SN<serial>.conf`: both lenses at every resolution."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rgbdet.geometry.camera import Camera
from rgbdet.io.reading import decoding

ZED_MODES = {
    "LEFT_CAM_2K": (2208, 1242),
    "LEFT_CAM_FHD": (1920, 1080),
    "LEFT_CAM_HD": (1280, 720),
    "LEFT_CAM_VGA": (672, 376),
    "LEFT_CAM_FHD1200": (1920, 1200),
    "LEFT_CAM_SVGA": (960, 600),
}
"""The image size of each section. Depth is in the left camera's view."""


def zed_camera(sections: Mapping[str, Any]) -> Camera:
    """Returns the left camera with all its modes. It has no lens, because the SDK's images are rectified."""
    modes = []
    with decoding("a ZED's calibration"):
        for name in filter(sections.__contains__, ZED_MODES):
            fields = {key.lower(): value for key, value in sections[name].items()}
            fx, fy, cx, cy = (float(fields[key]) for key in ("fx", "fy", "cx", "cy"))
            modes.append(Camera(*ZED_MODES[name], fx, fy, cx, cy))
    return replace(modes[0], modes=tuple(modes))
