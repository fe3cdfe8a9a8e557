"""Decoding an image file, with its size checked first."""

from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

from PIL import Image

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding

MOST_PIXELS = 100_000_000

ImageFile = str | Path | BinaryIO

_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")
_TOO_LARGE = f"The image has over {MOST_PIXELS // 10**6} megapixels, which is the limit. Scale it down."


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(_TOO_LARGE)


def name_of(file: ImageFile) -> str:
    return str(file) if isinstance(file, str | Path) else getattr(file, "name", "The image")


def read_image(file: ImageFile) -> Image.Image:
    with (
        decoding("a PNG, JPEG, TIFF, PPM, BMP or WebP image"),
        Path(file).open("rb") if isinstance(file, str | Path) else nullcontext(file) as stream,
    ):
        try:
            image = Image.open(stream, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(_TOO_LARGE) from error
        check_pixels(*image.size)
        if image.format == "PNG":
            # Decoding alone passes over the checksums, and makes wrong pixels of a damaged file.
            image.verify()
            image = Image.open(stream, formats=_FORMATS)
        image.load()
        return image
