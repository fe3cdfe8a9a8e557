"""A frame's objects, and the image that says which pixels are whose."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rgbdet import Boxes
from tools.masks.completion import complete
from tools.masks.cuboid import Cuboid
from tools.masks.fitting import fit_visible
from tools.masks.furniture import FurnitureFitter, beyond, share_out
from tools.masks.priors import FURNITURE, OTHER, PRIORS, Prior
from tools.masks.scene import Scene
from tools.masks.splitting import FEWEST_PIXELS, outlines, split_objects
from tools.masks.vocabulary import Category, Vocabulary

BACKGROUND, UNKNOWN = 0, 65535
FEWEST_TO_LEARN = 150
"""Pixels. A smaller object is less than one patch of the image backbone, so it is ignored."""
MARGIN = 0.05
"""Metres beyond its fitted box at which an object's pixel is taken to have a false depth."""
LEAST_SHARE_HELD = 0.4
"""Of an object's pixels. A box that holds fewer has the wrong shape for it, and is ignored."""
LEAST_SHARE_SEEN = 0.08
"""Of a box's front. With less, the box is a guess, and is ignored."""


@dataclass(frozen=True)
class Instance:
    label: str
    box: Cuboid
    pixels: np.ndarray
    is_ignored: bool = False


def find_instances(
    scene: Scene, vocabulary: Vocabulary, fitter: FurnitureFitter, given: Boxes
) -> Iterator[Instance]:
    """`given` is the frame's furniture boxes, in the scene's upright frame."""
    present = set(np.flatnonzero(np.bincount(scene.ids)).tolist())
    for category in vocabulary.categories:
        if present.isdisjoint(category.ids):
            continue
        pixels = scene.pixels_of(category.ids)
        if category.label in vocabulary.furniture:
            own_boxes = given.array[given.ids_in([category.label]) == 0]
            yield from _furniture(scene, category.label, pixels, fitter, own_boxes)
        else:
            yield from _fitted(scene, category, pixels, PRIORS.get(category.label, OTHER))


def instance_image(scene: Scene, vocabulary: Vocabulary, instances: list[Instance]) -> np.ndarray:
    """(H, W) uint16: `BACKGROUND`, `UNKNOWN`, or an instance's number counting from 1."""
    image = np.full(len(scene.ids), UNKNOWN, np.uint16)
    image[scene.solid(scene.pixels_of(vocabulary.background_ids))] = BACKGROUND
    for number, instance in enumerate(instances, 1):
        image[instance.pixels] = number
    return image.reshape(scene.shape)


def _furniture(
    scene: Scene, label: str, pixels: np.ndarray, fitter: FurnitureFitter, given: np.ndarray
) -> Iterator[Instance]:
    boxes, pixels = fitter.fit(scene, label, pixels, given), scene.solid(pixels)
    for box, own in zip(boxes, share_out(scene, pixels, boxes), strict=True):
        if len(own) >= FEWEST_PIXELS:
            yield Instance(label, box, own, len(own) < FEWEST_TO_LEARN)
    rest = _fitted(scene, Category(label, (), is_ignored=True), beyond(scene, pixels, boxes), FURNITURE)
    yield from (each for each in rest if len(each.pixels) >= FEWEST_TO_LEARN)


def _fitted(scene: Scene, category: Category, pixels: np.ndarray, prior: Prior) -> Iterator[Instance]:
    objects = split_objects(scene, pixels, prior)
    for own, outline in zip(objects, outlines(scene, pixels, objects), strict=True):
        visible = fit_visible(scene, own, outline, prior)
        box = complete(scene, visible, prior)
        held = own[box.distances(scene.points[own]) < MARGIN]
        if len(held) >= FEWEST_PIXELS:
            is_well_held = len(held) >= max(FEWEST_TO_LEARN, LEAST_SHARE_HELD * len(own))
            is_good = is_well_held and _is_plausible(visible, box, prior)
            yield Instance(category.label, box, held, category.is_ignored or not is_good)


def _is_plausible(visible: Cuboid, whole: Cuboid, prior: Prior) -> bool:
    """Whether it is small enough to be one object, and enough of it shows."""
    sides = [*sorted(visible.size[:2], reverse=True), visible.size[2]]
    share_seen = visible.size[1:].prod() / whole.size[1:].prod()
    return bool(np.less_equal(sides, prior.largest).all() and share_seen >= LEAST_SHARE_SEEN)
