"""Fits the weights in rgbdet/geometry/orientation.py to a dataset of upright frames, and prints them.

python tools/fit_orientation.py DATASET
"""

import sys

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from rgbdet.data.datasets import open_dataset
from rgbdet.geometry.depth_map import DepthMap
from rgbdet.geometry.gravity import expected_ups, room_axes
from rgbdet.geometry.orientation import orientation_features
from rgbdet.geometry.photo import IMAGE_UPS
from rgbdet.geometry.units import Unit

FORWARD = np.array([0, 0, 1.0])
WEIGHT_DECAY = 1e-3


def main(folder: str) -> None:
    dataset, rng, examples = open_dataset(folder, "train"), np.random.default_rng(0), []
    expected = expected_ups(IMAGE_UPS, FORWARD)
    for index in range(len(dataset)):
        frame = dataset.frame(index, color=False)
        centres, normals = DepthMap(frame.depth, frame.camera, Unit(1, "option")).patches()
        for variant in range(4):
            # Other cameras look down more steeply, are held less level, and see smaller scenes.
            degrees = [rng.uniform(-8, 25), rng.normal(0, 5)] if variant else [0, 0]
            tilt = Rotation.from_euler("xz", degrees, degrees=True).as_matrix()
            scale = rng.uniform(0.3, 1) if variant == 3 else 1
            axes = room_axes(normals @ tilt.T, expected[variant])
            examples.append(
                orientation_features(
                    scale * centres @ tilt.T, normals @ tilt.T, axes, expected, IMAGE_UPS, FORWARD
                )
            )
    features = np.array(examples)
    spreads = features.std(axis=(0, 1))

    def loss(weights: np.ndarray) -> float:
        scores = features @ weights
        return np.mean(logsumexp(scores, axis=1) - scores[:, 0]) + WEIGHT_DECAY * np.sum(
            (weights * spreads) ** 2
        )

    print(minimize(loss, np.zeros(len(spreads))).x.round(2).tolist())


if __name__ == "__main__":
    main(sys.argv[1])
