"""Streams that were sampled at different times: pairing them, and poses between samples."""

import numpy as np

from rgbdet.geometry.arrays import FARTHEST_POSE

SAME_MOMENT = 0.02
"""Seconds within which two samples are of one view."""

_LONGEST_GAP = 0.25
"""Seconds. Over a longer time, a hand-held camera's path is far from a straight line."""


def nearest_in_time(times: np.ndarray, wanted: np.ndarray, within: float = SAME_MOMENT) -> np.ndarray:
    """For each wanted time, the index of the nearest of `times`, or -1 if none is `within` seconds."""
    if not len(times):
        return np.full(len(wanted), -1)
    order = np.argsort(times, kind="stable")
    nearest = order[np.searchsorted(times[order][:-1] + np.diff(times[order]) / 2, wanted)]
    return np.where(np.abs(times[nearest] - wanted) <= within, nearest, -1)


def poses_from_rows(rows: np.ndarray) -> np.ndarray:
    """(N, 4, 4) from rows of x, y, z, qx, qy, qz, qw; NaN for a row that is not a pose."""
    from scipy.spatial.transform import Rotation

    poses, good = np.full((len(rows), 4, 4), np.nan), _are_poses(rows)
    if good.any():
        poses[good] = np.eye(4)
        poses[good, :3, :3] = Rotation.from_quat(rows[good, 3:]).as_matrix()
        poses[good, :3, 3] = rows[good, :3]
    return poses


def poses_at(samples: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(N, 4, 4) poses at the wanted times, from rows of a time and a pose as in `poses_from_rows`.

    They are NaN outside the samples, and in gaps much longer than is usual for them.
    """
    samples = samples[np.isfinite(samples[:, 0]) & _are_poses(samples[:, 1:])]
    times, first = np.unique(samples[:, 0], return_index=True)
    known, rows = samples[first, 1:], np.full((len(wanted), 7), np.nan)
    nearest = nearest_in_time(times, wanted)
    rows[nearest >= 0] = known[nearest[nearest >= 0]]
    if len(times) > 1:
        after = np.searchsorted(times, wanted).clip(1, len(times) - 1)
        gaps = times[after] - times[after - 1]
        share = (wanted - times[after - 1]) / gaps
        between = (share >= 0) & (share <= 1) & (gaps <= max(_LONGEST_GAP, 2.5 * np.median(np.diff(times))))
        start, end = known[after - 1], known[after]
        # A quaternion and its negative are one rotation. Between near ones, a chord is as good as an arc.
        end[(start[:, 3:] * end[:, 3:]).sum(axis=1) < 0, 3:] *= -1
        mixed = start + share[:, None] * (end - start)
        mixed[:, 3:] /= np.linalg.norm(mixed[:, 3:], axis=1, keepdims=True)
        rows[between] = mixed[between]
    return poses_from_rows(rows)


def _are_poses(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows[:, 3:].clip(-2, 2), axis=1)
    return (np.abs(rows) < FARTHEST_POSE).all(axis=1) & (np.abs(lengths - 1) < 0.02)
