import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rgbdet.evaluation.confusion import confident_boxes, confusion_matrix
from tests.evaluation.test_scores import CLASSES, cubes, random_boxes


def test_counts_right_wrong_repeated_false_and_missed_boxes():
    truth = cubes([0, 5, 10], ["bed", "chair", "sofa"])
    found = cubes([0.1, 0, 5, 20], ["chair", "bed", "sofa", "bed"], [0.5, 0.9, 0.8, 0.7])
    assert confusion_matrix([found], [truth], CLASSES).tolist() == [
        [1, 0, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 0, 1],
        [1, 1, 0, 0],
    ]


def test_a_box_repeated_for_each_class_counts_once_and_a_faint_one_not_at_all():
    found = cubes([0, 0, 0, 9, 9, 9], CLASSES * 2, [0.35, 0.55, 0.1, 0.02, 0.03, 0.01])
    assert confident_boxes(found).labels == ["chair"]
    counts = confusion_matrix([found], [cubes([0], ["chair"])], CLASSES)
    assert counts[1, 1] == counts.sum() == 1


@given(st.integers(0, 2**32), st.integers(0, 12), st.integers(0, 6))
def test_every_true_box_and_confident_detection_is_counted_once(seed, detections, true_boxes):
    rng = np.random.default_rng(seed)
    found, truth = random_boxes(rng, detections), random_boxes(rng, true_boxes)
    counts = confusion_matrix([found], [truth], CLASSES)
    assert counts[:-1].sum(1).tolist() == [truth.labels.count(name) for name in CLASSES]
    assert counts[:, :-1].sum() == (found.scores >= 0.3).sum()
