import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rgbdet.errors import InputError
from rgbdet.evaluation.scores import score_boxes, score_boxes_2d
from rgbdet.geometry.boxes import Boxes, box_iou

CLASSES = ("bed", "chair", "sofa")


def cubes(xs, labels, scores=None):
    return Boxes.from_labels([(x, 3, 0, 1, 1, 1, 0) for x in xs], labels, scores)


def random_boxes(rng, count):
    rows = np.c_[rng.uniform(0, 1, (count, 3)), rng.uniform(1, 2, (count, 3)), rng.uniform(-3, 3, count)]
    return Boxes.from_labels(rows, rng.choice(CLASSES, count).tolist(), rng.integers(1, 20, count) / 20)


def plain_average_precision(predictions, truths, name, threshold):
    """The rule as it is stated, one detection at a time."""
    wanted = [truth.array[truth.ids_in([name]) == 0] for truth in truths]
    found = [
        (box.score, frame, row)
        for frame, boxes in enumerate(predictions)
        for box, row in zip(boxes, boxes.array, strict=True)
        if box.label == name
    ]
    taken, precisions, steps = set(), [], []
    for rank, (_, frame, row) in enumerate(sorted(found, key=lambda each: -each[0])):
        overlaps = box_iou(row, wanted[frame])[0]
        if overlaps.max(initial=0) > threshold and (frame, overlaps.argmax()) not in taken:
            taken.add((frame, overlaps.argmax()))
            steps.append(rank)
        precisions.append(len(taken) / (rank + 1))
    total = sum(map(len, wanted))
    return 100 * sum(max(precisions[rank:]) for rank in steps) / total if total else None


@pytest.mark.parametrize("classes", [CLASSES, CLASSES[::-1]])
def test_a_class_never_detected_scores_zero_and_one_never_true_is_left_out(classes):
    truth = cubes([0, 5, 10], ["bed", "chair", "chair"])
    found = cubes([5, 5, 10, 20], ["chair", "chair", "chair", "sofa"], [0.9, 0.8, 0.7, 0.5])
    summary = score_boxes([found], [truth], classes).summary()
    for at in ("@0.25", "@0.5"):
        assert summary["mAP" + at] == pytest.approx(41.6667, abs=1e-4)
        assert summary["classes"]["chair"]["AP" + at] == pytest.approx(83.3333, abs=1e-4)
        assert summary["classes"]["chair"]["recall" + at] == 100
        assert summary["classes"]["bed"]["AP" + at] == 0
        assert summary["classes"]["sofa"]["AP" + at] is None


@pytest.mark.parametrize(
    ("predictions", "truths"),
    [([cubes([], [])], [cubes([0], ["bed"])]), ([cubes([0], ["bed"])], [cubes([], [])]), ([], [])],
)
def test_nothing_on_either_side_scores_zero(predictions, truths):
    assert score_boxes(predictions, truths, CLASSES).summary()["mAP@0.25"] == 0


def test_frames_must_pair_up():
    with pytest.raises(InputError, match="for 0 frames and true boxes for 1"):
        score_boxes([], [cubes([0], ["bed"])], CLASSES)


def test_iou_must_exceed_the_threshold():
    truth = Boxes.from_labels([(0, 3, 0, 2, 1, 1, 0)], ["bed"])
    summary = score_boxes([cubes([0], ["bed"])], [truth], CLASSES).summary()
    assert (summary["mAP@0.25"], summary["mAP@0.5"]) == (100, 0)


def test_a_detection_does_not_fall_back_on_its_second_best_box():
    found = cubes([0, 0.1], ["bed", "bed"], [0.9, 0.8])
    assert score_boxes([found], [cubes([0, 0.3], ["bed", "bed"])], CLASSES).summary()["mAP@0.25"] == 50


def test_boxes_of_other_classes_are_ignored():
    found, truth = cubes([5, 0], ["lamp", "sofa"], [0.9, 0.1]), cubes([0, 9], ["sofa", "lamp"])
    assert score_boxes([found], [truth], CLASSES).summary()["mAP@0.5"] == 100


def test_predictions_are_brought_into_the_frame_of_the_labels():
    truth = Boxes.from_labels([(1, 3, 0, 2, 0.5, 1, 0.4)], ["bed"])
    turn = Rotation.from_euler("zx", [50, 5], degrees=True).as_matrix()
    found = truth.relevelled(turn @ truth.upright_from_camera)
    assert box_iou(found.array, truth.array) < 0.25
    assert score_boxes([found], [truth], CLASSES).summary()["mAP@0.5"] == 100


@given(st.integers(0, 2**32))
def test_true_boxes_score_full_marks_against_themselves(seed):
    truths = [random_boxes(np.random.default_rng([seed, frame]), 6) for frame in range(3)]
    assert score_boxes(truths, truths, CLASSES).summary()["mAP@0.5"] == pytest.approx(100)


@pytest.mark.parametrize(("seed", "frames"), [(0, 1), (1, 2), (2, 5), (3, 70)])
def test_agrees_with_the_rule_applied_one_detection_at_a_time(seed, frames):
    rng = np.random.default_rng(seed)
    predictions, truths = ([random_boxes(rng, rng.integers(most)) for _ in range(frames)] for most in (15, 8))
    classes = score_boxes(predictions, truths, CLASSES).summary()["classes"]
    for name in CLASSES:
        for threshold in (0.25, 0.5):
            expected = plain_average_precision(predictions, truths, name, threshold)
            assert classes[name][f"AP@{threshold}"] == pytest.approx(expected)


def rectangles(corners, scores=None):
    rows = np.full((len(corners), 7), np.nan)
    return Boxes.from_labels(rows, ["bed"] * len(corners), scores, boxes_2d=corners)


def test_2d_scores_leave_out_true_boxes_without_a_rectangle():
    truth = rectangles([(0, 0, 100, 50), (200, 0, 300, 50), (640, 10, 640, 90), [np.nan] * 4])
    found = rectangles([(0, 0, 49, 50), (200, 0, 251, 50)], [0.9, 0.8])
    unlabelled = replace(truth, boxes_2d=None)
    summary = score_boxes_2d([found, rectangles([])], [truth, unlabelled], CLASSES).summary()
    assert summary["classes"]["bed"] == {"true_boxes": 2, "2D AP@0.5": 25, "2D recall@0.5": 50}
    assert summary["2D mAP@0.5"] == 25


@pytest.fixture(scope="module")
def reference(shared):
    return json.loads((shared / "models/vote/evaluator.json").read_text())


def assert_matches(summary, expected):
    for threshold, figures in expected.items():
        for figure in ("AP", "recall"):
            for name, value in figures[figure].items():
                percent = None if value is None else pytest.approx(100 * value, abs=1e-3)
                assert summary["classes"][name][f"{figure}@{threshold}"] == percent
        for mean in ("mAP", "mAR"):
            if figures[mean] is not None:
                assert summary[f"{mean}@{threshold}"] == pytest.approx(100 * figures[mean], abs=1e-3)


def test_matches_the_reference_evaluator(shared, reference):
    stored, classes = np.load(shared / "models/vote/evaluator.npz"), tuple(reference["classes"])

    def frames(side):
        rows = stored[f"{side}.boxes_cw"] * [1, 1, 1, 1, 1, 1, -1]
        scores = stored.get(f"{side}.scores", np.ones(len(rows)))
        boxes = Boxes(rows, stored[f"{side}.labels"], scores, classes)
        return [boxes[stored[f"{side}.frame"] == frame] for frame in range(reference["frames"])]

    assert_matches(score_boxes(frames("pred"), frames("true"), classes).summary(), reference["main"])


def test_matches_the_reference_on_each_rule_alone(reference):
    classes = reference["classes"]
    for case in reference["cases"].values():
        found = Boxes.from_labels(case["boxes"], [classes[i] for i in case["labels"]], case["scores"])
        truth = Boxes.from_labels(case["true_boxes"], [classes[i] for i in case["true_labels"]])
        assert_matches(score_boxes([found], [truth], classes).summary(), case["result"])
