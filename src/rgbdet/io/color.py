"""Photos."""

import numpy as np
from PIL import ExifTags, ImageOps

from rgbdet.geometry.calibration import Size
from rgbdet.io.images import ImageFile, name_of, read_image
from rgbdet.io.reading import decoding, error_context

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".ppm", ".tif", ".tiff")

_EXIF_DEGREES = {3: 180, 4: 180, 5: 90, 6: 90, 7: 270, 8: 270}


def read_photo(file: ImageFile, depth_size: Size | None = None) -> tuple[np.ndarray, int]:
    """The pixels, stored as depth of that size is, and the degrees clockwise that stand both upright.

    An EXIF orientation is taken to describe the depth too, unless its shape shows that it was already turned.
    """
    with error_context(name_of(file)), decoding("a photo"):
        image = read_image(file)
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
