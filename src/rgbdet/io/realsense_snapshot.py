"""The depth in a RealSense Viewer snapshot. Its PNG is only a picture; the measurements are in the .raw."""

import csv
from pathlib import Path

import numpy as np

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding, error_context, read_bytes

RAW_SUFFIX = ".raw"

_MAX_CSV_BYTES = 2**20  # The Viewer's has a dozen lines.


def metadata_file(raw: Path) -> Path:
    """Returns the path of the CSV that has the size and the intrinsics of a snapshot's .raw file."""
    return raw.with_name(f"{raw.stem}_metadata.csv")


def read_raw_depth(path: Path) -> np.ndarray:
    """Returns the (H, W) uint16 depth in the sensor's unit, which a snapshot does not state."""
    size, metadata = path.stat().st_size, metadata_file(path)
    if not metadata.is_file():
        raise InputError(
            f"A .raw file does not state its size. Put RealSense Viewer's {metadata.name} beside it, or "
            "save the depth as a 16-bit PNG or .npy."
        )
    with error_context(metadata), decoding("RealSense Viewer's metadata in UTF-8 text"):
        text = read_bytes(metadata, _MAX_CSV_BYTES).decode("utf-8-sig")
        rows = csv.reader(text.replace(";", ",").replace("\t", ",").splitlines(), skipinitialspace=True)
        fields = {row[0].strip().lower(): row[1].strip() for row in rows if row[1:]}
        encoding, width, height = fields["format"], int(fields["resolution x"]), int(fields["resolution y"])
    if encoding.upper() != "Z16":
        raise InputError(f"It holds {encoding} pixels, not Z16 depth. Give the snapshot's Depth.raw.")
    if min(width, height) < 1 or size != 2 * width * height:
        raise InputError(
            f"It has {size:,} bytes, but {metadata.name} describes {width} x {height} pixels of 2 bytes. "
            "Copy both files of the snapshot again."
        )
    return np.fromfile(path, "<u2").reshape(height, width)
