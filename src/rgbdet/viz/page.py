"""One HTML page, needing no network, with a coloured cloud and its boxes to turn around."""

import json
from base64 import b64encode
from importlib.resources import files

import numpy as np

from rgbdet.frame import Frame
from rgbdet.geometry.boxes import EDGES, Boxes
from rgbdet.viz.palette import class_colors
from rgbdet.viz.views import lightened, thinned_cloud, without_ceiling

MOST_POINTS = 200_000


def frame_page(frame: Frame, boxes: Boxes) -> str:
    points, colors = thinned_cloud(frame, MOST_POINTS)
    if frame.depth is None:
        points, colors = without_ceiling(frame, points, colors)
    return render_page(frame.name, points, lightened(colors), boxes.relevelled(frame.upright_from_camera))


def render_page(title: str, points: np.ndarray, colors: np.ndarray, boxes: Boxes) -> str:
    """The page for (N, 3) points in the boxes' upright frame, and their (N, 3) byte colours."""
    palette = class_colors([boxes.classes])
    scene = {
        "title": title,
        "notes": boxes.notes,
        "points": b64encode(points.astype("<f4").tobytes()).decode(),
        "colors": b64encode(colors.astype(np.uint8).tobytes()).decode(),
        "edges": EDGES,
        "boxes": [
            {
                "label": box.label,
                "score": box.score,
                "size": box.size,
                "color": f"rgb{palette[box.label]}",
                "corners": corners,
            }
            for box, corners in zip(boxes, boxes.upright_corners().round(4).tolist(), strict=True)
        ],
    }
    # With no "<" in it, no name can end the script element that holds the scene.
    data = json.dumps(scene).replace("<", "\\u003c")
    template, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js")
    )
    return template.replace("{{script}}", script).replace("{{scene}}", data)
