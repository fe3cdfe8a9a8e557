"""A made-up bedroom, as SUN RGB-D's commonest camera would see it."""

from dataclasses import replace

import numpy as np

from rgbdet.data.sample import Sample, collate, fit_to_model
from rgbdet.frame import Frame
from rgbdet.geometry.batch import Batch, InputSettings
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.workflows.bench.rays import box_crossings

CLASSES = tuple(f"class {number}" for number in range(10))

_TILT = upright_from_up(np.array([0, -np.cos(0.3), -np.sin(0.3)]))
_CAMERA = Camera(730, 530, 529.5, 529.5, 364.5, 264.5, 1000, _TILT)

# Centres and sizes. The camera is 1.4 m above the floor.
_FURNITURE = np.array(
    [
        [-0.9, 3.4, -1.1, 1.6, 2.0, 0.6],
        [0.3, 4.2, -1.1, 0.5, 0.4, 0.6],
        [1.6, 3.6, -1.0, 0.7, 1.4, 0.8],
        [0.9, 2.5, -0.95, 0.5, 0.5, 0.9],
        [1.0, 4.3, -0.5, 0.8, 0.3, 1.8],
    ]
)
_FLOOR_AND_WALLS = np.array([[0, 0, -1.5, 20, 20, 0.2], [0, 4.6, 0, 20, 0.2, 20], [2.1, 0, 0, 0.2, 20, 20]])


def render() -> tuple[np.ndarray, np.ndarray, Camera]:
    """What a `Frame` is made of: noisy depth in millimetres, a photo, and their camera."""
    rng, shape = np.random.default_rng(0), (_CAMERA.height, _CAMERA.width)
    rows, columns = np.indices(shape).reshape(2, -1)
    rays = _CAMERA.unproject(columns, rows, np.ones(rows.size)) @ _TILT.T
    blocks = np.r_[_FURNITURE, _FLOOR_AND_WALLS].reshape(-1, 2, 3)
    depths = [box_crossings(rays, [centre - size / 2, centre + size / 2])[0] for centre, size in blocks]
    millimetres = 1000 * np.min(depths, axis=0) * rng.normal(1, 0.002, rows.size)
    colors = rng.integers(0, 236, (len(depths), 3))[np.argmin(depths, axis=0)]
    colors += rng.integers(0, 20, colors.shape)
    return millimetres.astype(np.uint16).reshape(shape), colors.astype(np.uint8).reshape(*shape, 3), _CAMERA


def labelled_batch(frame: Frame, inputs: InputSettings, size: int, *, with_photo: bool) -> Batch:
    """`size` samples of the room's points, each with its five boxes."""
    count = len(_FURNITURE)
    samples = (
        Sample.draw(frame, inputs.points, rng, with_photo=with_photo, with_colors=inputs.colors)
        for rng in map(np.random.default_rng, range(size))
    )
    boxes, labels = np.c_[_FURNITURE, np.zeros(count)], np.arange(count)
    boxes_2d = np.array([20.0, 150, 200, 400]) + 120 * labels[:, None] * [1, 0, 1, 0]
    labelled = (replace(sample, boxes=boxes, labels=labels, boxes_2d=boxes_2d) for sample in samples)
    return collate([fit_to_model(sample, inputs) for sample in labelled], inputs.pad_to)
