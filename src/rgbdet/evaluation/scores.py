"""Average precision and recall, by class."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.evaluation.matching import RULE_2D, RULE_3D, Matches, Rule, match_boxes
from rgbdet.geometry.boxes import Boxes

# Enough to amortise NumPy's overhead per call, and few enough for the boxes to stay in the cache.
_FRAMES_AT_ONCE = 64


@dataclass(frozen=True)
class Curve:
    """One class's interpolated precision-recall curve at one IoU threshold."""

    precisions: np.ndarray
    """For each true positive, the best precision at its recall or beyond."""
    true_count: int

    @classmethod
    def of(cls, hits: np.ndarray, true_count: int) -> "Curve":
        """The curve from (N,) `hits`, which mark the true positives in order of falling score."""
        ranks = np.flatnonzero(hits) + 1
        precisions = np.arange(1, len(ranks) + 1) / ranks
        return cls(np.maximum.accumulate(precisions[::-1])[::-1], true_count)

    @property
    def average_precision(self) -> float:
        """The area under the curve, from 0 to 1."""
        return float(self.precisions.sum() / self.true_count)

    @property
    def recall(self) -> float:
        """The share of the true boxes that any detection found."""
        return len(self.precisions) / self.true_count


@dataclass(frozen=True)
class Scores:
    """The precision-recall curves of one set of detections."""

    rule: Rule
    true_counts: dict[str, int]
    curves: dict[float, dict[str, Curve]]
    """By threshold, then by class. A class with no true box has none, and is left out of the means."""

    @classmethod
    def of(cls, matches: Sequence[Matches], classes: Sequence[str], rule: Rule = RULE_3D) -> "Scores":
        """Pools the matches of all frames. Equal scores rank in the order given."""
        curves: dict[float, dict[str, Curve]] = {threshold: {} for threshold in rule.thresholds}
        if not matches:
            return cls(rule, dict.fromkeys(classes, 0), curves)
        true_counts = np.sum([each.true_counts for each in matches], axis=0)
        class_ids = np.concatenate([each.class_ids for each in matches])
        scores = np.concatenate([each.scores for each in matches])
        hits = np.concatenate([each.hits for each in matches], axis=1)
        for index in np.flatnonzero(true_counts).tolist():
            rows = np.flatnonzero(class_ids == index)
            ranked = rows[np.argsort(-scores[rows], kind="stable")]
            for threshold, hit in zip(rule.thresholds, hits, strict=True):
                curves[threshold][classes[index]] = Curve.of(hit[ranked], int(true_counts[index]))
        return cls(rule, dict(zip(classes, true_counts.tolist(), strict=True)), curves)

    def summary(self) -> dict[str, Any]:
        """Ready for JSON, in percent: `mAP@T` and `mAR@T`, and under `classes` each `AP@T` and `recall@T`.

        A class with no true box has None for its figures. With no true box at all, the means are 0.
        """
        means: dict[str, float] = {}
        classes: dict[str, dict] = {name: {"true_boxes": count} for name, count in self.true_counts.items()}
        for figure, mean, field in (("AP", "mAP", "average_precision"), ("recall", "mAR", "recall")):
            for threshold, curves in self.curves.items():
                values = {name: 100 * getattr(curve, field) for name, curve in curves.items()}
                means[f"{self.rule.prefix}{mean}@{threshold}"] = fmean(values.values()) if values else 0.0
                for name, figures in classes.items():
                    figures[f"{self.rule.prefix}{figure}@{threshold}"] = values.get(name)
        return {**means, "classes": classes}


def score_boxes(
    predictions: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str], rule: Rule = RULE_3D
) -> Scores:
    """AP and recall at IoU 0.25 and 0.5 by SUN RGB-D's rule, from one `Boxes` a frame on either side.

    Classes are matched by name, and boxes of other classes are ignored. Each frame's predictions are brought
    into the upright frame of its true boxes.
    """
    if len(predictions) != len(truths):
        raise InputError(
            f"There are predictions for {len(predictions)} frames and true boxes for {len(truths)}. "
            "Give one Boxes a frame on both sides, empty if it has none."
        )
    parts = (slice(start, start + _FRAMES_AT_ONCE) for start in range(0, len(truths), _FRAMES_AT_ONCE))
    matches = [match_boxes(predictions[part], truths[part], classes, rule) for part in parts]
    return Scores.of(matches, classes, rule)


def score_boxes_2d(predictions: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str]) -> Scores:
    """The same at IoU 0.5 on `Boxes.boxes_2d`, leaving out boxes whose 2D box is missing or empty."""
    return score_boxes(predictions, truths, classes, RULE_2D)
