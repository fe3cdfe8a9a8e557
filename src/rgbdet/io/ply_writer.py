"""Clouds and boxes as binary PLY."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from rgbdet.geometry.boxes import EDGES, Boxes

_BAR_WIDTH = 0.015
"""Metres. Thick enough to see in a view of a whole room."""
_FLOAT_RANGE = 1000.0
"""Metres. Within this, float32 is exact to 0.03 mm. Map coordinates lie beyond it, and need doubles."""
_CUBE = Boxes.from_labels([0, 0, 0, 1, 1, 1, 0], ["cube"]).upright_corners()[0]
_QUADS = np.array([(3, 2, 1, 0), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)])
_TRIANGLES = _QUADS[:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3)


def encode_ply(
    points: np.ndarray,
    colors: np.ndarray | None,
    triangles: np.ndarray | None = None,
    boxes: np.ndarray | None = None,
) -> bytes:
    """Returns a binary PLY file.

    Args:
        points: (N, 3) positions in metres.
        colors: (N, 3) RGB bytes, or None.
        triangles: (M, 3) indices into `points`, if they make a mesh.
        boxes: (N,) a number for each point, stored as the property `box`.
    """
    header = ["ply", "format binary_little_endian 1.0", "comment metres", f"element vertex {len(points)}"]
    kind, dtype = ("double", "<f8") if np.abs(points).max(initial=0) > _FLOAT_RANGE else ("float", "<f4")
    header += [f"property {kind} {axis}" for axis in "xyz"]
    vertices = np.ascontiguousarray(points, dtype).view(np.uint8)
    if colors is not None:
        header += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
        vertices = np.hstack([vertices, colors.astype(np.uint8)])
    if boxes is not None:
        header.append("property int box")
        vertices = np.hstack([vertices, np.ascontiguousarray(boxes[:, None], "<i4").view(np.uint8)])
    body = vertices.tobytes()
    if triangles is not None:
        header += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
        counts = np.full((len(triangles), 1), 3, np.uint8)
        body += np.hstack([counts, np.ascontiguousarray(triangles, "<i4").view(np.uint8)]).tobytes()
    return "\n".join([*header, "end_header", ""]).encode() + body


def encode_box_mesh(
    boxes: Boxes, colors: Mapping[str, tuple[int, int, int]], target_from_camera: ArrayLike | None = None
) -> bytes:
    """Returns a PLY mesh with each box's edges as thin bars.

    Many viewers ignore a PLY's `edge` element, and a solid box would hide its object.

    Args:
        boxes: in their upright frame.
        colors: RGB for each class name.
        target_from_camera: a (4, 4) transform to the mesh's frame. By default that is the input's own.
    """
    ends = _CUBE[np.array(EDGES)] * boxes.sizes[:, None, None]
    middles, extents = ends.mean(axis=2, keepdims=True), np.ptp(ends, axis=2, keepdims=True) + _BAR_WIDTH
    per_box = len(EDGES) * len(_CUBE)
    bars = (middles + extents * _CUBE).reshape(-1, per_box, 3)
    poses = boxes.poses(target_from_camera)
    vertices = (bars @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3]).reshape(-1, 3)
    triangles = np.arange(0, len(vertices), len(_CUBE))[:, None, None] + _TRIANGLES
    box_colors = np.array([colors[label] for label in boxes.labels]).reshape(-1, 3)
    return encode_ply(vertices, box_colors.repeat(per_box, axis=0), triangles.reshape(-1, 3))
