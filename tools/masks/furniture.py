"""Whole boxes for furniture: the refiner proposes them, and the mask chooses among them."""

import numpy as np

from rgbdet import Boxes, box_iou
from tools.masks.completion import complete
from tools.masks.cuboid import Cuboid
from tools.masks.fitting import fit_visible
from tools.masks.priors import FURNITURE
from tools.masks.refining import BoxRefiner
from tools.masks.scene import Scene, thinned
from tools.masks.splitting import SPILL_SHARE, split_objects

TRIES = 24
GIVEN_SHARE = 0.3
"""Of a given box in its new one: the two labellers' errors are unrelated."""
FEWEST_TO_KEEP, FEWEST_TO_ADD = 135, 600
"""Pixels of its class that a given box must have, and that a new one must."""
LEAST_FIT = 0.5
"""The IoU that the refiner must expect of a new box."""
LEAST_PURITY = 0.55
"""Of the labelled points in a new box, those of its class. The refiner cannot tell, and may drift."""
GIVEN_OVERLAP, NEW_OVERLAP = 0.2, 0.1
"""The IoU with an earlier box of its class at which a box is taken for the same object."""
REACH = 0.15
"""Metres beyond a box within which its class's points are taken to be its own."""
GIVEN_REACH = 0.25
"""The same for a given box, which is less exact."""
CONTACT = 0.04
"""Metres by which a neighbour may enter a box without counting against it."""
FLOOR_SNAP = 0.25
"""Metres from the floor within which a box is set on it."""
BLOCKS = {"table", "desk", "dresser", "night_stand", "bookshelf"}
"""Classes whose visible points give a fair box with no model,"""
HEIGHT_RATIOS = (0.5, 1.35)
"""if its height is within these multiples of the usual one."""
SEEN_FROM_BEHIND = {"chair"}
"""The other classes' new boxes face the camera, as nine in ten of their given ones do."""


class FurnitureFitter:
    def __init__(self, refiner: BoxRefiner, given: list[Boxes]) -> None:
        """`given` is each frame's boxes, whose median sizes are where new boxes start."""
        sizes = np.concatenate([boxes.sizes for boxes in given])
        labels = np.array([label for boxes in given for label in boxes.labels])
        known = set(labels) & set(refiner.classes)
        self._refiner = refiner
        self._usual_sizes = {label: np.median(sizes[labels == label], axis=0) for label in known}

    def fit(self, scene: Scene, label: str, pixels: np.ndarray, given: np.ndarray) -> list[Cuboid]:
        """One class's boxes, from its pixels and its (N, 7) given boxes."""
        if label not in self._usual_sizes:
            return []
        regions, pixels, boxes = scene.regions_of(pixels), scene.solid(pixels), list[Cuboid]()

        def add(box: Cuboid, most_overlap: float) -> None:
            if all(box_iou([box.array], [other.array])[0, 0] < most_overlap for other in boxes):
                boxes.append(_on_floor(scene, box))

        owned = share_out(scene, pixels, [Cuboid.from_array(box) for box in given], GIVEN_REACH)
        for box, own in sorted(zip(given, owned, strict=True), key=lambda pair: -len(pair[1])):
            if len(own) >= FEWEST_TO_KEEP:
                add(self._refitted(scene, label, box, own), GIVEN_OVERLAP)
        for rest in sorted(split_objects(scene, beyond(scene, pixels, boxes), FURNITURE), key=len)[::-1]:
            while len(rest := beyond(scene, rest, boxes)) >= FEWEST_TO_ADD:
                region = pixels[regions[pixels] == np.bincount(regions[rest]).argmax()]
                is_spill = any(len(rest) < SPILL_SHARE * len(own) for own in share_out(scene, region, boxes))
                if is_spill or not (box := self._found(scene, label, rest)):
                    break
                add(box, NEW_OVERLAP)
                rest = beyond(scene, rest, [box])
        return boxes

    def _refitted(self, scene: Scene, label: str, given: np.ndarray, pixels: np.ndarray) -> Cuboid:
        """The mean of many tries, weighted by how well each suits the refiner and the mask."""
        tries, fits = self._refiner.refine_around(scene, label, given, TRIES)
        counts, purities = _agreement(scene, tries, pixels)
        # The high power leaves only the best few tries with any weight.
        mean = np.average(tries, axis=0, weights=(fits * counts / len(pixels) * purities) ** 6 + 1e-30)
        return Cuboid.from_array(mean + GIVEN_SHARE * (given - mean))

    def _found(self, scene: Scene, label: str, pixels: np.ndarray) -> Cuboid | None:
        """The best box for some of these pixels, if any is good."""
        whole = complete(scene, fit_visible(scene, pixels, pixels, FURNITURE), FURNITURE)
        whole = whole.with_face(0, 2, min(scene.floor_under(whole.center), whole.limits[0, 2]))
        tries, fits = self._refiner.refine(scene, label, self._starts(scene, label, pixels, whole), passes=4)
        height_ratio = whole.size[2] / self._usual_sizes[label][2]
        if label in BLOCKS and HEIGHT_RATIOS[0] < height_ratio < HEIGHT_RATIOS[1]:
            # The refiner makes a side table as large as a dining table, so the plain fit competes too.
            tries, fits = np.r_[tries, whole.array[None]], np.r_[fits, LEAST_FIT]
        counts, purities = _agreement(scene, tries, pixels)
        is_good = (fits >= LEAST_FIT) & (counts >= FEWEST_TO_ADD) & (purities > LEAST_PURITY)
        merits = is_good * counts * (fits * purities) ** 2
        return Cuboid.from_array(tries[merits.argmax()]) if is_good.any() else None

    def _starts(self, scene: Scene, label: str, pixels: np.ndarray, whole: Cuboid) -> np.ndarray:
        """(TRIES, 7): the box of all the points, and boxes of the usual size behind some of them."""
        size, floor = self._usual_sizes[label], scene.floor_under(whole.center)
        near = scene.points[thinned(pixels, TRIES), :2]
        behind = near * (1 + size[:2].min() / 3 / np.linalg.norm(near, axis=1, keepdims=True))
        yaws = whole.yaw + np.arange(TRIES) * np.pi / 2
        if label not in SEEN_FROM_BEHIND:
            yaws += np.pi * (np.cos(yaws) * behind[:, 0] + np.sin(yaws) * behind[:, 1] > 0)
        starts = np.c_[behind, np.tile([floor + size[2] / 2, *size], (TRIES, 1)), yaws]
        starts[0] = whole.array
        return starts


def share_out(
    scene: Scene, pixels: np.ndarray, boxes: list[Cuboid], reach: float = REACH
) -> list[np.ndarray]:
    """Each box's pixels: those within reach that lie deeper in it than in any other."""
    points = scene.points[pixels]
    owners = np.argmin([*(box.distances(points) for box in boxes), np.full(len(pixels), reach)], axis=0)
    return [pixels[owners == index] for index in range(len(boxes))]


def beyond(scene: Scene, pixels: np.ndarray, boxes: list[Cuboid]) -> np.ndarray:
    """The pixels that are out of every box's reach."""
    for box in boxes:
        pixels = pixels[box.distances(scene.points[pixels]) > REACH]
    return pixels


def _agreement(scene: Scene, tries: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of (N, 7) boxes: how many of `pixels` it holds, and their share of all that is in it."""
    boxes, own = [Cuboid.from_array(box) for box in tries], scene.points[thinned(pixels, 1000)]
    others = scene.points[scene.obstacles[~np.isin(scene.ids[scene.obstacles], np.unique(scene.ids[pixels]))]]
    counts = len(pixels) * np.array([(box.distances(own) < CONTACT / 2).mean() for box in boxes])
    foreign = scene.pixels_a_sample * np.array([(box.distances(others) < -CONTACT).sum() for box in boxes])
    return counts, counts / (counts + foreign).clip(min=1)


def _on_floor(scene: Scene, box: Cuboid) -> Cuboid:
    floor, (bottom, top) = scene.floor_under(box.center), box.limits[:, 2]
    return box.with_face(0, 2, floor) if abs(bottom - floor) < FLOOR_SNAP < top - floor else box
