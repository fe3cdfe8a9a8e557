"""Scores a room's list of objects against its true ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.boxes import Boxes, box_iou, shared_volume
from rgbdet.io.labels import class_letters

LEAST_SIDE = 0.2
"""Metres. Shorter sides are raised to this, since a door that is off by its thickness would have no IoU."""
LEAST_IOU = 0.25
_MOSTLY = 0.5
"""A second box with a found object's name and this share of itself inside it lists that object again."""
COUNTS = ("true_boxes", "found", "named", "listed", "duplicates", "unmatched")


def score_room(
    listed: Boxes, truth: Boxes, accept: Mapping[str, Collection[str]] | None = None
) -> dict[str, Any]:
    """Matches listed and true boxes one to one, whatever their classes.

    Args:
        listed: a room's objects.
        truth: its true ones, in the same world.
        accept: for a true class, other names that count as right.

    Returns:
        Ready for JSON: the `COUNTS`, in all and under `classes`; `mAP@0.25` and `mAP@0.5` in percent; and
        `objects`, with the outcome for each listed box.
    """
    from scipy.optimize import linear_sum_assignment

    spellings = {class_letters(name): name for name in truth.classes}
    listed = _thickened(listed.relevelled(truth.upright_from_camera))
    listed = Boxes.concatenate(
        [replace(listed, classes=tuple(spellings.get(class_letters(n), n) for n in listed.classes))]
    )
    truth = _thickened(truth)
    iou, is_named = box_iou(listed.array, truth.array), _are_named(listed, truth, accept or {})
    # As many pairs as possible, and among those the closest.
    rows, columns = linear_sum_assignment((iou > LEAST_IOU) * (len(truth) + iou), maximize=True)
    rows, columns = (each[iou[rows, columns] > LEAST_IOU] for each in (rows, columns))

    volumes = listed.sizes.prod(axis=1)[:, None]
    inside = shared_volume(iou, volumes, truth.sizes.prod(axis=1)) / volumes
    outcomes = np.full(len(listed), "unmatched", object)
    if truth.ignored:
        outcomes[(box_iou(listed.array, truth.ignored.array) > LEAST_IOU).any(axis=1)] = "ignored"
    outcomes[((iou > LEAST_IOU) | (is_named & (inside > _MOSTLY)))[:, columns].any(axis=1)] = "duplicate"
    outcomes[rows] = np.where(is_named[rows, columns], "named", "misnamed")

    true_labels, labels = np.array(truth.labels, object), np.array(listed.labels, object)
    counted = (
        *(true_labels, true_labels[columns], true_labels[columns[is_named[rows, columns]]]),
        *(labels, labels[outcomes == "duplicate"], labels[outcomes == "unmatched"]),
    )
    by_class = {
        name: {key: int(np.sum(each == name)) for key, each in zip(COUNTS, counted, strict=True)}
        for name in dict.fromkeys([*truth.labels, *listed.labels])
    }
    true_names = dict(zip(rows.tolist(), true_labels[columns], strict=True))
    averages = score_boxes([listed], [truth], truth.classes).summary()
    return {
        **dict(zip(COUNTS, map(len, counted), strict=True)),
        **{key: value for key, value in averages.items() if key.startswith("mAP")},
        "classes": by_class,
        "objects": [
            {"id": box.id, "label": box.label, "outcome": outcome, "true_label": true_names.get(index)}
            for index, (box, outcome) in enumerate(zip(listed, outcomes, strict=True))
        ],
    }


def _thickened(boxes: Boxes) -> Boxes:
    array = np.c_[boxes.centers, boxes.sizes.clip(LEAST_SIDE), boxes.yaws]
    return replace(boxes, array=array, ignored=boxes.ignored and _thickened(boxes.ignored))


def _are_named(listed: Boxes, truth: Boxes, accept: Mapping[str, Collection[str]]) -> np.ndarray:
    """(listed, true): whether the listed box's name is right for the true one."""
    pairs = {(class_letters(true), class_letters(name)) for true, names in accept.items() for name in names}
    names, true_names = ([class_letters(label) for label in each.labels] for each in (listed, truth))
    is_named = [[name == true or (true, name) in pairs for true in true_names] for name in names]
    return np.array(is_named, bool).reshape(len(listed), len(truth))
