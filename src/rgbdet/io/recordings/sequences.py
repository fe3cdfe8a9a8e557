"""Recordings that are folders of images: TUM RGB-D, 7-Scenes, ScanNet, and any frames with pose files."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import nearest_in_time, poses_at
from rgbdet.io.cameras import NO_CAMERA, read_camera
from rgbdet.io.clouds import is_cloud
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.folders import FrameFiles, find_common_camera, find_frames, find_poses
from rgbdet.io.reading import decoding, error_context
from rgbdet.io.recordings.index import UNPAIRED, Decoder, Images, RecordingIndex, no_poses, with_units
from rgbdet.io.transforms import read_transform

log = logging.getLogger(__name__)

# Without a size, so that they are refused for images of any other than 640 x 480.
_TUM_CAMERA = Camera(0, 0, 525.0, 525.0, 319.5, 239.5, source="TUM's usual camera")
_SEVEN_SCENES_CAMERA = Camera(0, 0, 585.0, 585.0, 320.0, 240.0, source="7-Scenes' usual camera")
_TUM_UNITS = 5000.0


def open_tum(folder: Path, camera: Camera | None) -> RecordingIndex:
    times, depths = _read_list(folder / "depth.txt")
    photo_times, photos = _read_list(folder / "rgb.txt") if (folder / "rgb.txt").exists() else (times[:0], [])
    frames = [
        FrameFiles(depth.stem, depth, photos[partner] if partner >= 0 else None)
        for depth, partner in zip(depths, nearest_in_time(photo_times, times), strict=True)
    ]
    if len({frame.name for frame in frames}) < len(frames):
        raise InputError("depth.txt lists two files of one name. List each depth image once.")
    if camera is None:
        camera = read_camera(file) if (file := find_common_camera(folder)) else _assume(_TUM_CAMERA)
    poses, reason = no_poses(len(frames)), "there is no groundtruth.txt"
    if (trajectory := folder / "groundtruth.txt").exists():
        with error_context(trajectory), decoding("lines of time, x, y, z, qx, qy, qz, qw"):
            samples = np.array([row[:8] for row in _rows(trajectory)], dtype=np.float64).reshape(-1, 8)
        poses, reason = poses_at(samples, times), "groundtruth.txt has none near its time"
    notes = (UNPAIRED,) if photos else ()
    decode = partial(_decode, with_units(camera, _TUM_UNITS), read_camera, notes)
    return replace(_make_index(frames, decode, poses, lambda _: reason), timestamps=times)


def open_posed_folder(folder: Path, names: Collection[str], camera: Camera | None) -> RecordingIndex | None:
    """None unless it holds several depth images, and pose files that go with them."""
    if not any("pose" in name.lower() for name in names):
        return None
    frames = find_frames(folder)
    files = find_poses(folder, frames)
    if len(frames) < 2 or not any(files) or any(is_cloud(frame.depth) for frame in frames):
        return None
    if re.fullmatch(r"frame-\d{6}\.depth", frames[0].name):  # 7-Scenes
        if camera is None and frames[0].camera is None:
            camera = _assume(_SEVEN_SCENES_CAMERA)
    elif frames[0].camera is not None and frames[0].camera.name == "intrinsic_depth.txt":
        camera = camera or _scannet_camera(frames[0].camera)

    poses = no_poses(len(frames))
    for index, file in enumerate(files):
        with suppress(InputError):
            poses[index] = _read_pose(file)

    def why_no_pose(index: int) -> str:
        try:
            _read_pose(files[index])
        except InputError as error:
            return str(error).rstrip(".")
        return "its pose file has changed"

    return _make_index(frames, partial(_decode, camera, lru_cache(2)(read_camera), ()), poses, why_no_pose)


def _make_index(
    frames: list[FrameFiles],
    decode: Callable[[FrameFiles], Images],
    poses: np.ndarray,
    why_no_pose: Callable[[int], str],
) -> RecordingIndex:
    def decoders(indices: Sequence[int], _photos: bool) -> Iterator[Decoder]:
        return (partial(decode, frames[index]) for index in indices)

    folders = {file.parent for frame in frames for file in (frame.depth, frame.color) if file}
    return RecordingIndex([frame.name for frame in frames], decoders, poses, why_no_pose, folders=[*folders])


def _decode(
    camera: Camera | None, read: Callable[[Path], Camera], unpaired: tuple[str, ...], files: FrameFiles
) -> Images:
    if camera is None:
        if files.camera is None:
            raise InputError(NO_CAMERA)
        camera = read(files.camera)
    depth = read_depth(files.depth)
    if files.color is None:
        return Images(depth, None, camera, notes=unpaired)
    photo, rotate = read_photo(files.color, (depth.shape[1], depth.shape[0]))
    return Images(depth, photo, camera, rotate)


def _read_pose(file: Path | None) -> np.ndarray:
    if file is None:
        raise InputError("it has no pose file")
    try:
        with error_context(file):
            return read_transform(file)
    except InputError:
        if file.is_file() and re.search(rb"(?i)inf|nan", file.read_bytes()):
            raise InputError(f"{file.name} is not finite, which means that tracking was lost") from None
        raise


def _scannet_camera(file: Path) -> Camera:
    """The exporter can shrink the images, and leaves the intrinsics as they were for 640 x 480."""
    camera = read_camera(file)
    is_usual = abs(camera.cx - 320) < 20 and abs(camera.cy - 240) < 20
    return replace(camera, width=640, height=480) if is_usual else camera


def _assume(camera: Camera) -> Camera:
    log.warning(
        "There is no camera file, so this takes %s: %s. For any other, give --camera.",
        camera.source,
        f"{camera.fx:g},{camera.fy:g},{camera.cx:g},{camera.cy:g}",
    )
    return camera


def _rows(file: Path, splits: int = 0) -> Iterator[list[str]]:
    with file.open(encoding="utf-8-sig") as lines:
        for line in map(str.strip, lines):
            if line and not line.startswith("#"):
                yield re.split(r"[\s,]+", line, maxsplit=splits)


def _read_list(file: Path) -> tuple[np.ndarray, list[Path]]:
    with error_context(file), decoding("lines of a time and a file"):
        entries = sorted((float(time), name.replace("\\", "/")) for time, name in _rows(file, 1))
    return np.array([time for time, _ in entries]), [file.parent / name for _, name in entries]
