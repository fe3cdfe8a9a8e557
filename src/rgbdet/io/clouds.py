"""Point cloud files: PLY, PCD, .npy and headerless .bin."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rgbdet.errors import InputError
from rgbdet.io.reading import decoding, error_context, map_npy

CLOUD_SUFFIXES = (".ply", ".pcd", ".bin")
"""A .npy file may be a cloud or a depth image; `is_cloud` tells."""
MAX_POINTS = 200_000_000
"""Their positions alone take 2.4 GB in float32. Larger clouds are refused from the header."""

Points = tuple[np.ndarray, np.ndarray | None]

_MAX_VALUES = 10_000
"""Per point. PCL's largest descriptors have about 2,000, so a header with more is damaged."""
_MAX_HEADER = 10_000
"""Lines in a header, and bytes in one of them. A file that is not a cloud is given up on there."""
_MIN_ROWS = 10
"""A .npy array with fewer rows is a matrix or a tiny image, and not a cloud."""
_COLUMNS = (3, 4, 6, 7, 9)
_COLOR_NAMES = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_PLY_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_PLY_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "i2",
    "ushort": "u2",
    "int": "i4",
    "uint": "u4",
    "float": "f4",
}


def is_cloud(path: Path) -> bool:
    """Whether a file is a point cloud. For a .npy file, the array's shape tells it from a depth image."""
    if path.suffix.lower() != ".npy":
        return path.suffix.lower() in CLOUD_SUFFIXES
    with error_context(path):
        array = map_npy(path)
    if array.ndim == 3:  # An image of x, y, z; whole numbers would be a picture.
        return array.shape[2] in (3, 6) and array.dtype.kind == "f"
    return bool(array.dtype.names) or (
        array.ndim == 2 and array.shape[1] in _COLUMNS and not 0 < len(array) < _MIN_ROWS
    )


def read_cloud(path: str | Path) -> Points:
    """Returns (N, 3) positions and (N, 3) RGB or None, as stored. `Frame.from_points` finds their units."""
    path = Path(path)
    readers = {".ply": _read_ply, ".pcd": _read_pcd, ".npy": _read_npy, ".bin": _read_bin}
    with error_context(path):
        if path.suffix.lower() not in readers:
            raise InputError(f"It is not a cloud. Give one of {', '.join(readers)}.")
        return readers[path.suffix.lower()](path)


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"It has {count:,} points, and the limit is {MAX_POINTS:,}. Thin it or cut it up.")


def _read_ply(path: Path) -> Points:
    """Only the vertices are read, so a mesh costs no more than its points and may have faces of any shape."""
    with path.open("rb") as file, decoding("a PLY file"):
        lines = [line.lower().split() for line in _header(file, "end_header")]
        encoding = next(words[1] for words in lines if words[0] == "format")
        elements: dict[str, tuple[int, list[tuple[str, np.dtype]]]] = {}
        for keyword, *words in lines:
            if keyword == "element" and "vertex" in elements:
                break
            if keyword == "element":
                _, fields = elements[words[0]] = (int(words[1]), [])
            elif keyword == "property" and words[0] == "list":
                raise InputError(
                    f"It has a list ({words[-1]}) before or among its vertices, a layout that is not read. "
                    "Save it with plain vertices first, as Open3D, MeshLab and CloudCompare do."
                )
            elif keyword == "property":
                kind = np.dtype(_PLY_ORDERS[encoding] + np.dtype(_PLY_TYPES.get(words[0], words[0])).str[1:])
                fields.append((words[1], kind))
        _check_count(elements["vertex"][0])
        for count, fields in elements.values():
            records = _records(path, file, np.dtype(fields), count, text=encoding == "ascii")
    return _by_name(records)


def _read_pcd(path: Path) -> Points:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file, decoding("a PCD file"):
        lines = [line for line in _header(file, "data") if not line.startswith("#")]
        if not any(line.startswith("COUNT") for line in lines):
            lines.append(
                "COUNT" + " 1" * len(next(line for line in lines if line.startswith("SIZE")).split()[1:])
            )
        header = MetaData.parse_header(lines)
        _check_count(header.points)
        if sum(header.count) > _MAX_VALUES:
            raise ValueError(f"a point has over {_MAX_VALUES:,} values")
        if header.data == "binary_compressed":
            file.seek(0)
            return _by_name(PointCloud.from_fileobj(file).pc_data)  # type: ignore[arg-type]
        return _by_name(
            _records(path, file, header.build_dtype(), header.points, text=header.data == "ascii")
        )


def _header(file: BinaryIO, last_word: str) -> Iterator[str]:
    for _ in range(_MAX_HEADER):
        if line := file.readline(_MAX_HEADER).decode("utf-8-sig", "replace").strip():
            yield line
            if line.split()[0].lower() == last_word:
                return
    raise ValueError("its header has no end")


def _records(path: Path, file: BinaryIO, dtype: np.dtype, count: int, *, text: bool) -> np.ndarray:
    columns = len(dtype.names or ())
    room = (path.stat().st_size - file.tell()) // (columns if text else dtype.itemsize)
    if text and 0 < count <= room:
        lines = islice(filter(bytes.strip, file), count)
        records = np.loadtxt(lines, dtype, ndmin=1, usecols=range(columns))
    else:
        records = np.fromfile(file, dtype, min(count, room))
    if len(records) != count:
        raise ValueError(f"it holds fewer than the {count:,} points in its header")
    return records


def _by_name(records: np.ndarray) -> Points:
    fields = {name.lower(): records[name].ravel() for name in records.dtype.names or ()}
    if not {"x", "y", "z"} <= set(fields):
        raise InputError(f"Its points have {', '.join(fields)}, but not x, y and z. Export their positions.")
    xyz = np.stack([fields[axis] for axis in "xyz"], axis=1)
    for names in _COLOR_NAMES:
        if set(names) <= set(fields):
            return xyz, np.stack([fields[name] for name in names], axis=1)
    packed = fields.get("rgb", fields.get("rgba"))
    if packed is None or packed.itemsize != 4:
        return xyz, None
    # As the bits of a float, a colour is tiny, negative or NaN. Some text files give the integer instead.
    spelt_out = packed.dtype.kind != "f" or bool(np.all((packed == 0) | ((packed >= 1) & (packed <= 2**32))))
    bits = packed.astype(np.int64) if spelt_out else packed.astype(np.float32).view(np.uint32)
    return xyz, np.stack([(bits >> shift).astype(np.uint8) for shift in (16, 8, 0)], axis=1)


def _read_npy(path: Path) -> Points:
    mapped = map_npy(path)
    _check_count(mapped.size if mapped.dtype.names else mapped.size // max(1, *mapped.shape[-1:]))
    if mapped.dtype.names:
        return _by_name(mapped)
    if mapped.ndim < 2 or mapped.shape[-1] not in _COLUMNS or mapped.dtype.kind not in "iuf":
        raise InputError(
            f"A cloud is numbers of shape (N, 3) or (N, 6); this is {mapped.dtype} {mapped.shape}."
        )
    return _by_column(np.array(mapped).reshape(-1, mapped.shape[-1]))


def _by_column(rows: np.ndarray) -> Points:
    """Positions come first. Of the triples after them, colour is the one that is not a unit normal."""
    for start in range(3, rows.shape[1] - 2, 3):
        some = np.nan_to_num(rows[:: max(1, len(rows) // 1000), start : start + 3].astype(np.float64))
        unit_length = np.abs(np.linalg.norm(some, axis=1) - 1) < 1e-3
        if len(some) and some.min() >= 0 and not unit_length.all():
            return rows[:, :3], rows[:, start : start + 3]
    return rows[:, :3], None


def _read_bin(path: Path) -> Points:
    size = path.stat().st_size
    _check_count(size // 24)
    for dtype in map(np.dtype, ("<f4", "<f8")):
        if size and size % (6 * dtype.itemsize) == 0:
            rows = np.memmap(path, dtype, mode="r").reshape(-1, 6)
            if _is_xyz_rgb(rows[:: max(1, len(rows) // 5000) | 1]):
                return np.array(rows[:, :3]), np.array(rows[:, 3:])
    raise InputError(
        f"Its {size:,} bytes are not points of x, y, z, red, green, blue as little-endian float32 (24 bytes "
        "a point) or float64 (48). Save the cloud so, or as PLY, PCD or .npy, which state their layout."
    )


def _is_xyz_rgb(rows: np.ndarray) -> bool:
    """Whether (N, 6) rows look like positions and colours. The file's size alone proves nothing."""
    with np.errstate(invalid="ignore"):
        rows = rows[np.isfinite(rows).all(axis=1)].astype(np.float64)
    if not len(rows):
        return False
    xyz, rgb = np.abs(rows[:, :3]), rows[:, 3:]
    is_color = rgb.min() >= 0 and (rgb.max() <= 1.001 or (rgb.max() <= 255 and np.all(rgb == np.rint(rgb))))
    # Misread doubles have zero or wild numbers in every other place, and misread text has only tiny ones.
    return bool(is_color and xyz.max() < 1e8 and np.count_nonzero(np.median(xyz, axis=0) > 0.01) >= 2)
