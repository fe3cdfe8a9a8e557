"""Decoding an image file, with its size checked first."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding

MOST_PIXELS = 100_000_000

ImageFile = str | Path | BinaryIO

_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
_TOO_LARGE = f"The image has over {MOST_PIXELS // 10**6} megapixels, which is the limit. Scale it down."


def check_pixels(width: int, height: int) -> None:
    """Refuses an image of more than `MOST_PIXELS`."""
    if width * height > MOST_PIXELS:
        raise InputError(_TOO_LARGE)


def name_of(file: ImageFile) -> str:
    """What to call a path or an open file in a message."""
    return str(file) if isinstance(file, str | Path) else getattr(file, "name", "The image")


def read_image(file: ImageFile) -> Image.Image:
    """The decoded image of a path or an open file, as Pillow gives it."""
    with decoding("a PNG, JPEG, TIFF, PPM, BMP or WebP image"), _opened(file) as stream:
        try:
            image = Image.open(stream, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(_TOO_LARGE) from error
        check_pixels(*image.size)
        if image.format == "PNG":
            # Decoding alone skips the checksums, and would give wrong pixels for a damaged file.
            image.verify()
            image = Image.open(stream, formats=_FORMATS)
        image.load()
        return image


def read_full_depth_rgb(file: ImageFile) -> np.ndarray | None:
    """(H, W, 3) RGB with all of its bits, of which Pillow keeps the top 8; None if OpenCV cannot read it."""
    with _opened(file) as stream:
        stream.seek(0)
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), flags)
    return None if pixels is None else pixels[..., ::-1]


def _opened(file: ImageFile) -> AbstractContextManager[BinaryIO]:
    return Path(file).open("rb") if isinstance(file, str | Path) else nullcontext(file)
