"""Camera files."""

import json
from pathlib import Path

import numpy as np

from rgbdet.geometry.camera import Camera


def read_camera(path: str | Path) -> Camera:
    stated = json.loads(Path(path).read_bytes())
    tilt = stated.get("upright_from_camera")
    return Camera(
        *(stated[key] for key in ("width", "height", "fx", "fy", "cx", "cy")),
        depth_units_per_metre=stated.get("depth_units_per_metre"),
        upright_from_camera=None if tilt is None else np.array(tilt, dtype=np.float64),
    )
