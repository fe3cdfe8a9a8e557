"""Many frames' boxes into one box an object, a frame at a time and in bounded memory."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch

from rgbdet.geometry.box_tensors import rotate_heading
from rgbdet.geometry.boxes import Box, Boxes, association_iou, nms_groups
from rgbdet.geometry.sight import Sight, visible_shares

LEAST_SHARE_SEEN = 0.25
"""An object is listed if it was detected in this share of the frames that should have shown it."""

_IN_VIEW = 0.5
_LEAST_SCORE = 0.05
_MOST_BOXES = 200
_MOST_SIGHTS = 64
_PATIENCE = 300
"""Frames after which a candidate that is neither listed nor detected again is forgotten."""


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


@dataclass(eq=False)
class _Candidate:
    id: int
    mean: np.ndarray
    """The box, with whichever side was taken for its front at first."""
    weight: float
    score: float
    """Summed over its sightings."""
    votes: defaultdict[str, float]
    """Summed scores by class."""
    last_frame: int
    fronts: np.ndarray
    """The weight for each quarter turn of `mean` being the real front."""
    seen: int = 1
    missed: int = 0

    @property
    def label(self) -> str:
        return max(self.votes, key=self.votes.__getitem__)

    def absorb(self, other: "_Candidate") -> None:
        # Detectors confuse an object's sides, and a plain mean of yaws would then lie between them.
        turns = round((other.mean[6] - self.mean[6]) / (np.pi / 2))
        self.weight += other.weight
        self.mean += (_turned(other.mean, -turns) - self.mean) * other.weight / self.weight
        self.fronts += other.fronts[(np.arange(4) - turns) % 4]
        for label, score in other.votes.items():
            self.votes[label] += score
        self.seen, self.score = self.seen + other.seen, self.score + other.score
        self.last_frame = max(self.last_frame, other.last_frame)


class Merger:
    """Takes the boxes of frames with poses, in a world that `upright_from_world` stands upright."""

    def __init__(self, upright_from_world: np.ndarray) -> None:
        self.upright_from_world = upright_from_world
        self.frames = 0
        self._classes: dict[str, None] = {}
        self._candidates: list[_Candidate] = []
        self._ids = count(1)
        # Evenly spaced earlier views, to tell how often a new candidate has already been missed.
        self._sights: list[Sight] = []
        self._stride = 1

    def add(self, boxes: Boxes, pose: np.ndarray, sight: Sight) -> None:
        self._classes |= dict.fromkeys(boxes.classes)
        boxes = boxes[np.argsort(-boxes.scores, kind="stable")[:_MOST_BOXES]]
        boxes = boxes[(boxes.scores >= _LEAST_SCORE) & np.isfinite(boxes.array).all(axis=1)]
        boxes = in_world(boxes, pose, self.upright_from_world)
        # With a low minimum score an object has several boxes. The best stands for it, and each class votes.
        leaders, votes = nms_groups(boxes), defaultdict[int, dict[str, float]](dict)
        for leader, box in zip(leaders.tolist(), boxes, strict=True):
            votes[leader].setdefault(box.label, box.score)
        boxes = boxes[np.array(list(votes), dtype=np.int64)]
        known = self._boxes(self._candidates)
        alike, shares = association_iou(boxes, known), visible_shares(boxes, [sight])[0]
        born = []
        for index, (box, its_votes) in enumerate(zip(boxes, votes.values(), strict=True)):
            found = self._sighting(box, its_votes, shares[index])
            if not alike[index].any():
                born.append(replace(found, id=next(self._ids)))
            elif (match := self._candidates[alike[index].argmax()]).last_frame < self.frames:
                match.absorb(found)
        for candidate, share in zip(self._candidates, visible_shares(known, [sight])[0], strict=True):
            candidate.missed += bool(candidate.last_frame < self.frames and share >= _IN_VIEW)
        if born and self._sights:
            views = (visible_shares(self._boxes(born), self._sights) >= _IN_VIEW).mean(axis=0)
            for candidate, share in zip(born, views, strict=True):
                candidate.missed = round(share * self.frames)
        self._candidates += born
        self._remember(sight)
        self._tidy()

    def objects(self) -> Objects:
        listed = list(filter(self._is_listed, self._candidates))
        boxes = self._boxes(listed)
        ids, seen, missed = np.array([(c.id, c.seen, c.missed) for c in listed], np.int64).reshape(-1, 3).T
        order = np.argsort(-boxes.scores, kind="stable")
        votes = np.array([[each.votes.get(name, 0) for name in boxes.classes] for each in listed])
        class_scores = votes.reshape(len(listed), len(boxes.classes)) / (seen + missed)[:, None]
        return Objects(boxes[order], ids[order], seen[order], (seen + missed)[order], class_scores[order])

    def _sighting(self, box: Box, votes: dict[str, float], share: float) -> _Candidate:
        # A box is worth little if most of its object is hidden or outside the image.
        weight = box.score * (0.1 + share) ** 2
        mean, fronts = np.array([*box.center, *box.size, box.yaw]), np.array([weight, 0, 0, 0])
        return _Candidate(0, mean, weight, box.score, defaultdict(float, votes), self.frames, fronts)

    def _is_listed(self, candidate: _Candidate) -> bool:
        # One detection is all that a handful of frames can give; in a longer recording it is a fluke.
        fewest = min(3, 1 + self.frames // 10)
        return candidate.seen >= max(fewest, LEAST_SHARE_SEEN * (candidate.seen + candidate.missed))

    def _boxes(self, candidates: list[_Candidate]) -> Boxes:
        classes = tuple(self._classes)
        array = np.array([_turned(each.mean, int(each.fronts.argmax())) for each in candidates]).reshape(
            -1, 7
        )
        array[:, 6] = (array[:, 6] + np.pi) % (2 * np.pi) - np.pi
        class_ids = np.array([classes.index(each.label) for each in candidates], dtype=np.int64)
        scores = np.array([each.score / (each.seen + each.missed) for each in candidates])
        return Boxes(array, class_ids, scores, classes, self.upright_from_world)

    def _remember(self, sight: Sight) -> None:
        if self.frames % self._stride == 0:
            self._sights.append(sight)
        if len(self._sights) > _MOST_SIGHTS:
            self._sights, self._stride = self._sights[::2], 2 * self._stride
        self.frames += 1

    def _tidy(self) -> None:
        """Joins candidates that have grown into one another, and forgets stale ones."""
        ranked = sorted(self._candidates, key=lambda each: -each.seen)
        self._candidates = []
        for each, index in zip(ranked, nms_groups(self._boxes(ranked)), strict=True):
            if (leader := ranked[index]) is not each:
                # Each counted the other's sightings as misses.
                expected = max(leader.seen + leader.missed, each.seen + each.missed)
                leader.absorb(each)
                leader.missed = max(0, expected - leader.seen)
            elif self._is_listed(each) or self.frames - each.last_frame < _PATIENCE:
                self._candidates.append(each)


def in_world(boxes: Boxes, pose: np.ndarray, upright_from_world: np.ndarray) -> Boxes:
    """One frame's boxes in its pose's world, stood upright."""
    turned = boxes.relevelled(upright_from_world @ pose[:3, :3])
    array = turned.array + np.r_[upright_from_world @ pose[:3, 3], 0, 0, 0, 0]
    return replace(turned, array=array, upright_from_camera=upright_from_world, boxes_2d=None)


def _turned(box: np.ndarray, turns: int) -> np.ndarray:
    return (
        rotate_heading(torch.from_numpy(box), torch.tensor([float(turns)], dtype=torch.float64)).numpy()
        if turns
        else box
    )
