"""Photos."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from rgbdet.geometry.arrays import as_color_bytes
from rgbdet.geometry.calibration import Size
from rgbdet.io.images import ImageFile, name_of, read_full_depth_rgb, read_image
from rgbdet.io.reading import decoding, error_context

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".ppm", ".tif", ".tiff")

_EXIF_DEGREES = {3: 180, 4: 180, 5: 90, 6: 90, 7: 270, 8: 270}


def read_photo(file: ImageFile, depth_size: Size | None = None) -> tuple[np.ndarray, int]:
    """The pixels, stored as depth of that size is, and the degrees clockwise that stand both upright.

    An EXIF orientation is taken to describe the depth too, unless its shape shows that it was already turned.
    """
    with error_context(name_of(file)), decoding("a photo"):
        image = read_image(file)
        if image.format != "JPEG" and image.mode in ("RGB", "RGBA"):
            _restore_low_bits(image, file)
        degrees = _EXIF_DEGREES.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0)
        if (
            degrees % 180
            and depth_size
            and (image.width - image.height) * (depth_size[0] - depth_size[1]) < 0
        ):
            image, degrees = ImageOps.exif_transpose(image), 0
        # Converting 16-bit grey would clip it.
        keep = image.mode == "RGB" or image.mode.startswith("I")
        return np.asarray(image if keep else image.convert("RGB")), degrees


def _restore_low_bits(image: Image.Image, file: ImageFile) -> None:
    """Rereads a dark image in place. It may hold 10 to 14 bits in 16, of which Pillow kept the top byte."""
    if np.asarray(image.resize((32, 32), Image.Resampling.NEAREST))[..., :3].max() >= 1 << (14 - 8):
        return
    pixels = read_full_depth_rgb(file)
    if pixels is not None and pixels.dtype == np.uint16:
        image.paste(Image.fromarray(as_color_bytes(pixels, "The photo")))
