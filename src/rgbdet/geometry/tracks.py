"""What a room knows of each of its objects, as rows of one array, and which rows are the same object."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rgbdet.geometry.box_fusion import SHAPE, fuse, shapes_of
from rgbdet.geometry.boxes import Boxes, box_axes, box_iou, shared_volume
from rgbdet.geometry.visibility import (
    SURFACE_POINTS,
    Keyframe,
    face_visibility,
    surface_points,
    visible_shares,
)

TRACK = np.dtype(
    [
        ("id", np.int64),
        ("shape", SHAPE),
        ("latest", float, 7),  # The box of its last detection.
        ("points", float, (SURFACE_POINTS, 3)),  # On its surface; NaN to fill up.
        ("range", float),  # Metres within which it is expected to be detected.
        ("votes", object),  # A Counter of scores by class, each times the weight of its view.
        ("vote_weight", float),
        ("seen", np.int64),
        ("missed", np.int64),
        ("hits", float),  # `seen`, with old and doubtful frames counting for less.
        ("chances", float),  # The same for `seen` plus `missed`.
        ("score", float),  # The same for the sum of its scores.
        ("absences", float),  # Frames that saw through its surface since one last met it.
        ("last_frame", np.int64),
    ]
)

_UNNAMED = "object"
"""The class of a thing that the detector cannot name."""
_UNNAMED_VOTE = 0.5
"""What that class's votes count for, since one view that can name a thing knows more than one that cannot."""
_ALIKE_VOTES = 0.25
"""An object may be of any class that has this share of the votes of its best."""
_SAME_CLASS_OVERLAP = 0.2
"""Of the smaller box. A partial view gives a box that lies inside the whole one, or overlaps its end."""
_OTHER_CLASS_IOU = 0.3
"""Boxes of two classes must be alike in size too, or a pillow would join its bed."""
_POSE_ERROR = 0.06
"""Metres added to every side before boxes are matched, so that two views of a cup still overlap."""
_THINNEST = (0.25, 0.25)
"""A side counts as at least this share of the longest, up to these metres. Views of a door then overlap."""
_NESTED = 0.6
"""Two solids cannot share this much of the smaller's box."""
_SHARED_CORNER = 0.5
"""Nor this much of the corner where they meet at right angles, as the two wings of one sofa do."""
_ACROSS = 0.5
"""The cosine, of 60 degrees, beyond which two long sides count as at right angles."""
_LEAST_OWN_POINTS = 8
"""With fewer surface points than this to itself, an object keeps those that it shares too."""
_IN_VIEW = 0.5
"""A frame should show an object if this share of its box is visible."""
_RANGE_PER_SIZE, _RANGE_MARGIN = 20, 1.1
"""An object is expected up to this many of its lengths away, and a little beyond where it was detected."""


def new_tracks(boxes: Boxes, votes: list[dict[str, float]], keyframe: Keyframe, trust: float) -> np.ndarray:
    """Returns (N,) of `TRACK` for one frame, without ids.

    Args:
        boxes: one for each object, in the keyframe's world.
        votes: each one's scores by class.
        keyframe: the frame's depth.
        trust: the frame's weight, up to 1.
    """
    tracks = np.zeros(len(boxes), TRACK)
    clear, behind = face_visibility(boxes.array, keyframe)
    tracks["shape"] = shapes_of(boxes.array, trust * boxes.scores, clear, behind)
    tracks["latest"] = boxes.array
    tracks["points"] = _without_shared(surface_points(boxes.array, keyframe), boxes.array)
    distances = np.linalg.norm(boxes.centers - keyframe.position, axis=1)
    tracks["range"] = np.maximum(_RANGE_PER_SIZE * boxes.sizes.max(axis=1), _RANGE_MARGIN * distances)
    # A view of a whole object names it better than a view of its corner.
    tracks["vote_weight"] = trust * (0.2 + (clear + behind).mean(axis=1))
    tracks["votes"] = [
        Counter({label: score * weight for label, score in each.items()})
        for each, weight in zip(votes, tracks["vote_weight"].tolist(), strict=True)
    ]
    tracks["seen"], tracks["hits"], tracks["chances"], tracks["score"] = 1, trust, trust, trust * boxes.scores
    return tracks


def joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Adds (N,) of `TRACK` to as many others, which keep their ids."""
    tracks = old.copy()
    tracks["shape"], tracks["latest"] = fuse(old["shape"], new["shape"]), new["latest"]
    tracks["votes"] = [first + second for first, second in zip(old["votes"], new["votes"], strict=True)]
    for name in ("vote_weight", "seen", "hits", "chances", "score"):
        tracks[name] += new[name]
    for name in ("last_frame", "range"):
        tracks[name] = np.maximum(old[name], new[name])
    # A third of the points are renewed each time, so they come from the last few views.
    is_due = (np.arange(SURFACE_POINTS) % 3 == old["seen"][:, None] % 3) | np.isnan(old["points"][..., 0])
    is_renewed = is_due & ~np.isnan(new["points"][..., 0])
    tracks["points"][is_renewed] = new["points"][is_renewed]
    return tracks


def are_expected(tracks: np.ndarray, keyframes: Sequence[Keyframe]) -> np.ndarray:
    """(keyframes, N): whether a detector should have found each of (N,) of `TRACK` in those views."""
    boxes, positions = tracks["shape"]["box"], np.array([keyframe.position for keyframe in keyframes])
    is_near = np.linalg.norm(positions[:, None] - boxes[:, :3], axis=2) < tracks["range"]
    return is_near & (visible_shares(boxes, keyframes) >= _IN_VIEW)


def labels_of(tracks: np.ndarray) -> list[str]:
    """The class that each one's views voted for."""
    return [
        max(votes, key=lambda label: votes[label] * (_UNNAMED_VOTE if label == _UNNAMED else 1))
        for votes in tracks["votes"]
    ]


def affinities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) for two arrays of `TRACK`: from 0 for different objects to 1 for one box of one class."""
    iou, inside = _overlaps(first["shape"]["box"], second["shape"]["box"], _POSE_ERROR)
    if (moving := np.flatnonzero(second["absences"])).size:
        recent = _overlaps(first["shape"]["box"], second["latest"][moving], _POSE_ERROR)
        iou[:, moving], inside[:, moving] = np.maximum((iou[:, moving], inside[:, moving]), recent)
    rows, columns = np.nonzero(inside > _SAME_CLASS_OVERLAP)
    is_alike = np.zeros(iou.shape, bool)
    is_alike[rows, columns] = list(map(_share_a_class, first["votes"][rows], second["votes"][columns]))
    return np.where(is_alike, iou, iou / 2 * (iou > _OTHER_CLASS_IOU))


def are_one_solid(pair: np.ndarray) -> bool:
    """Whether (2,) of `TRACK` are of one class, and overlap more than two objects could."""
    if not _share_a_class(*pair["votes"]):
        return False
    boxes = pair["shape"]["box"]
    volumes = boxes[:, 3:6].prod(axis=1)
    shared = shared_volume(box_iou(*boxes).item(), *volumes)
    corner = boxes[:, 3:5].min(axis=1).prod() * boxes[:, 5].min()
    # Two pictures in a room's corner may cross too, but that is next to nothing of either.
    shares_corner = shared > max(_SHARED_CORNER * corner, _SAME_CLASS_OVERLAP * volumes.min())
    long_axes = box_axes(boxes)[[0, 1], boxes[:, 3:5].argmax(axis=1)]
    is_across = abs(long_axes[0] @ long_axes[1]) < _ACROSS
    _, inside = _overlaps(boxes[:1], boxes[1:])
    return inside.item() > _NESTED or (is_across and shares_corner)


def _overlaps(first: np.ndarray, second: np.ndarray, margin: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """For (N, 7) and (M, 7) boxes: their (N, M) IoU, and the share of the smaller that is in the other."""
    first, second = first.copy(), second.copy()
    for sizes in (first[:, 3:6], second[:, 3:6]):
        least = np.minimum(_THINNEST[0] * sizes.max(axis=1, keepdims=True), _THINNEST[1])
        sizes[:] = np.maximum(sizes + margin, least)
    iou, volumes = box_iou(first, second), (first[:, 3:6].prod(axis=1)[:, None], second[:, 3:6].prod(axis=1))
    return iou, shared_volume(iou, *volumes) / np.minimum(*volumes)


def _share_a_class(first: Counter, second: Counter) -> bool:
    """Whether two objects' votes give both a fair chance of being of one class."""
    least = _ALIKE_VOTES * max(first.values()), _ALIKE_VOTES * max(second.values())
    return any(first[label] >= least[0] and second[label] >= least[1] for label in first)


def _without_shared(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Blanks those of each box's (N, P, 3) points that are in another box too, if it has enough others.

    A table's top lies in the box of a chair that is pushed under it, and stays when the chair goes.
    """
    rows, columns = np.nonzero((box_iou(boxes, boxes) > 0) & ~np.eye(len(boxes), dtype=bool))
    others, is_shared = boxes[columns], np.zeros(points.shape[:2], bool)
    local = (points[rows] - others[:, None, :3]) @ box_axes(others).swapaxes(1, 2)
    np.logical_or.at(
        is_shared, rows, (np.abs(local) < others[:, None, 3:6] / 2 + _POSE_ERROR / 2).all(axis=2)
    )
    has_enough = (~np.isnan(points[..., 0]) & ~is_shared).sum(axis=1) >= _LEAST_OWN_POINTS
    return np.where((is_shared & has_enough[:, None])[..., None], np.nan, points)
