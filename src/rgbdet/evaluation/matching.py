"""Matching detections to true boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rgbdet.geometry.boxes import Boxes, box_iou
from rgbdet.ops import paired_iou


@dataclass(frozen=True)
class Rule:
    """How boxes are compared: by 3D IoU, or by 2D IoU in the photo."""

    prefix: str
    """Put before the names of its metrics."""
    thresholds: tuple[float, ...]
    """The IoUs at which AP is computed."""
    shapes: Callable[[Boxes, Boxes], np.ndarray]
    """Takes a frame's boxes and its true boxes. Gives the former as (N, 7) rows in the latter's frame."""


def _solids(boxes: Boxes, truth: Boxes) -> np.ndarray:
    return boxes.relevelled(truth.upright_from_camera).array


def _rectangles(boxes: Boxes, _truth: Boxes) -> np.ndarray:
    """2D boxes as slabs of one thickness, whose IoU is that of the rectangles. NaN if missing or empty."""
    corners = np.full((len(boxes), 4), np.nan) if boxes.boxes_2d is None else boxes.boxes_2d
    low, high = corners[:, :2], corners[:, 2:]
    slabs = np.zeros((len(boxes), 7))
    slabs[:, :2], slabs[:, 3:5], slabs[:, 5] = (low + high) / 2, high - low, 1
    slabs[~(high > low).all(1)] = np.nan
    return slabs


RULE_3D = Rule("", (0.25, 0.5), _solids)
RULE_2D = Rule("2D ", (0.5,), _rectangles)


@dataclass(frozen=True)
class BoxTable:
    """The boxes of several frames: (N, 7) `shapes`, and (N,) classes, scores and frame indices."""

    shapes: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    frames: np.ndarray

    @classmethod
    def of(
        cls, boxes: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str], rule: Rule
    ) -> "BoxTable":
        """Joins one `Boxes` a frame, without those of other classes or with no shape under `rule`."""
        shapes = np.concatenate([rule.shapes(*pair) for pair in zip(boxes, truths, strict=True)], dtype=float)
        class_ids = np.concatenate([each.ids_in(classes) for each in boxes])
        scores = np.concatenate([each.scores for each in boxes])
        frames = np.repeat(np.arange(len(boxes)), [len(each) for each in boxes])
        usable = (class_ids >= 0) & ~np.isnan(shapes[:, 0])
        keep = slice(None) if usable.all() else usable
        return cls(shapes[keep], class_ids[keep], scores[keep], frames[keep])


@dataclass(frozen=True)
class Matches:
    """What AP needs of some frames' detections. It takes far less memory than their boxes."""

    class_ids: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    """(thresholds, detections): whether each is a true positive."""
    true_counts: np.ndarray
    """(classes,) the number of true boxes."""


def match_boxes(
    predictions: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str], rule: Rule = RULE_3D
) -> Matches:
    """Matches the detections of one frame or more to the true boxes of their class, by SUN RGB-D's rule."""
    found, true = (BoxTable.of(boxes, truths, classes, rule) for boxes in (predictions, truths))
    groups = (pool.frames * len(classes) + pool.class_ids for pool in (found, true))
    nearest, overlap = best_overlaps(found.shapes, true.shapes, *groups)
    hits = np.stack([greedy_matches(nearest, overlap > limit, found.scores) for limit in rule.thresholds])
    counts = hits.any(0) | ~_is_unknown(found, truths, classes, rule)
    true_counts = np.bincount(true.class_ids, minlength=len(classes))
    return Matches(found.class_ids[counts], found.scores[counts], hits[:, counts], true_counts)


def _is_unknown(found: BoxTable, truths: Sequence[Boxes], classes: Sequence[str], rule: Rule) -> np.ndarray:
    """Marks the detections that cannot be called wrong: on an ignored region, or of an unlabelled class."""
    is_unknown = np.zeros(len(found.scores), dtype=bool)
    for frame, truth in enumerate(truths):
        if truth.unlabelled:
            is_unknown |= (found.frames == frame) & np.isin(classes, truth.unlabelled)[found.class_ids]
        if truth.ignored:
            rows = np.flatnonzero(found.frames == frame)
            overlaps = box_iou(found.shapes[rows], np.nan_to_num(rule.shapes(truth.ignored, truth)))
            is_unknown[rows] |= (overlaps > min(rule.thresholds)).any(1)
    return is_unknown


def best_overlaps(
    found: np.ndarray, true: np.ndarray, found_groups: np.ndarray, true_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the true box of its own group that each detection overlaps most, the first on ties.

    Args:
        found, true: (N, 7) and (M, 7) boxes.
        found_groups, true_groups: (N,) and (M,) integers, such as frame indices.

    Returns:
        (N,) indices into `true`, or -1 where none overlaps, and (N,) IoUs.
    """
    counts = np.bincount(true_groups, minlength=found_groups.max(initial=0) + 1)
    by_group, starts = np.argsort(true_groups, kind="stable"), counts.cumsum() - counts
    nearest, overlap = np.full(len(found), -1), np.zeros(len(found))
    rows = np.arange(len(found))
    # Pass k tries every detection against the k-th true box of its group, so memory does not grow with k.
    for k in range(counts.max()):
        rows = rows[counts[found_groups[rows]] > k]
        tried = by_group[starts[found_groups[rows]] + k]
        iou = paired_iou(torch.from_numpy(found.take(rows, 0)), torch.from_numpy(true.take(tried, 0))).numpy()
        better = np.flatnonzero(iou > overlap[rows])
        nearest[rows[better]], overlap[rows[better]] = tried[better], iou[better]
    return nearest, overlap


def greedy_matches(nearest: np.ndarray, close: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Marks the true positives: for each true box, the best-scoring detection that matches it.

    Args:
        nearest: (N,) each detection's true box. One that loses it is not matched to another.
        close: (N,) whether their IoU passes the threshold.
        scores: (N,).
    """
    candidates = np.flatnonzero(close)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    is_matched = np.zeros(len(nearest), dtype=bool)
    is_matched[candidates[np.unique(nearest[candidates], return_index=True)[1]]] = True
    return is_matched
