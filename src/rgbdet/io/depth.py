"""Depth images."""

from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from rgbdet.errors import InputError
from rgbdet.io.images import ImageFile, check_pixels, name_of, read_image
from rgbdet.io.other_formats import check_format
from rgbdet.io.packed_depth import PACKED_DEPTH_SUFFIX, read_packed_depth
from rgbdet.io.reading import decoding, error_context, map_npy, missing_extra
from rgbdet.io.realsense_snapshot import RAW_SUFFIX, read_raw_depth


def read_depth(file: ImageFile) -> np.ndarray:
    """The numbers as they are stored; `Frame` finds their unit. An open file must be a PNG."""
    with error_context(name_of(file)):
        if isinstance(file, str | Path):
            check_format(Path(file))
        if isinstance(file, str | Path) and (read := _READERS.get(Path(file).suffix.lower())):
            return read(Path(file))
        image = read_image(file)
        if image.mode != "F" and not image.mode.startswith("I"):
            raise InputError(
                "It is an 8-bit or coloured picture, not depth measurements. Give the camera's raw depth "
                "as a 16-bit PNG or TIFF, EXR or .npy; the photo goes in --color."
            )
        # Pillow stretches a PGM's values to the full range.
        if image.format == "PPM":
            raise InputError("PGM depth is not read. Save it as a 16-bit PNG or TIFF, or as .npy.")
        return np.asarray(image)


def _read_npy(path: Path) -> np.ndarray:
    mapped = map_npy(path)
    check_pixels(mapped.size, 1)
    if mapped.squeeze().ndim != 2 and mapped.ndim != 2 and mapped.shape[2:] not in ((3,), (4,)):
        raise InputError(
            f"An array of shape {mapped.shape} is neither one depth image, (height, width), nor a cloud, "
            "(N, 3) or (N, 6). Save one frame a file."
        )
    return np.array(mapped if mapped.ndim == 2 else mapped.squeeze())


def _read_tiff(path: Path) -> np.ndarray:
    """Pillow reads the header and OpenCV the pixels, since Pillow has no float64."""
    with path.open("rb") as file, decoding("a TIFF image"):
        tags = Image.Exif()
        tags.load_from_fp(file)
        check_pixels(tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength])
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("its pixels cannot be decoded")
        return pixels


def _read_exr(path: Path) -> np.ndarray:
    try:
        import OpenEXR
    except ImportError as error:
        raise missing_extra("Reading EXR", "exr") from error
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


_READERS = {
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".exr": _read_exr,
    ".npy": _read_npy,
    PACKED_DEPTH_SUFFIX: read_packed_depth,
    RAW_SUFFIX: read_raw_depth,
}
DEPTH_SUFFIXES = (".png", *_READERS)
