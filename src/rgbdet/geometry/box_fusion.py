"""Fuses many views' boxes of one object, face by face.

A view measures a face only if it shows the space beyond that face. Elsewhere the detector guessed, and most
often too short. So a close view of each end of a sofa gives the whole sofa, where a mean of the two boxes
would give its middle.
"""

import numpy as np

from rgbdet.geometry.boxes import box_axes
from rgbdet.geometry.visibility import FACE_NORMALS

SHAPE = np.dtype(
    [
        ("box", float, 7),  # Whichever side was first taken for its front is its +x.
        ("reaches", float, (2, 6)),  # Metres from the centre to each face: as measured, and as guessed.
        ("weights", float, (2, 6)),
        ("fronts", float, 4),  # The weight for each side being the real front.
    ]
)
"""One object's fused box."""

_SELF_HIDDEN = 0.5
"""What a face behind the object itself counts for, beside one in plain view."""
_LEAST_SHOWN = 0.7
"""A face of which less shows is only guessed, so that no number of such views can wear a box down."""
_GUESS_WEIGHT = 0.5
"""The weight of all the guesses at a face together. One clear, confident view has 1."""
_OUTWARD = 6.0
"""A guess counts this many times more if it makes the object larger, and as many times less if not."""
_MAX_WEIGHT = 30.0
"""Old views fade beyond this, so that a box follows an object that is nudged."""
_OPPOSITE = ([0, 1, 4], [2, 3, 5])


def shapes_of(boxes: np.ndarray, weights: np.ndarray, clear: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Returns (N,) of `SHAPE` for one view.

    Args:
        boxes: (N, 7).
        weights: (N,) how far each is trusted, above 0.
        clear, behind: (N, 6), from `face_visibility`.
    """
    shapes, shown = np.zeros(len(boxes), SHAPE), clear + _SELF_HIDDEN * behind
    shown *= clear + behind > _LEAST_SHOWN
    shapes["box"], shapes["reaches"] = boxes, (boxes[:, 3:6] @ np.abs(FACE_NORMALS).T / 2)[:, None]
    shapes["weights"][:, 0], shapes["weights"][:, 1] = weights[:, None] * shown**2, weights[:, None]
    shapes["fronts"][:, 0] = weights * (0.1 + shown.mean(axis=1)) ** 2
    return shapes


def fuse(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Fuses (N,) of `SHAPE` pair by pair.

    Detectors confuse an object's sides, so boxes are aligned modulo 90 degrees first.
    """
    box, axes, fused = old["box"], box_axes(old["box"]), old.copy()
    turns = np.rint((new["box"][:, 6] - box[:, 6]) / (np.pi / 2)).astype(int)
    faces = np.c_[(np.arange(4) - turns[:, None]) % 4, np.tile([4, 5], (len(old), 1))]
    offsets = (new["box"][:, None, :3] - box[:, None, :3]) @ axes.swapaxes(1, 2) @ FACE_NORMALS.T
    steps = np.take_along_axis(new["reaches"], faces[:, None], 2) + offsets - old["reaches"]
    weights = np.take_along_axis(new["weights"], faces[:, None], 2)
    fused["weights"] = np.minimum(old["weights"] + weights, _MAX_WEIGHT)
    weights[:, 1] *= np.where(steps[:, 1] > 0, _OUTWARD, 1 / _OUTWARD)
    reaches = old["reaches"] + steps * weights / (old["weights"] + weights).clip(1e-12)

    measured = fused["weights"][:, 0] / (fused["weights"][:, 0] + _GUESS_WEIGHT)
    blend = reaches[:, 1] + measured * (reaches[:, 0] - reaches[:, 1])
    high, low = (blend[:, each] for each in _OPPOSITE)
    shift = (high - low)[:, None] / 2
    fused["reaches"] = reaches - shift @ FACE_NORMALS.T
    fused["box"][:, :3] += (shift @ axes)[:, 0]
    # The two faces of a thin thing could cross, as they have different weights.
    fused["box"][:, 3:6] = np.maximum(high + low, new["box"][:, 3:6].min(axis=1, keepdims=True) / 2)

    fronts = old["fronts"] + np.take_along_axis(new["fronts"], faces[:, :4], 1)
    total = fronts.sum(axis=1)
    yaw_step = new["box"][:, 6] - turns * np.pi / 2 - box[:, 6]
    fused["box"][:, 6] += yaw_step * new["fronts"].sum(axis=1) / total
    fused["fronts"] = fronts * np.minimum(1, _MAX_WEIGHT / total)[:, None]
    return fused


def facing_front(shapes: np.ndarray) -> np.ndarray:
    """(N, 7) boxes of (N,) of `SHAPE`, each with the heading that most views gave it."""
    boxes, turns = shapes["box"].copy(), shapes["fronts"].argmax(axis=1)
    boxes[:, 3:5] = np.where(turns[:, None] % 2, boxes[:, 4:2:-1], boxes[:, 3:5])
    boxes[:, 6] = (boxes[:, 6] + turns * np.pi / 2 + np.pi) % (2 * np.pi) - np.pi
    return boxes
