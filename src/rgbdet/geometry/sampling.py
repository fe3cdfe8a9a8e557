"""Sampling a fixed number of points from a frame.

Models were trained on points sampled evenly over the pixels. A pixel covers a surface area that grows with
the square of its depth, so through a wide lens, or past a door frame, near surfaces take most of the points.
In such a view the points per square metre are capped.
"""

from functools import lru_cache

import numpy as np

_CAP_AT = 0.5
"""No surface is sampled more densely than one at this fraction of the scene's typical depth."""
_FARTHEST_SCALE = 8.0
"""Metres. Farther readings, as through a window, count as this far when the typical depth is measured."""
_WIDE_LENS = np.cos(np.radians(44))
"""The cosine of an angle from the optical axis. SUN RGB-D's widest camera sees 41 degrees to its corners."""
_CENTRAL = np.cos(np.radians(28))
"""The cosine of half the horizontal view of a Kinect, whose photos the models were trained on."""
_CROWDED, _CROWDED_WIDE = 0.3, 0.85
"""The cap applies if it would keep less than this share of the pixels: with a usual lens, and with a wide
one. In every frame of NYU Depth v2 it would keep over a third, so those are sampled as in training."""


def sample_indices(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count,) indices below `total` in random order, which repeat only if `count` exceeds `total`."""
    if count > total:
        return rng.permutation(np.resize(rng.permutation(total), count))
    # Stratified sampling: one index from each of `count` equal runs, so no part of the view is left thin.
    starts = np.arange(count + 1) * total // count
    return rng.permutation(rng.integers(starts[:-1], starts[1:]))


def density_cap_depth(points: np.ndarray, view: np.ndarray) -> float | None:
    """The depth in metres within which a view's pixels should be thinned, or None if they need not be.

    Args:
        points: (N, 3) spread evenly over the pixels, with the camera at the origin.
        view: (3,) the unit vector along which the camera looks.
    """
    if not len(points):
        return None
    depths = points @ view
    is_wide = np.mean(depths**2 < _WIDE_LENS**2 * np.einsum("ij,ij->i", points, points)) > 0.01
    # The typical depth is the median by surface area, which near pixels cannot outvote.
    squares = np.sort(depths.clip(1e-3, _FARTHEST_SCALE)) ** 2
    area = np.cumsum(squares)
    cap = _CAP_AT**2 * squares[np.searchsorted(area, area[-1] / 2)]
    kept = np.minimum(squares / cap, 1).mean()
    return float(cap**0.5) if kept < (_CROWDED_WIDE if is_wide else _CROWDED) else None


def is_far_or_central(points: np.ndarray, view: np.ndarray, cap_depth: float) -> np.ndarray:
    """(N,) mask of the (N, 3) points that are beyond `cap_depth`, or that a usual lens would see too."""
    return points @ view > np.minimum(cap_depth, _CENTRAL * np.linalg.norm(points, axis=1))


def thin_near_points(depths: np.ndarray, cap_depth: float, fewest: int) -> np.ndarray:
    """Rising indices into (N,) depths, which keep each with probability (depth / cap_depth) squared.

    The cap is eased as far as is needed to keep `fewest` of them.
    """
    priorities = depths * _priority_factors(1 << len(depths).bit_length())[: len(depths)]
    kept = np.flatnonzero(priorities >= cap_depth)
    if len(kept) >= fewest:
        return kept
    return np.sort(np.argpartition(priorities, -min(fewest, len(depths)))[-fewest:])


@lru_cache(maxsize=2)
def _priority_factors(count: int) -> np.ndarray:
    """One over the root of uniform random numbers. They are reused, since making them takes milliseconds."""
    return (1 - np.random.default_rng(0).random(count, dtype=np.float32)) ** -0.5
