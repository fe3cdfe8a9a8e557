"""The recordings of the iPhone apps Stray Scanner, Record3D and 3D Scanner App. ARKit's world has y up."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.arrays import as_pose
from rgbdet.geometry.calibration import as_camera
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import poses_from_rows
from rgbdet.io.archives import Location, members
from rgbdet.io.camera_fields import ARKIT_FROM_OPTICAL, ARKIT_PHOTO_SIZE, with_size_if_centred
from rgbdet.io.cameras import read_camera
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.folders import FrameFiles
from rgbdet.io.images import read_image
from rgbdet.io.reading import decoding, error_context, missing_extra, read_json
from rgbdet.io.recordings.index import DecodedFrame, Decoder, RecordingIndex, no_poses, with_units
from rgbdet.io.recordings.sequences import index_frames

_UP = np.array([0.0, 1, 0])
_ODOMETRY = ("timestamp", "x", "y", "z", "qx", "qy", "qz", "qw", "fx", "fy", "cx", "cy")


def open_stray_scanner(folder: Path, given: Camera | None) -> RecordingIndex:
    """Indexes a Stray Scanner folder. `given` replaces its camera."""
    depths = sorted(
        (int(file.stem), file)
        for file in (folder / "depth").iterdir()
        if file.stem.isdigit() and file.suffix in (".png", ".npy")  # The first versions saved .npy.
    )
    if not depths:
        raise InputError("It was recorded without depth. Record with depth, on a device that has LiDAR.")
    table = _read_odometry(folder / "odometry.csv", [number for number, _ in depths])
    video, size = folder / "rgb.mp4", (0, 0)
    if video.exists():
        with _open_video(video) as capture:
            size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))

    def decode(index: int, photo: np.ndarray | None, notes: tuple[str, ...] = ()) -> DecodedFrame:
        file, intrinsics = depths[index][1], table[index, 8:]
        depth = read_depth(file)
        if (confidence := folder / "confidence" / f"{file.stem}.png").exists():
            with error_context(confidence):
                depth = _mask_low_confidence(depth, np.asarray(read_image(confidence)))
        has_own = np.isfinite(intrinsics).all()
        camera = given or (as_camera(intrinsics) if has_own else read_camera(folder / "camera_matrix.csv"))
        camera = with_size_if_centred(with_size_if_centred(camera, ARKIT_PHOTO_SIZE), size)
        photo = None if photo is None else cv2.cvtColor(photo, cv2.COLOR_BGR2RGB)
        return DecodedFrame(depth, photo, with_units(camera, 1000), notes=notes)

    def decoders(indices: Sequence[int], photos: bool) -> Iterator[Decoder]:
        if not (photos and video.exists()):
            yield from (partial(decode, index, None) for index in indices)
            return
        with _open_video(video) as capture:
            position = -1
            for index in indices:
                # Seeking is not exact in a video whose rate varies, so every frame is stepped through.
                while position < depths[index][0] and capture.grab():
                    position += 1
                photo = capture.retrieve()[1] if position == depths[index][0] else None
                yield partial(decode, index, photo, ("rgb.mp4 ends before this frame.",) * (photo is None))

    return RecordingIndex(
        [file.stem for _, file in depths],
        decoders,
        poses_from_rows(table[:, 1:8]),
        lambda _: "odometry.csv has no numbers for it",
        table[:, 0],
        _UP,
        [
            *(file for _, file in depths),
            *folder.glob("confidence/*.png"),
            *folder.glob("distortion/*"),
            video,
            folder / "odometry.csv",
        ],
    )


def is_record3d_export(folder: Path) -> bool:
    """Whether a folder is Record3D's "EXR + JPG" export. Other tools also write a metadata.json."""
    if not (folder / "metadata.json").is_file() or not any(folder.glob("depth/*.exr")):
        return False
    metadata = read_json(folder / "metadata.json")
    return isinstance(metadata, dict) and {"w", "h", "K"} <= metadata.keys()


def open_record3d(path: Path, given: Camera | None) -> RecordingIndex:
    """Indexes an .r3d file, the folder that unzipping it gives, or the app's "EXR + JPG" export."""
    is_export = path.is_dir() and not (path / "rgbd").is_dir()
    depth_name, photo_name = ("depth/{}.exr", "rgb/{}.jpg") if is_export else ("rgbd/{}.depth", "rgbd/{}.jpg")
    if not (is_export or find_spec("lzfse")):
        raise missing_extra("Reading Record3D", "record3d")
    root = Location(path) if path.is_dir() else Location(path, "")
    names = (
        [file.relative_to(path).as_posix() for file in path.glob("*/*")] if path.is_dir() else members(path)
    )
    pattern = re.compile(depth_name.format(r"(\d+)"))
    numbers = sorted(int(found[1]) for name in names if (found := pattern.fullmatch(name)))
    with decoding("a Record3D recording"):
        metadata = json.loads((root / ("metadata.json" if is_export else "metadata")).open().getvalue())
        size = int(metadata["w"]), int(metadata["h"])
        depth_size = (int(metadata["dw"]), int(metadata["dh"])) if "dw" in metadata else None
        common = given or replace(as_camera(metadata["K"]), width=size[0], height=size[1])
        rows = _per_frame(metadata.get("poses"), numbers, 7)
        intrinsics = _per_frame(metadata.get("perFrameIntrinsicCoeffs"), numbers, 4)
        times = _per_frame(metadata.get("frameTimestamps"), numbers, 1)[:, 0]
        if np.isnan(times).all() and metadata.get("fps"):
            times = np.array(numbers) / float(metadata["fps"])

    def unpack(file: Location, dtype: str) -> np.ndarray:
        import lzfse

        with error_context(str(file)), decoding("LZFSE-compressed depth"):
            values = np.frombuffer(lzfse.decompress(file.open().getvalue()), dtype)
            # Older versions do not state the depth's size, but it has the photo's shape.
            width = depth_size[0] if depth_size else round((len(values) * size[0] / size[1]) ** 0.5)
            return values.reshape(depth_size[1] if depth_size else -1, width)

    def decode(index: int, with_photo: bool) -> DecodedFrame:
        file, photo, confidence = (
            root / name.format(numbers[index]) for name in (depth_name, photo_name, "rgbd/{}.conf")
        )
        depth = read_depth(file.path) if is_export else unpack(file, "<f4")
        if confidence.is_file():
            depth = _mask_low_confidence(depth, unpack(confidence, "u1"))
        has_own = given is None and np.isfinite(intrinsics[index]).all()
        camera = Camera(*size, *intrinsics[index].tolist()) if has_own else common
        return DecodedFrame(
            depth, read_photo(photo.open())[0] if with_photo and photo.is_file() else None, camera
        )

    # The front camera does not track, and its recordings repeat one pose, which says nothing of gravity.
    if len(rows) and (rows == (0, 0, 0, 1, 0, 0, 0)).all():
        rows[:] = np.nan
    return RecordingIndex(
        list(map(str, numbers)),
        lambda indices, photos: (partial(decode, index, photos) for index in indices),
        poses_from_rows(np.roll(rows, 3, axis=1)) @ ARKIT_FROM_OPTICAL,
        lambda _: "its metadata has none",
        times,
        _UP,
        [path / name.format(n) for n in numbers for name in (depth_name, photo_name) if path.is_dir()],
    )


def open_scanner_app(frames: list[FrameFiles], given: Camera | None) -> RecordingIndex | None:
    """Indexes 3D Scanner App's "All Data" export. Returns None unless each frame's JSON is that app's."""
    records = [frame.camera for frame in frames if frame.camera and frame.camera.suffix == ".json"]
    if (
        not records
        or not records[0].name.startswith("frame_")
        or b"cameraPoseARFrame" not in records[0].read_bytes()
    ):
        return None
    poses = no_poses(len(frames))
    for index, frame in enumerate(frames):
        with suppress(InputError), decoding("3D Scanner App's JSON"):
            pose = np.reshape(read_json(frame.camera or "")["cameraPoseARFrame"], (4, 4))
            poses[index] = as_pose(pose, "cameraPoseARFrame") @ ARKIT_FROM_OPTICAL
    contents = index_frames(frames, given, poses, lambda _: "its JSON has no cameraPoseARFrame")
    return replace(contents, up=_UP)


def _mask_low_confidence(depth: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Zeroes the readings of ARKit's lowest confidence, which it inferred from their surroundings."""
    if confidence.shape != depth.shape:
        raise InputError("The confidence and the depth differ in size. Export the recording again.")
    return np.where(confidence > 0, depth, 0)


def _per_frame(values: Any, numbers: list[int], width: int) -> np.ndarray:
    """Returns the (N, width) rows for these frame numbers, with NaN past the list's end."""
    rows = np.array([*(values or ())], dtype=np.float64).reshape(-1, width)
    return np.r_[rows, np.full((1, width), np.nan)][np.minimum(np.array(numbers, dtype=int), len(rows))]


def _read_odometry(file: Path, numbers: list[int]) -> np.ndarray:
    """Returns a row of `_ODOMETRY` for each frame number, with NaN for missing values."""
    table = np.full((len(numbers), len(_ODOMETRY)), np.nan)
    places = {number: index for index, number in enumerate(numbers)}
    with error_context(file), decoding("Stray Scanner's odometry"):
        lines = filter(str.strip, file.read_text("utf-8-sig").lower().replace('"', "").splitlines())
        rows = [[cell.strip() for cell in re.split("[,;\t]", line)] for line in lines]
        # The first versions wrote only the pose, a line a frame, and at first no header.
        start = next((index + 1 for index, row in enumerate(rows) if "qw" in row), 0)
        header = rows[start - 1] if start else _ODOMETRY[1:8]
        for line, row in enumerate(dict(zip(header, row, strict=False)) for row in rows[start:]):
            # The last line is cut short if the app was closed while recording.
            if row.get("qw") and (index := places.get(int(row.get("frame", line)))) is not None:
                table[index] = [float(row.get(name) or "nan") for name in _ODOMETRY]
    return table


@contextmanager
def _open_video(file: Path) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(file.resolve()), cv2.CAP_FFMPEG)
    try:
        if not capture.isOpened():
            raise InputError(
                f"{file}: It is cut short or not a video. Copy it again, or remove it to use the depth alone."
            )
        # Depth is stored as the sensor lies, whichever way the phone was held.
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        yield capture
    finally:
        capture.release()
