"""A rigid transform as users give it: a matrix, or a position and a quaternion."""

import os
import re
from pathlib import Path

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_pose, parse_numbers
from rgbdet.geometry.trajectory import poses_from_rows

_FORMS = "Give x,y,z,qx,qy,qz,qw, or the 12 or 16 numbers of a matrix row by row, directly or in a text file"


def read_transform(given: str | Path) -> np.ndarray:
    """A 4 x 4 transform from numbers, or from a file that holds nothing but them and # comments."""
    text = str(given)
    if os.path.isfile(given):  # noqa: PTH113 (Path.is_file raises on text too long for a file's name)
        with Path(given).open(encoding="utf-8-sig", errors="replace") as file:
            text = re.sub("#.*", "", file.read(10_000))
    if not len(numbers := np.array(parse_numbers(text))):
        raise InputError(f"{given}: neither numbers nor a file of numbers. {_FORMS}.")
    if len(numbers) not in (7, 12, 16) or not np.isfinite(numbers).all():
        raise InputError(f"{given}: {np.isfinite(numbers).sum()} numbers are not a transform. {_FORMS}.")

    if len(numbers) == 7:
        if np.isnan(transform := poses_from_rows(numbers[None])[0]).any():
            raise InputError(f"{given}: the last four numbers are not a unit quaternion. {_FORMS}.")
    else:
        transform = np.eye(4)
        transform.flat[: len(numbers)] = numbers
    return as_pose(transform, f"The transform {given}")
