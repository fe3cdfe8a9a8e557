"""The confusion matrix of the DeMF paper's Appendix B."""

from collections.abc import Sequence

import numpy as np

from rgbdet.evaluation.matching import RULE_3D, BoxTable, Rule, best_overlaps, greedy_matches
from rgbdet.geometry.boxes import Boxes

CONFIDENT_SCORE = 0.3
"""The least score that the confusion matrix counts. `confident_boxes` says why there is one."""


def confident_boxes(boxes: Boxes, rule: Rule = RULE_3D) -> Boxes:
    """Each box once, under its best class, if that scores at least `CONFIDENT_SCORE`.

    To raise AP, detectors repeat each box for every class and keep very low scores. If all of those were
    counted, nine in ten would be mistakes however good the detector.
    """
    rows = np.flatnonzero(boxes.scores >= CONFIDENT_SCORE)
    boxes = boxes[rows[np.argsort(-boxes.scores[rows], kind="stable")]]
    return boxes[np.sort(np.unique(rule.shapes(boxes, boxes), axis=0, return_index=True)[1])]


def confusion_matrix(
    predictions: Sequence[Boxes], truths: Sequence[Boxes], classes: Sequence[str], rule: Rule = RULE_3D
) -> np.ndarray:
    """Counts which class each true box was detected as. The arguments are as for `score_boxes`.

    In order of score, each confident box is matched to the true box of any class that it overlaps most, if
    the IoU reaches the rule's lowest threshold and that box is still unmatched.

    Returns:
        (C + 1, C + 1) counts, with true classes in rows and detected ones in columns. The last row counts
        false positives, and the last column missed boxes.
    """
    found = BoxTable.of([confident_boxes(boxes, rule) for boxes in predictions], truths, classes, rule)
    true = BoxTable.of(truths, truths, classes, rule)
    nearest, overlap = best_overlaps(found.shapes, true.shapes, found.frames, true.frames)
    is_matched = greedy_matches(nearest, overlap >= min(rule.thresholds), found.scores)
    taken_for = np.full(len(true.class_ids), len(classes))
    taken_for[nearest[is_matched]] = found.class_ids[is_matched]
    counts = np.zeros((len(classes) + 1, len(classes) + 1), dtype=np.int64)
    np.add.at(counts, (true.class_ids, taken_for), 1)
    np.add.at(counts[-1], found.class_ids[~is_matched], 1)
    return counts
