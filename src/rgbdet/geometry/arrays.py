"""Callers' arrays, tensors, lists and typed numbers, as checked NumPy arrays."""

import re
from typing import Any

import numpy as np

from rgbdet.errors import InputError

FARTHEST_POSE = 1e9
"""Metres from its world's origin, which is far beyond any map's coordinates."""
_ROTATION_TOLERANCE = 0.02
"""Accepts a rotation that was printed with two decimals."""

# OpenBLAS does a matrix product of up to so many multiplications on the calling thread.
_SERIAL_PRODUCTS = 2**18


def as_array(value: Any, what: str) -> np.ndarray:
    """An array of numbers, which may share memory with `value`. `what` names it in errors."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{what} must be an array of numbers; got {type(value).__name__} of {array.dtype}.")
    return array


def parse_numbers(text: str) -> list[float]:
    """The numbers of text such as `1, 2, 3` or a printed matrix; none if anything else is in it."""
    try:
        return [float(word) for word in re.findall(r"[^\s,;\[\]()\"']+", text.replace("\N{MINUS SIGN}", "-"))]
    except ValueError:
        return []


def as_rotation(value: Any, what: str) -> np.ndarray:
    """A float64 3 x 3 rotation. Anything else is refused, under the name `what`."""
    matrix = as_array(value, what).astype(np.float64)
    if matrix.shape != (3, 3) or not (
        np.abs(matrix).max() < 2 and np.abs(matrix @ matrix.T - np.eye(3)).max() < _ROTATION_TOLERANCE
    ):
        raise InputError(f"{what} must be a 3 x 3 rotation, with rows of length 1 at right angles.")
    if np.linalg.det(matrix) < 0:
        raise InputError(f"{what} is a mirror image, not a rotation. Reverse one of its axes.")
    return matrix


def as_pose(value: Any, what: str) -> np.ndarray:
    """A float64 4 x 4 rigid transform. Anything else is refused, under the name `what`."""
    matrix = as_array(value, what).astype(np.float64)
    if (
        matrix.shape != (4, 4)
        or not np.abs(matrix).max() < FARTHEST_POSE
        or not np.allclose(matrix[3], (0, 0, 0, 1))
    ):
        raise InputError(f"{what} must be a 4 x 4 transform of finite numbers whose last row is 0, 0, 0, 1.")
    as_rotation(matrix[:3, :3], f"The top left of {what}")
    return matrix


def as_color_bytes(value: Any, what: str) -> np.ndarray:
    """A uint8 copy of colours. The largest value shows their range: 0 to 1, or 8, 10, 12, 14 or 16 bits."""
    colors = as_array(value, what)
    if colors.dtype == np.uint8:
        return np.array(colors, order="C")
    colors = np.ascontiguousarray(colors)
    if not np.isfinite(colors).all():
        colors = np.nan_to_num(colors, posinf=0, neginf=0)
    top = colors.max(initial=0)
    if colors.min(initial=0) < -0.1 or top > 65535:
        raise InputError(f"{what} runs from {colors.min():g} to {top:g}. Give RGB in 0 to 255 or in 0 to 1.")
    white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if top <= 2**bits)
    scale = 255.0 if colors.dtype.kind == "f" and top < 1.5 else 255 / white
    return np.rint(colors * np.float32(scale)).clip(0, 255).astype(np.uint8, order="C")


def serial_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` for a small matrix `b`, in pieces that do not wake NumPy's BLAS threads.

    Once woken they spin for about 0.1 s, and the model's own threads then wait for their cores.
    """
    rows = max(1, _SERIAL_PRODUCTS // max(b.size, 1))
    return a @ b if len(a) <= rows else np.concatenate([a[i : i + rows] @ b for i in range(0, len(a), rows)])
