"""Lens distortion, between ideal rays (x/z, y/z) and the places where a real lens puts them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

LensModel = Literal["brown_conrady", "modified_brown_conrady", "fisheye"]
Pair = tuple[np.ndarray, np.ndarray]

_MAX_STEPS, _TOLERANCE = 40, 1e-5
"""For `undistort`. The tolerance is a hundredth of a pixel at a focal length of 1,000."""


@dataclass(frozen=True)
class Lens:
    """A distortion model and its coefficients.

    - `brown_conrady` is OpenCV's and ROS's: k1, k2, p1, p2, then optionally k3 to k6.
    - `modified_brown_conrady` (RealSense) applies the tangential terms after the radial ones.
    - `fisheye` is the equidistant model of Kannala and Brandt: k1 to k4.
    """

    coefficients: tuple[float, ...]
    model: LensModel = "brown_conrady"

    def distort(self, x: np.ndarray, y: np.ndarray) -> Pair:
        """Where the lens puts the rays (x/z, y/z), in the same units and shape."""
        padded = (*self.coefficients, *[0.0] * 8)
        r2 = x * x + y * y
        if self.model == "fisheye":
            radius = np.sqrt(r2).clip(1e-9)
            angle = np.arctan(radius)
            scale = angle / radius * np.polyval([*padded[3::-1], 1], angle * angle)
            return x * scale, y * scale
        k1, k2, p1, p2, k3, k4, k5, k6 = padded[:8]
        scale = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        u, v = (x * scale, y * scale) if self.model == "modified_brown_conrady" else (x, y)
        return (
            x * scale + 2 * p1 * u * v + p2 * (r2 + 2 * u * u),
            y * scale + 2 * p2 * u * v + p1 * (r2 + 2 * v * v),
        )

    def undistort(self, target_x: np.ndarray, target_y: np.ndarray) -> Pair:
        """The inverse of `distort`; NaN where no ray lands at the target."""
        # Each step rescales and turns the guess by as much as its image is off.
        target = target_x + 1j * target_y + 1e-12
        guess = target
        with np.errstate(all="ignore"):
            for _ in range(_MAX_STEPS):
                x, y = self.distort(guess.real, guess.imag)
                image = x + 1j * y
                converged = np.abs(image - target) < _TOLERANCE
                if converged.all():
                    break
                guess = np.where(converged, guess, guess * target / image)
        return np.where(converged, guess.real, np.nan), np.where(converged, guess.imag, np.nan)
