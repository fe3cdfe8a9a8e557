"""Scoring 500 frames of 1,000 detections: python benchmarks/scoring.py"""

import numpy as np
from timing import median_seconds, yardstick_seconds

from rgbdet.evaluation.confusion import confusion_matrix
from rgbdet.evaluation.scores import score_boxes
from rgbdet.geometry.boxes import Boxes

CLASSES = tuple(f"class {index}" for index in range(10))
FRAMES, BOXES, TARGET_SECONDS = 500, 100, 0.3


def random_rows(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.uniform([-3, 1, -1, 0.4, 0.4, 0.4, -3], [3, 6, 0, 2, 2, 1.2, 3], (count, 7))


def make_frame(rng: np.random.Generator, true_count: int) -> tuple[Boxes, Boxes]:
    """Detections as VoteNet gives them, each box once a class, with half of the boxes near a true one."""
    true = random_rows(rng, true_count)
    near = rng.choice(true, BOXES // 2) + rng.normal(0, 0.1, (BOXES // 2, 7))
    rows = np.tile(np.r_[near, random_rows(rng, BOXES // 2)], (len(CLASSES), 1))
    found = Boxes(rows, np.repeat(np.arange(len(CLASSES)), BOXES), rng.random(len(rows)) ** 8, CLASSES)
    return found, Boxes(true, rng.integers(len(CLASSES), size=true_count), np.ones(true_count), CLASSES)


def main() -> None:
    rng, yardstick = np.random.default_rng(0), yardstick_seconds()
    print(f"Target for AP: {TARGET_SECONDS} s, or 5 yardsticks. Yardstick: {yardstick:.3f} s.")
    print(f"{'work':<18}{'true boxes a frame':>20}{'seconds':>10}{'yardsticks':>12}")
    for true_count in (4, 20):
        frames = tuple(zip(*(make_frame(rng, true_count) for _ in range(FRAMES)), strict=True))
        for name, work in (("AP and recall", score_boxes), ("confusion matrix", confusion_matrix)):
            seconds = median_seconds(lambda work=work, frames=frames: work(*frames, CLASSES), 5)
            print(f"{name:<18}{true_count:>20}{seconds:>10.3f}{seconds / yardstick:>12.1f}")


if __name__ == "__main__":
    main()
