"""Recordings that are folders of images: TUM RGB-D, ARKitScenes, BOP, 7-Scenes, ScanNet, and others."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import nearest_in_time, poses_at
from rgbdet.io.camera_fields import camera_from_fields, with_size_if_centred
from rgbdet.io.cameras import NO_CAMERA, read_camera
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.folders import FrameFiles, find_common_camera, find_poses
from rgbdet.io.reading import decoding, error_context, read_json
from rgbdet.io.recordings.index import (
    UNPAIRED,
    DecodedFrame,
    Decoder,
    RecordingIndex,
    no_poses,
    pair_in_time,
    with_units,
)
from rgbdet.io.transforms import read_transform

log = logging.getLogger(__name__)

# Without a size, so that they are refused for images of any other than 640 x 480.
_TUM_CAMERA = Camera(0, 0, 525.0, 525.0, 319.5, 239.5, source="TUM's usual camera")
_SEVEN_SCENES_CAMERA = Camera(0, 0, 585.0, 585.0, 320.0, 240.0, source="7-Scenes' usual camera")
_TUM_UNITS = 5000.0


def open_tum(folder: Path, camera: Camera | None) -> RecordingIndex:
    """Indexes a TUM RGB-D folder, pairing its photos and poses by time. `camera` replaces its own."""
    times, depths = _read_list(folder / "depth.txt")
    photo_times, photos = _read_list(folder / "rgb.txt") if (folder / "rgb.txt").exists() else (times[:0], [])
    frames = [
        FrameFiles(depth.stem, depth, photos[partner] if partner >= 0 else None)
        for depth, partner in zip(depths, pair_in_time(photo_times, times), strict=True)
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
    contents = index_frames(frames, with_units(camera, _TUM_UNITS), poses, lambda _: reason, notes)
    return replace(contents, timestamps=times, files=[*contents.files, *photos, trajectory])


def open_arkitscenes(folder: Path, frames: list[FrameFiles], camera: Camera | None) -> RecordingIndex:
    """Indexes a scene of ARKitScenes, whose files are named `VIDEO_SECONDS`."""
    from scipy.spatial.transform import Rotation

    cameras = sorted(folder.glob("lowres_wide_intrinsics/[!.]*.pincam"))
    trajectory = folder / "lowres_wide.traj"
    with decoding("a scene whose files are named after their times"):
        times = np.array([float(frame.name.rpartition("_")[2]) for frame in frames])
        camera_times = np.array([float(file.stem.rpartition("_")[2]) for file in cameras])
    # The time in a camera file's name can be a millisecond off its image's.
    partners = nearest_in_time(camera_times, times)
    frames = [
        replace(frame, camera=cameras[i]) if i >= 0 else frame
        for frame, i in zip(frames, partners, strict=True)
    ]
    with error_context(trajectory), decoding("lines of time, rotation vector and translation"):
        rows = np.array(list(_rows(trajectory)), dtype=np.float64).reshape(-1, 7)
        # The file has the transforms from the world to the camera.
        rotations = Rotation.from_rotvec(rows[:, 1:4]).inv()
        poses = poses_at(np.c_[rows[:, 0], -rotations.apply(rows[:, 4:]), rotations.as_quat()], times)
    contents = index_frames(frames, camera, poses, lambda _: "lowres_wide.traj has none near its time")
    return replace(contents, timestamps=times, files=[*contents.files, trajectory])


def open_bop(folder: Path, frames: list[FrameFiles], camera: Camera | None) -> RecordingIndex:
    """Indexes a BOP scene, whose scene_camera.json has a camera and a depth unit for each image."""
    cameras = read_json(file := folder / "scene_camera.json")

    def own_camera(frame: FrameFiles) -> Camera:
        with error_context(file), decoding(f"BOP's list of cameras, with one for {frame.name}"):
            return replace(camera_from_fields(cameras[str(int(frame.name))]), source=str(file))

    # One scene's folder can hold many arrangements of its objects, so its frames must not be merged.
    return index_frames(frames, camera or own_camera, no_poses(len(frames)), lambda _: "BOP's are not read")


def open_posed_folder(folder: Path, frames: list[FrameFiles], camera: Camera | None) -> RecordingIndex | None:
    """Indexes depth images that each have a pose file. Returns None if none has one."""
    if not any(files := find_poses(folder, frames)):
        return None
    if re.fullmatch(r"frame-\d{6}\.depth", frames[0].name):  # 7-Scenes
        if camera is None and frames[0].camera is None:
            camera = _assume(_SEVEN_SCENES_CAMERA)
    elif frames[0].camera is not None and frames[0].camera.name == "intrinsic_depth.txt":
        # SensReader can shrink ScanNet's images, and leaves the intrinsics as they were for 640 x 480.
        camera = camera or with_size_if_centred(read_camera(frames[0].camera), (640, 480))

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

    contents = index_frames(frames, camera, poses, why_no_pose)
    return replace(contents, files=[*contents.files, *filter(None, files)])


def index_frames(
    frames: list[FrameFiles],
    camera: Camera | Callable[[FrameFiles], Camera] | None,
    poses: np.ndarray,
    why_no_pose: Callable[[int], str],
    unpaired: tuple[str, ...] = (),
) -> RecordingIndex:
    """Indexes frames that are stored as image files.

    Args:
        frames: N frames' files.
        camera: the camera of every frame, a function that gives each frame's, or None for their own files.
        poses: (N, 4, 4) from the camera to the world, in metres; NaN for a frame without one.
        why_no_pose: gives the reason for such a frame, from its index.
        unpaired: the notes for a frame that has no photo.
    """
    read_cached = lru_cache(2)(read_camera)

    def decode(files: FrameFiles, photos: bool) -> DecodedFrame:
        files, notes = (files, unpaired) if photos else (replace(files, color=None), ())
        if camera is not None:
            return _read_images(files, camera if isinstance(camera, Camera) else camera(files), notes)
        if files.camera is None:
            raise InputError(NO_CAMERA)
        return _read_images(files, read_cached(files.camera), notes)

    def decoders(indices: Sequence[int], photos: bool) -> Iterator[Decoder]:
        return (partial(decode, frames[index], photos) for index in indices)

    images = [file for frame in frames for file in (frame.depth, frame.color) if file]
    return RecordingIndex([frame.name for frame in frames], decoders, poses, why_no_pose, files=images)


def _read_images(files: FrameFiles, camera: Camera, unpaired: tuple[str, ...]) -> DecodedFrame:
    depth = read_depth(files.depth)
    if files.color is None:
        return DecodedFrame(depth, None, camera, notes=unpaired)
    photo, rotate = read_photo(files.color, (depth.shape[1], depth.shape[0]))
    return DecodedFrame(depth, photo, camera, rotate)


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
