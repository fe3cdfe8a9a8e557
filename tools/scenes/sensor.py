"""Makes exact renderings look as a camera and a depth sensor would give them."""

import cv2
import numpy as np
from numpy.random import Generator

MIDDLE_GREY = 0.25  # the mean linear brightness that automatic exposure aims at
GLARE = 0.005  # stray light in the lens, which keeps shadows from pure black
EDGE_STEP = 0.03  # a jump in depth of more than this share of it is an edge
FILLED_SHARE = 0.5  # of frames have their holes filled and edges smeared, as NYU's are


def _noise(rng: Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """Smooth noise with a standard deviation near 1, whose blobs are `grain` pixels wide."""
    cells = rng.standard_normal(
        (int(shape[0] / grain) + 2, int(shape[1] / grain) + 2, *shape[2:]), np.float32
    )
    return cv2.resize(cells, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def develop(radiance: np.ndarray, rng: Generator, roughness: float = 1) -> np.ndarray:
    """RGB bytes from linear radiance. `roughness` scales the blur, the noise and errors of exposure."""
    means = np.minimum(radiance[::8, ::8], 2).mean((0, 1)) + 1e-3
    gains = MIDDLE_GREY / means.mean() * (means.mean() / means) ** rng.uniform(0.1, 0.5)
    gains = gains * np.exp(roughness * (rng.normal(0, 0.3) + rng.normal(0, 0.04, 3)))
    light = cv2.transform(
        radiance * (1 + 0.06 * roughness * _noise(rng, radiance.shape[:2], 90))[..., None], np.diag(gains)
    )
    image = np.sqrt(np.tanh(light.clip(0) + GLARE))
    image = cv2.GaussianBlur(image, (0, 0), 0.55 + roughness * 0.5 * rng.random() ** 2)
    if rng.random() < 0.12 * roughness:  # the camera moved
        image = cv2.blur(image, rng.permutation([1, rng.choice([3, 5])]).tolist())
    contrast = 1 + roughness * rng.uniform(-0.05, 0.18)
    image = (
        0.5 + contrast * (image - 0.5) + roughness * rng.uniform(0.002, 0.018) * _noise(rng, image.shape, 1.6)
    )
    return (255 * image.clip(0, 1)).astype(np.uint8)


def sense_depth(depth: np.ndarray, cosines: np.ndarray, rng: Generator) -> np.ndarray:
    """Measured depth in metres, 0 for none. `cosines` are those of the angles at which rays meet surfaces."""
    shape, square = depth.shape, np.ones((3, 3), np.uint8)
    # Edges wander by a pixel or so.
    columns, rows = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in shape[::-1]))
    wander = float(rng.uniform(0.2, 0.8)) * _noise(rng, (*shape, 2), 4)
    depth = cv2.remap(
        depth,
        columns + wander[..., 0],
        rows + wander[..., 1],
        cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    )
    is_edge = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, square) > EDGE_STEP * depth + 0.01

    # A triangulating sensor's error is even in disparity, so it grows with the square of the depth.
    disparity = 1 / depth + float(rng.uniform(0.0003, 0.0014)) * (
        _noise(rng, shape, 2.5) + _noise(rng, shape, 25)
    )
    step = float(rng.uniform(0.0005, 0.003))
    depth = 1 / (np.maximum(np.round(disparity / step), 1) * step)
    depth += float(rng.uniform(0.0002, 0.0012)) * _noise(rng, shape, 2)

    if rng.random() < FILLED_SHARE:
        depth = cv2.medianBlur(depth, int(rng.choice([3, 5])))
        smeared = (_noise(rng, shape, 30) + float(rng.uniform(-0.5, 1))).clip(0, 1)
        return depth + smeared * (cv2.GaussianBlur(depth, (0, 0), rng.uniform(0.8, 2.2)) - depth)
    is_hole = is_edge & (_noise(rng, shape, 8) > rng.uniform(-1.5, 0.8))
    is_hole |= cosines < rng.uniform(0.04, 0.17) * (1 + 0.4 * _noise(rng, shape, 6))
    is_hole |= _noise(rng, shape, rng.uniform(8, 30)) > rng.uniform(1.9, 3.2)
    return np.where(is_hole, 0, depth)
