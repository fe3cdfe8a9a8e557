"""The factory calibration of an Azure Kinect. It holds both cameras, but not the mode that was used."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgbdet.geometry.arrays import as_pose
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.lens import Lens
from rgbdet.io.reading import decoding

# Width and height of the image, of the sensor as binned, and the left and top of the crop.
_DEPTH_MODES = (
    (640, 576, 1024, 1024, 192, 180),
    (320, 288, 512, 512, 96, 90),
    (512, 512, 512, 512, 0, 0),
    (1024, 1024, 1024, 1024, 0, 0),
)
_COLOR_MODES = (
    (1280, 720, 1280, 960, 0, 120),
    (1920, 1080, 1920, 1440, 0, 180),
    (2560, 1440, 2560, 1920, 0, 240),
    (3840, 2160, 3840, 2880, 0, 360),
    (2048, 1536, 2048, 1536, 0, 0),
    (4096, 3072, 4096, 3072, 0, 0),
)


def azure_kinect_camera(content: Mapping[str, Any]) -> Camera:
    """Returns the depth camera of the parsed JSON, with the colour camera and all modes of both."""
    with decoding("an Azure Kinect's calibration"):
        cameras = content["CalibrationInformation"]["Cameras"]
        depth, color = ({c["Location"].endswith(end): c for c in cameras}[True] for end in ("D0", "PV0"))
        return replace(
            _camera(depth, _DEPTH_MODES),
            depth_units_per_metre=1000.0,
            color_camera=_camera(color, _COLOR_MODES),
            color_from_depth=_from_device(color) @ np.linalg.inv(_from_device(depth)),
        )


def _camera(stated: Mapping[str, Any], modes: tuple[tuple[int, ...], ...]) -> Camera:
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = map(
        float, stated["Intrinsics"]["ModelParameters"][:14]
    )
    if stated.get("SensorWidth", 0) * 9 == stated.get("SensorHeight", 1) * 16:
        # Calibrated on the middle three quarters of the sensor's height.
        cy, fy = 0.75 * cy + 0.125, 0.75 * fy
    coefficients = (k1, k2, p1, p2, k3, k4, k5, k6)
    lens = Lens(coefficients) if any(coefficients) else None
    cameras = tuple(
        Camera(width, height, fx * w, fy * h, cx * w - left - 0.5, cy * h - top - 0.5, lens=lens)
        for width, height, w, h, left, top in modes
    )
    return replace(cameras[0], modes=cameras)


def _from_device(stated: Mapping[str, Any]) -> np.ndarray:
    transform = np.eye(4)
    transform[:3] = np.c_[np.reshape(stated["Rt"]["Rotation"], (3, 3)), stated["Rt"]["Translation"]]
    return as_pose(transform, "Rt")
