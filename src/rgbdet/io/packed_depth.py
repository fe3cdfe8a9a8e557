"""Depth as `prepare` stores it: a NumPy file compressed by Zstandard.

It is lossless and about the size of a PNG, whose decoding would take most of a training frame's loading time.
"""

from io import BytesIO
from pathlib import Path

import numpy as np
import zstandard

from rgbdet.io.reading import decoding, read_bytes

PACKED_DEPTH_SUFFIX = ".zst"
_MAX_BYTES = 2**30
"""Above the largest depth image that is read. It bounds what a damaged file can unpack to."""


def pack_depth(depth: np.ndarray) -> bytes:
    """Returns the file's content for an (H, W) array, with its type and values unchanged."""
    plain = BytesIO()
    np.save(plain, depth, allow_pickle=False)
    return zstandard.ZstdCompressor(level=9, write_checksum=True).compress(plain.getvalue())


def read_packed_depth(path: Path) -> np.ndarray:
    """Returns the (H, W) array that `pack_depth` was given."""
    with decoding("a compressed depth array", "Delete it and run `rgbdet prepare` again"):
        packed = read_bytes(path, _MAX_BYTES)
        if zstandard.frame_content_size(packed) > _MAX_BYTES:
            raise ValueError(f"it unpacks to more than {_MAX_BYTES >> 20} MiB")
        plain = zstandard.decompress(packed, max_output_size=_MAX_BYTES)
        return np.lib.format.read_array(BytesIO(plain), allow_pickle=False)
