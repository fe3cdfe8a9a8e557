"""From one category's pixels to its objects' pixels.

NYU's objects were outlined one at a time, which mostly left a line of unlabelled pixels between neighbours.
So each connected region starts as an object. It is cut where its depth jumps, and pieces are then joined.
"""

from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np
from scipy.spatial import KDTree

from tools.masks.cuboid import Cuboid
from tools.masks.priors import Prior
from tools.masks.scene import Scene, thinned

FEWEST_PIXELS = 12
"""A smaller piece is noise along a depth edge."""
TOUCHING = 0.15
"""Metres between pieces that are next to each other."""
WIDEST_OCCLUSION = 0.7
"""Metres of an object that may be hidden between two of its pieces."""
OCCLUDER_LEAD = 0.04
"""Metres by which an occluder is in front."""
OCCLUDED_SHARE = 0.7
"""Of the line between two pieces."""
SPILL_SHARE = 0.25
"""A part of a region that lies apart, and is under this share of its main part, is the mask's spill."""
NECK_WIDTHS = (5, 9, 15)
"""Pixels of contact across which an oversized region is tried for a cut."""
CORNER_SAVING = 0.65
"""A run is cut where two boxes have under this share of the volume of one."""
LEAST_ARM_SHARE = 0.08
"""Of a run's points, on each side of a cut."""


@dataclass
class Piece:
    pixels: np.ndarray
    region: int
    sample: np.ndarray
    """Enough of `pixels` to measure it by."""


def split_objects(scene: Scene, pixels: np.ndarray, prior: Prior) -> list[np.ndarray]:
    """Each object's solid pixels."""
    regions = scene.regions_of(pixels)
    pieces = [
        Piece(part, regions[part[0]], thinned(part, 400)) for part in _components(scene, scene.solid(pixels))
    ]
    objects = _without_spill(_joined(scene, pieces, prior), regions)
    cut = _cut_at_corners if prior.is_built_in else _cut_at_necks
    return [part for each in objects for part in cut(scene, each, prior) if len(part) >= FEWEST_PIXELS]


def outlines(scene: Scene, pixels: np.ndarray, objects: list[np.ndarray]) -> list[np.ndarray]:
    """Each object's pixels, with the rest of every region that it has to itself, whatever their depth."""
    regions = scene.regions_of(pixels)
    touched = [np.unique(regions[each]) for each in objects]
    is_shared = sum(np.bincount(each, minlength=regions.max() + 1) for each in touched) > 1
    return [
        np.union1d(each, pixels[np.isin(regions[pixels], own[~is_shared[own]])])
        for each, own in zip(objects, touched, strict=True)
    ]


def _is_oversized(points: np.ndarray, prior: Prior) -> bool:
    (x, y), _ = np.linalg.eigh(np.cov(points[:, :2].T))[1].T[::-1]
    return bool((Cuboid.around(points, np.arctan2(y, x)).size > prior.largest).any())


def _components(scene: Scene, pixels: np.ndarray) -> list[np.ndarray]:
    numbers = scene.regions_of(pixels)[pixels]
    return [pixels[numbers == number] for number in np.flatnonzero(np.bincount(numbers) >= FEWEST_PIXELS)]


def _joined(scene: Scene, pieces: list[Piece], prior: Prior) -> list[np.ndarray]:
    """Joins the nearest pieces first, for as long as they keep to the class's size."""
    scale = (1, 1, 0.25 if prior.joins == "stacked" else 1)  # A lamp's stem or a plant's has no depth.
    trees = [KDTree(scene.points[piece.sample] * scale) for piece in pieces]
    gaps = {
        (a, b): trees[a].query(trees[b].data, distance_upper_bound=WIDEST_OCCLUSION)[0].min()
        for a, b in combinations(range(len(pieces)), 2)
    }
    owners = np.arange(len(pieces))

    def pixels_of(*numbers: int) -> np.ndarray:
        return np.concatenate([pieces[index].pixels for index in np.flatnonzero(np.isin(owners, numbers))])

    for (a, b), gap in sorted(gaps.items(), key=lambda item: item[1]):
        if owners[a] != owners[b] and _belong_together(scene, pieces[a], pieces[b], gap, prior):
            union = thinned(pixels_of(owners[a], owners[b]), 600)
            if not _is_oversized(scene.points[union], prior):
                owners[owners == owners[b]] = owners[a]
    return [pixels_of(owner) for owner in np.unique(owners)]


def _belong_together(scene: Scene, first: Piece, second: Piece, gap: float, prior: Prior) -> bool:
    if gap < TOUCHING and (first.region == second.region or prior.joins != "never"):
        return True
    return gap < min(WIDEST_OCCLUSION, prior.largest[0] / 2) and _is_occluded_between(scene, first, second)


def _is_occluded_between(scene: Scene, first: Piece, second: Piece) -> bool:
    """Whether what lies on straight lines from one piece to the other is in front of both."""
    count = min(len(first.sample), len(second.sample), 16)
    ends = [np.sort(thinned(piece.sample, count)) for piece in (first, second)]
    places = np.linspace(*(np.unravel_index(end, scene.shape) for end in ends), 60).round().astype(int)
    lines = np.ravel_multi_index(tuple(places.swapaxes(0, 1)), scene.shape)
    is_between = ~np.isin(scene.ids[lines], [0, *scene.ids[[first.pixels[0], second.pixels[0]]]])
    is_in_front = scene.depth[lines] < np.linspace(*scene.depth[ends], 60) - OCCLUDER_LEAD
    return is_between.sum() >= count and is_in_front[is_between].mean() > OCCLUDED_SHARE


def _without_spill(objects: list[np.ndarray], regions: np.ndarray) -> list[np.ndarray]:
    counts = np.array([np.bincount(regions[each], minlength=regions.max() + 1) for each in objects])
    return [
        each
        for each, own in zip(objects, counts, strict=True)
        if own.max() >= SPILL_SHARE * counts[:, own.argmax()].max()
    ]


def _cut_at_necks(scene: Scene, pixels: np.ndarray, prior: Prior) -> list[np.ndarray]:
    """Parts neighbours whose outlines meet in places."""
    if not _is_oversized(scene.points[thinned(pixels, 600)], prior):
        return [pixels]
    for width in NECK_WIDTHS:
        eroded = cv2.erode(scene.image_of(pixels), np.ones((width, width), np.uint8))
        cores = _components(scene, np.flatnonzero(eroded))
        cores = [core for core in cores if len(core) >= SPILL_SHARE * max(map(len, cores))]
        if len(cores) > 1:
            trees = [KDTree(scene.points[thinned(core, 400)]) for core in cores]
            nearest = np.argmin([tree.query(scene.points[pixels])[0] for tree in trees], axis=0)
            return [pixels[nearest == index] for index in np.unique(nearest)]
    return [pixels]


def _cut_at_corners(scene: Scene, pixels: np.ndarray, prior: Prior) -> list[np.ndarray]:
    """Parts an L or a U of cabinets or worktop into straight runs."""

    def volume(points: np.ndarray) -> float:
        return Cuboid.around(points, scene.room_yaw).size.clip(min=prior.depth).prod()

    points = scene.points[thinned(pixels, 600)]
    whole = Cuboid.around(points, scene.room_yaw)
    best, best_cut = CORNER_SAVING * volume(points), None
    for direction, (low, high) in zip(whole.axes.T, whole.limits.T, strict=True):
        for position in np.arange(low + 0.1, high - 0.1, 0.1):
            is_below = points @ direction < position
            if LEAST_ARM_SHARE < is_below.mean() < 1 - LEAST_ARM_SHARE:
                total = volume(points[is_below]) + volume(points[~is_below])
                if total < best:
                    best, best_cut = total, (direction, position)
    if best_cut is None:
        return [pixels]
    is_below = scene.points[pixels] @ best_cut[0] < best_cut[1]
    return [
        run for arm in (pixels[is_below], pixels[~is_below]) for run in _cut_at_corners(scene, arm, prior)
    ]
