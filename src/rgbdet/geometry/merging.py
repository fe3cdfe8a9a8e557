"""Tracks a room's objects through many frames' boxes, a frame at a time and in bounded memory."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

import numpy as np

from rgbdet.geometry.box_fusion import facing_front
from rgbdet.geometry.boxes import Boxes, nms_groups
from rgbdet.geometry.tracks import (
    TRACK,
    affinities,
    are_expected,
    are_one_solid,
    joined,
    labels_of,
    new_tracks,
)
from rgbdet.geometry.visibility import Keyframe, contradicts, seen_through

_LEAST_SCORE, _MAX_BOXES = 0.05, 200
"""Fainter boxes of a frame, and those beyond its best, are noise that would only cost time."""
_ONE_BOX_IOU = 0.6
"""Above this, a frame's boxes of two classes are one object. A seated person overlaps the chair by less."""

_LEAST_SHARE_SEEN = 0.25
"""An object is listed if it was detected in this share of the frames that should have shown it."""
_DOUBT = 0.5
"""This many of its detections are not counted, so a single one is listed only until it is missed twice."""
_MEMORY = 50
"""Frames. Older hits and misses fade, so that a long past does not outvote the present."""
_PATIENCE = 300
"""Frames after which an object that is neither listed nor detected again is forgotten."""

_GONE_SHARE, _LEAST_TESTED = 0.5, 5
"""An object is absent from a frame that sees through this share of its surface, and this many points."""
_INTACT_SHARE = 0.15
"""Noise at edges accounts for up to this share."""
_ABSENCES = 3
"""It is dropped after this many such frames. One or two may have bad poses."""

_RECENT_FRAMES = 8
"""A frame's depth is checked against this many before it."""
_DOUBTFUL_TRUST = 0.2
"""The weight of a frame that disagrees with most of the recent ones."""
_MAX_KEYFRAMES = 24
"""Earlier views that are kept, which bounds the memory."""

_APART_SHARE = 0.2
"""Overlapping objects stay apart if this share of the rarer one's frames had a box for each."""


@dataclass(frozen=True, eq=False)
class Objects:
    """A room's objects, best first. Each array has an entry a box."""

    boxes: Boxes
    """In the world stood upright. Their `corners()` and `poses()` are in the world's own axes."""
    ids: np.ndarray
    seen: np.ndarray
    """The number of frames in which each was detected."""
    expected: np.ndarray
    """The number in which it was detected or should have been."""
    class_scores: np.ndarray
    """(N, classes): the mean score as each of `boxes.classes`, which shows what else an object was called."""

    def __len__(self) -> int:
        return len(self.boxes)


class Merger:
    """Takes the boxes of frames with poses, in a world that `upright_from_world` stands upright."""

    def __init__(self, upright_from_world: np.ndarray) -> None:
        self.upright_from_world = upright_from_world
        self.frames = self.doubtful_frames = 0
        self._classes: dict[str, None] = {}
        self._tracks, self._next_id = np.zeros(0, TRACK), 1
        # For each pair of ids that overlap, the number of frames that had a box for each.
        self._together: Counter[tuple[int, int]] = Counter()
        self._recent: deque[Keyframe | None] = deque(maxlen=_RECENT_FRAMES)
        # Evenly spaced earlier views, to tell how often a new object has already been missed.
        self._keyframes: list[Keyframe] = []
        self._stride = 1

    def add(self, boxes: Boxes, keyframe: Keyframe) -> np.ndarray:
        """Merges one frame.

        Args:
            boxes: in the upright world, as from `in_world`.
            keyframe: the frame's depth, in the upright world too.

        Returns:
            (N,) the id of each box's object, or 0 for a box that is too faint to be merged.
        """
        self._classes |= dict.fromkeys(boxes.classes)
        trust = self._trust(keyframe)
        leaders, votes, groups = _group(boxes)
        found = new_tracks(boxes[leaders], votes, keyframe, trust)
        found["last_frame"] = self.frames

        near = np.flatnonzero(keyframe.may_show(self._tracks["shape"]["box"]))
        known = self._tracks[near]
        rows, columns = _match(found, known)
        is_intact = _check_presence(known, columns, keyframe, trust)
        known[columns] = _updated(known[columns], found[rows], is_intact[columns])
        self._tracks[near], found["id"][rows] = _faded(known), known["id"][columns]

        born = np.flatnonzero(found["id"] == 0)
        found["id"][born] = self._next_id + np.arange(len(born))
        self._next_id += len(born)
        self._tracks = np.concatenate([self._tracks, self._backdated(found[born])])
        renamed = self._join_duplicates()
        self._forget()
        self._remember(keyframe)
        ids = [renamed.get(each, each) for each in found["id"].tolist()]
        return np.array([*ids, 0])[groups]

    def objects(self) -> Objects:
        """The objects that are listed now."""
        tracks, classes = self._tracks[_is_listed(self._tracks)], tuple(self._classes)
        tracks = tracks[np.argsort(-tracks["score"] / tracks["chances"], kind="stable")]
        class_ids = np.array([classes.index(label) for label in labels_of(tracks)], dtype=np.int64)
        ids, scores = tracks["id"].copy(), tracks["score"] / tracks["chances"]
        boxes = Boxes(
            facing_front(tracks["shape"]), class_ids, scores, classes, self.upright_from_world, ids=ids
        )
        votes = np.array([[each.get(name, 0) for name in classes] for each in tracks["votes"]])
        share = tracks["hits"] / tracks["chances"] / tracks["vote_weight"]
        class_scores = votes.reshape(len(tracks), len(classes)) * share[:, None]
        return Objects(boxes, ids, tracks["seen"].copy(), tracks["seen"] + tracks["missed"], class_scores)

    def _trust(self, keyframe: Keyframe) -> float:
        """The frame's weight. It is low if its depth contradicts the frames before it, as with a bad pose."""
        trusted = [each for each in self._recent if each is not None]
        is_doubtful = bool(trusted) and contradicts(keyframe, trusted)
        # Doubtful frames push the others out, so a lasting change is accepted in the end.
        self._recent.append(None if is_doubtful else keyframe)
        self.doubtful_frames += is_doubtful
        return _DOUBTFUL_TRUST if is_doubtful else 1.0

    def _backdated(self, born: np.ndarray) -> np.ndarray:
        """Counts the earlier frames that should have shown new objects, unless their places were empty."""
        if len(born) and self._keyframes:
            was_in_view = are_expected(born, self._keyframes)
            was_empty = _is_absent(*seen_through(born["points"], self._keyframes))
            born["missed"] = np.rint((was_in_view & ~was_empty).mean(axis=0) * self.frames)
            born["chances"] += np.minimum(born["missed"], _MEMORY)
            # A thing in a place that was empty has just come, or its pose is bad. The next view will tell.
            born["absences"] = was_empty.any(axis=0)
        return born

    def _join_duplicates(self) -> dict[int, int]:
        """Joins tracks that have grown into one another. Returns the new id of each that was given up."""
        tracks, renamed = self._tracks, {}
        is_current, is_present = tracks["last_frame"] == self.frames, tracks["absences"] == 0
        current, others = np.flatnonzero(is_current & is_present), np.flatnonzero(is_present)
        rows, columns = np.nonzero(affinities(tracks[current], tracks[others]))
        first, second = current[rows], others[columns]
        is_pair = (first < second) | ~is_current[second]
        for pair in zip(first[is_pair], second[is_pair], strict=True):
            kept, lost = sorted(pair, key=lambda index: (-tracks["hits"][index], index))
            both = tracks[[kept, lost]]
            key = both["id"].min().item(), both["id"].max().item()
            self._together[key] += int(is_current[kept] and is_current[lost])
            are_seen_apart = self._together[key] >= _APART_SHARE * both["seen"].min()
            if key[0] in renamed or key[1] in renamed or (are_seen_apart and not are_one_solid(both)):
                continue
            renamed[int(both["id"][1])] = int(both["id"][0])
            # A second box on an object in one frame is a part of it, which says nothing of where it ends.
            if not (both["seen"][1] == 1 and is_current[kept] and is_current[lost]):
                tracks[[kept]] = _united(both[:1], both[1:])
        if renamed:
            self._tracks = tracks[~np.isin(tracks["id"], list(renamed))]
        for lost, kept in renamed.items():
            while kept in renamed:
                renamed[lost] = kept = renamed[kept]
        return renamed

    def _forget(self) -> None:
        is_kept = _is_listed(self._tracks) | (self.frames - self._tracks["last_frame"] < _PATIENCE)
        if not is_kept.all():
            self._tracks = self._tracks[is_kept]
        ids = set(self._tracks["id"].tolist())
        self._together = Counter(
            {pair: count for pair, count in self._together.items() if ids.issuperset(pair)}
        )

    def _remember(self, keyframe: Keyframe) -> None:
        if self.frames % self._stride == 0:
            self._keyframes.append(keyframe)
        if len(self._keyframes) > _MAX_KEYFRAMES:
            self._keyframes, self._stride = self._keyframes[::2], 2 * self._stride
        self.frames += 1


def in_world(boxes: Boxes, pose: np.ndarray, upright_from_world: np.ndarray) -> Boxes:
    """One frame's boxes in its pose's world, stood upright."""
    rotated = boxes.relevelled(upright_from_world @ pose[:3, :3])
    array = rotated.array + np.r_[upright_from_world @ pose[:3, 3], 0, 0, 0, 0]
    return replace(rotated, array=array, upright_from_camera=upright_from_world, boxes_2d=None, data={})


def _group(boxes: Boxes) -> tuple[np.ndarray, list[dict[str, float]], np.ndarray]:
    """With a low minimum score an object has several boxes. The best stands for it, and each class votes.

    Returns:
        The index of each object's best box, its scores by class, and each box's object or -1.
    """
    is_usable = (
        (boxes.scores >= _LEAST_SCORE) & np.isfinite(boxes.array).all(axis=1) & (boxes.sizes > 0).all(axis=1)
    )
    order = np.argsort(-boxes.scores, kind="stable")
    order = order[is_usable[order]][:_MAX_BOXES]
    usable, groups = boxes[order], np.full(len(boxes), -1)
    leaders, groups[order] = np.unique(nms_groups(usable, _ONE_BOX_IOU), return_inverse=True)
    votes = defaultdict[int, dict[str, float]](dict)
    for group, label, score in zip(
        groups[order].tolist(), usable.labels, usable.scores.tolist(), strict=True
    ):
        votes[group].setdefault(label, score)
    return order[leaders], list(votes.values()), groups


def _match(found: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs a frame's objects with known ones, one to one. Returns the indices of the pairs in each."""
    from scipy.optimize import linear_sum_assignment

    alike = affinities(found, known)
    if (gone := np.flatnonzero(known["absences"] >= _ABSENCES)).size:
        alike[:, gone] *= np.array(labels_of(found), object)[:, None] == labels_of(known[gone])
    # An established object is preferred to a fluke that happens to fit better.
    rows, columns = linear_sum_assignment(alike * np.where(_is_listed(known), 1, 0.5), maximize=True)
    is_match = alike[rows, columns] > 0
    return rows[is_match], columns[is_match]


def _check_presence(known: np.ndarray, detected: np.ndarray, keyframe: Keyframe, trust: float) -> np.ndarray:
    """Counts, in place, which tracks the frame sees through and which it should have shown.

    Returns:
        (N,) whether next to none of each one's surface has gone.
    """
    is_detected, is_gone = np.isin(np.arange(len(known)), detected), known["absences"] >= _ABSENCES
    (through,), (met,) = seen_through(known["points"], [keyframe])
    is_absent, is_intact = _is_absent(through, met), through <= _INTACT_SHARE * (through + met)
    # Once an object has gone, a surface in its place may be anything.
    is_there = ~is_absent & (is_detected | (~is_gone & (met >= _LEAST_TESTED) & is_intact))
    known["absences"] = np.where(is_there, 0, known["absences"] + trust * is_absent)
    missing = np.flatnonzero(~is_detected & ~is_gone)
    missing = missing[are_expected(known[missing], [keyframe])[0]]
    known["missed"][missing] += 1
    known["chances"][missing] += trust
    return is_intact


def _is_absent(through: np.ndarray, met: np.ndarray) -> np.ndarray:
    return (through >= _LEAST_TESTED) & (through >= _GONE_SHARE * (through + met))


def _updated(old: np.ndarray, found: np.ndarray, is_intact: np.ndarray) -> np.ndarray:
    """Adds each track's detection. One that has left its old surface behind starts again from the new box."""
    tracks = joined(old, found)
    # Fresh points would hide that an object is slowly leaving its place.
    tracks["points"][~is_intact] = old["points"][~is_intact]
    is_unsure, has_moved = old["absences"] > 0, old["absences"] >= _ABSENCES
    for name in ("shape", "points", "votes", "vote_weight", "absences"):
        tracks[name][is_unsure], tracks[name][has_moved] = old[name][is_unsure], found[name][has_moved]
    return tracks


def _united(kept: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """Two tracks of one object as one. Each has counted the other's detections as misses."""
    track = joined(kept, lost)
    track["chances"] = np.maximum(np.maximum(kept["chances"], lost["chances"]), track["hits"])
    expected = np.maximum(kept["seen"] + kept["missed"], lost["seen"] + lost["missed"])
    track["missed"] = np.maximum(expected - track["seen"], 0)
    return track


def _faded(tracks: np.ndarray) -> np.ndarray:
    fading = np.minimum(1, _MEMORY / tracks["chances"])
    for name in ("hits", "chances", "score"):
        tracks[name] *= fading
    return tracks


def _is_listed(tracks: np.ndarray) -> np.ndarray:
    is_solid = np.count_nonzero(~np.isnan(tracks["points"][..., 0]), axis=1) >= _LEAST_TESTED
    is_steady = tracks["hits"] - _DOUBT >= _LEAST_SHARE_SEEN * tracks["chances"]
    return (
        (is_solid | (tracks["seen"] > 1))
        & (tracks["hits"] >= 1)
        & is_steady
        & (tracks["absences"] < np.minimum(_ABSENCES, tracks["hits"]))
    )
