"""Opening an image file, with its size checked before any pixel is decoded."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding

MOST_PIXELS = 100_000_000

_TOO_LARGE = f"The image has over {MOST_PIXELS // 10**6} megapixels, which is the limit. Scale it down."


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(_TOO_LARGE)


@contextmanager
def open_image(file: Path | BinaryIO) -> Iterator[Image.Image]:
    with decoding("a PNG, JPEG, TIFF, PPM, BMP or WebP image"), warnings.catch_warnings():
        # Pillow warns of sizes within our limit, and of damage that it then raises an error for.
        warnings.simplefilter("ignore")
        try:
            image = Image.open(file, formats=("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP"))
        except Image.DecompressionBombError as error:
            raise InputError(_TOO_LARGE) from error
        with image:
            check_pixels(*image.size)
            yield image
