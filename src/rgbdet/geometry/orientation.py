"""Which edge of an image is its top, judged from the surfaces in view.

A room's three axes fit a frame on its side as well as an upright one. What differs is where the surfaces
are: floors and tables face up and lie a little below the camera, and nothing is far above or below it.
Each quarter turn is scored by a linear model of such features, which tools/fit_orientation.py fits.
"""

import numpy as np

_WEIGHTS = np.r_[
    (-0.67, -0.07, 0.21, -0.86, -0.45, -0.66, -0.25, -1.3),
    (3.64, 1.05, -13.2, 8.68, -4.07, -7.83, -0.67, -2.03),
]
"""One for each of `orientation_features`, fitted to the training frames of NYU Depth v2."""
_MAX_PATCHES = 600
"""Enough to measure each share to 2%."""
LEVEL = 0.95
"""The cosine within which a normal is taken as vertical."""
_RARE = 0.01
"""A share of the patches that may face any way by chance."""


def orientation_scores(features: np.ndarray) -> np.ndarray:
    """(4,) log odds, up to a constant, from `orientation_features`."""
    return features @ _WEIGHTS


def orientation_features(
    centres: np.ndarray,
    normals: np.ndarray,
    axes: np.ndarray,
    expected: np.ndarray,
    image_ups: np.ndarray,
    forward: np.ndarray,
) -> np.ndarray:
    """(4, F) evidence for each of four quarter turns. All arguments are in one set of axes.

    Args:
        centres: (N, 3) flat patches in metres, with the camera at the origin.
        normals: (N, 3) their unit normals, which face the camera.
        axes: (3, 3) the room's axes, as rows.
        expected: (4, 3) the usual direction against gravity for each turn. The nearest axis is taken as up.
        image_ups: (4, 3) the direction of the image's top after each turn.
        forward: (3,) the direction in which the camera looks.
    """
    directions = np.r_[axes, -axes]
    ups = directions[(expected @ directions.T).argmax(axis=1)]
    step = 1 + len(normals) // _MAX_PATCHES
    heights, facing = ups @ centres[::step].T, ups @ normals[::step].T
    ordered = np.sort(heights, axis=1)
    bottom, top = ordered[:, ordered.shape[1] // 100], ordered[:, -1 - ordered.shape[1] // 100]
    above, faces_up, faces_down = heights - bottom[:, None], facing > LEVEL, facing < -LEVEL
    shares = np.stack(
        [
            faces_up,
            faces_up & (above > 0.25) & (above < 1.1),  # seats and tables
            faces_up & (above < 0.15),  # the floor
            faces_up & (above > 1.2),
            faces_down,
            faces_down & (above < 2.1),  # too low for a ceiling
            (facing > 0.3) & ~faces_up,  # cushions and clutter are seen from above
            (facing < -0.3) & ~faces_down,
        ]
    ).mean(axis=2)
    pitch, roll = -ups @ forward, np.abs((ups * np.cross(image_ups, forward)).sum(axis=1))
    # Things stand on the floor, so what is higher in the image is usually farther away.
    depths = (centres[::step] @ forward).clip(0.01)
    rises = image_ups @ centres[::step].T / depths
    rises, distances = rises - rises.mean(axis=1, keepdims=True), np.log(depths) - np.log(depths).mean()
    recession = rises @ distances / (np.linalg.norm(rises, axis=1) * np.linalg.norm(distances) + 1e-3)
    return np.array(
        [
            *np.log1p(shares / _RARE),
            (np.abs(facing) < 0.15).mean(axis=1) + shares[0],  # walls and furniture stand at any heading
            recession,
            np.minimum(roll, 0.3),
            np.clip(pitch, -0.3, 0.1),
            np.clip(pitch, 0.35, 0.6),
            np.clip(-bottom, 1.6, 2.6),  # metres from the camera down to the floor
            np.clip(top, 0, 2.5),
            np.clip(top - bottom, 2.6, 3.6),
        ]
    ).T
