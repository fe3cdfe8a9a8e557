"""MATLAB files of versions 5 to 7."""

import struct
import zlib
from io import BytesIO

import numpy as np

_HEADER_BYTES, _COMPRESSED = 128, 15
_MAX_BYTES = 2**30
"""Bounds what a damaged variable can unpack to."""


def matlab_variable(content: bytes, name: str) -> np.ndarray:
    """Returns the named variable of a .mat file's content.

    SciPy parses while it decompresses, and damage can crash it. So the file is decompressed here first, which
    tests its checksums.
    """
    from scipy.io import loadmat

    parts, start = [content[:_HEADER_BYTES]], _HEADER_BYTES
    while start < len(content):
        kind, size = struct.unpack_from("<II", content, start)
        part = content[start : start + 8 + size]
        parts.append(_unpacked(part[8:]) if kind == _COMPRESSED else part)
        start += 8 + size
    return loadmat(BytesIO(b"".join(parts)), variable_names=[name])[name]


def _unpacked(packed: bytes) -> bytes:
    stream = zlib.decompressobj()
    plain = stream.decompress(packed, _MAX_BYTES)
    # MATLAB leaves some streams without an end, and so without a checksum.
    if not stream.eof and len(plain) != 8 + struct.unpack_from("<II", plain)[1]:
        raise ValueError("a variable has another size than it states")
    return plain
