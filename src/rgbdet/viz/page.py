"""One HTML page, needing no network, with a coloured cloud and its boxes to turn around."""

import json
from base64 import b64encode
from importlib.resources import files

import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.viz.captions import CROWDED, numbered_labels
from rgbdet.viz.clouds import brighten, remove_ceiling, subsample_cloud
from rgbdet.viz.palette import class_colors

MAX_POINTS = 200_000
"""This keeps the page to about 4 MB."""


def frame_page(frame: Frame, boxes: Boxes) -> str:
    """Returns the HTML page for one frame and its boxes."""
    points, colors = subsample_cloud(frame, MAX_POINTS)
    if frame.depth is None:
        points, colors = remove_ceiling(frame, points, colors)
    return render_page(frame.name, points, brighten(colors), boxes.relevelled(frame.upright_from_camera))


def render_page(
    title: str,
    points: np.ndarray,
    colors: np.ndarray,
    boxes: Boxes,
    path: np.ndarray | None = None,
) -> str:
    """Returns the HTML page for a cloud and its boxes.

    Args:
        title: shown as text.
        points: (N, 3) metres, in the boxes' upright frame.
        colors: (N, 3) RGB bytes.
        boxes: what to draw.
        path: (M, 3) positions of the camera, for a room.
    """
    palette = class_colors([boxes.classes])
    # A map's origin can be too far away for single precision.
    origin = points[0] if len(points) else np.zeros(3)
    names = numbered_labels(boxes)
    scene = {
        "title": title,
        "notes": boxes.notes,
        "points": b64encode((points - origin).astype("<f4").tobytes()).decode(),
        "colors": b64encode(colors.astype(np.uint8).tobytes()).decode(),
        "edges": EDGES,
        "crowded": CROWDED,
        "path": [] if path is None else (path - origin).round(3).tolist(),
        "boxes": [
            {
                "label": name,
                "kind": box.label,
                "score": box.score,
                "size": box.size,
                "color": f"rgb{palette[box.label]}",
                "corners": corners.round(4).tolist(),
            }
            for box, name, corners in zip(boxes, names, boxes.upright_corners() - origin, strict=True)
        ],
    }
    # With no "<" in it, no name can end the script element that holds the scene.
    data = json.dumps(scene).replace("<", "\\u003c")
    template, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js")
    )
    return template.replace("{{script}}", script).replace("{{scene}}", data)
