"""Depth images."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.units import unrotate_bits
from rgbdet.io.images import check_pixels, open_image
from rgbdet.io.packed_depth import PACKED_DEPTH_SUFFIX, read_packed_depth
from rgbdet.io.reading import blaming, decoding

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".exr", ".npy", PACKED_DEPTH_SUFFIX)

SUNRGBD_FARTHEST_MM = 8000


def read_depth(file: str | Path | BinaryIO) -> np.ndarray:
    """The numbers as they are stored; `Frame` finds their unit. An open file must be a PNG, TIFF or PGM."""
    file = Path(file) if isinstance(file, str) else file
    with blaming(file if isinstance(file, Path) else getattr(file, "name", "depth")):
        if isinstance(file, Path) and file.suffix == PACKED_DEPTH_SUFFIX:
            return read_packed_depth(file)
        if isinstance(file, Path) and file.suffix.lower() == ".npy":
            return _read_npy(file)
        if isinstance(file, Path) and file.suffix.lower() == ".exr":
            return _read_exr(file)
        with open_image(file) as image:
            if image.mode != "F" and not image.mode.startswith("I"):
                raise InputError(
                    "It is an 8-bit or coloured picture, not depth measurements. Give the camera's raw depth "
                    "as a 16-bit PNG or TIFF, EXR or .npy; the photo goes in --color."
                )
            return np.asarray(image)


def read_sunrgbd_depth(file: str | Path | BinaryIO) -> np.ndarray:
    """uint16 millimetres from a SUN RGB-D depth PNG, held at 8 m as the dataset's toolbox holds them."""
    return np.minimum(unrotate_bits(read_depth(file)), SUNRGBD_FARTHEST_MM)


def map_npy(path: Path) -> np.ndarray:
    """The array of a .npy file, of which only the header has been read so far."""
    with decoding("a .npy array of numbers"):
        return np.lib.format.open_memmap(path, mode="r")


def _read_npy(path: Path) -> np.ndarray:
    mapped = map_npy(path)
    check_pixels(mapped.size, 1)
    if mapped.squeeze().ndim != 2 and mapped.ndim != 2:
        raise InputError(
            f"An array of shape {mapped.shape} is neither one depth image, (height, width), nor a cloud, "
            "(N, 3) or (N, 6). Save one frame a file."
        )
    return np.array(mapped if mapped.ndim == 2 else mapped.squeeze())


def _read_exr(path: Path) -> np.ndarray:
    try:
        import OpenEXR
    except ImportError as error:
        raise InputError('Reading EXR needs an extra. In rgbdet\'s folder: pip install ".[exr]"') from error
    path.stat()
    with decoding("an EXR image"):
        low, high = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        check_pixels(*(int(end) - int(start) + 1 for start, end in zip(low, high, strict=True)))
        channels = OpenEXR.File(str(path), separate_channels=True).channels()
        planes = {name: channel.pixels for name, channel in channels.items() if name != "A"}
        named = [plane for name, plane in planes.items() if name == "Z" or "depth" in name.lower()]
        # Depth saved as RGB is repeated in each channel, or fills just one.
        filled = [plane for plane in named or planes.values() if plane.any()] or list(planes.values())
        if not all(np.array_equal(plane, filled[0], equal_nan=True) for plane in filled[1:]):
            raise InputError(
                f"Its channels ({', '.join(planes)}) differ, so it is a coloured picture and not depth. "
                "Save depth as the only channel, or as Z."
            )
        return np.array(filled[0])
