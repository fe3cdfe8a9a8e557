"""Frames, their boxes and a room's objects over time, in Rerun. Everything is shown with z up."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import rerun as rr

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.geometry.merging import in_world
from rgbdet.geometry.world import World
from rgbdet.viz.captions import CROWDED, numbered_labels
from rgbdet.viz.clouds import sparse_cloud
from rgbdet.viz.palette import class_colors

_FRAME_POINTS, _PHOTO_SIDE = 6000, 480
"""A few points and a thumbnail are enough for the viewer, and keep its file small."""
_MAX_LINE_SHARE = 0.02
"""Of a box's length. A line as thick as a sofa's would hide a cup."""
_MIN_FREE_BYTES = 16 << 20
"""Room for several frames, so that the run stops before the disk is full."""
_ORIGIN_STEP = 1000.0
"""Metres. Rerun stores float32, so map coordinates are shown from the nearest multiple of this."""
_CUT_SHORT = "Cannot write the file of --rerun: its disk is full. Make room there, or choose another place."


class RerunView:
    """Logs frames and rooms to Rerun.

    Args:
        name: the recording's name in the viewer.
        world: the poses' world, or None without poses.
        file: the .rrd file to write. Without one, the viewer is started.
    """

    def __init__(self, name: str, world: World | None, file: Path | None = None) -> None:
        self._stream, self._file = rr.RecordingStream("rgbdet"), file
        self._upright_from_world = np.eye(3) if world is None else world.upright_from_world
        self._origin: np.ndarray | None = None
        self._start: float | None = None
        self._now: tuple[int, float | None] = 0, None
        try:
            self._stream.spawn() if file is None else self._stream.save(file)
        except (RuntimeError, OSError) as error:
            raise InputError(
                f"Rerun cannot start ({error}). Give --rerun a file that can be written."
            ) from error
        self._stream.send_recording_name(name.encode(errors="replace").decode())
        self._stream.log("room", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)

    def set_time(self, index: int, timestamp: float | None) -> None:
        """Sets the frame number, and the time in seconds, of what is shown next."""
        # Rerun can wait for ever on a full disk, so it is not let near one.
        if self._file is not None and shutil.disk_usage(self._file.parent).free < _MIN_FREE_BYTES:
            raise OSError(_CUT_SHORT)
        self._now = index, timestamp
        self._stream.set_time("frame", sequence=index)
        if timestamp is not None:
            self._start = timestamp if self._start is None else self._start
            self._stream.set_time("time", duration=timestamp - self._start)

    def show_photo(self, photo: np.ndarray | None) -> None:
        """Shows (H, W, 3) RGB bytes, if there are any."""
        if photo is not None:
            scale = min(1, _PHOTO_SIDE / max(photo.shape))
            photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            self._stream.log("photo", rr.Image(photo).compress(jpeg_quality=80))

    def show_frame(self, frame: Frame, boxes: Boxes, pose: np.ndarray | None) -> None:
        """Shows one frame's points, camera and boxes.

        Args:
            frame: the frame that `boxes` were found in.
            boxes: in its upright frame.
            pose: (4, 4) from the camera to the world, or None to show the frame by itself.
        """
        (points, colors), camera = sparse_cloud(frame, _FRAME_POINTS), frame.camera
        rotation, position = boxes.upright_from_camera, np.zeros(3)
        if pose is not None:
            upright = self._upright_from_world @ pose[:3]
            rotation, position = upright[:, :3], upright[:, 3]
            boxes = in_world(boxes, pose, self._upright_from_world)
        points = points @ rotation.T + position
        if self._origin is None or pose is None:  # Frames without poses may each lie anywhere.
            self._origin = _ORIGIN_STEP * np.round((points[0] if len(points) else position) / _ORIGIN_STEP)
        position = position - self._origin
        self._stream.log("room/frame/points", rr.Points3D(points - self._origin, colors=colors))
        self._show_boxes("room/frame/boxes", boxes, 0.004, is_named=pose is None)
        if camera is not None and camera.width:
            lens = rr.Pinhole(
                image_from_camera=camera.matrix, resolution=camera.size, image_plane_distance=0.3
            )
            self._stream.log("room/frame/camera", rr.Transform3D(translation=position, mat3x3=rotation), lens)

    def show_objects(self, boxes: Boxes) -> None:
        """Shows a room's objects, which are in the upright world."""
        self._show_boxes("room/objects", boxes, 0.012, is_named=True)

    def show_cloud(self, points: np.ndarray, colors: np.ndarray, path: np.ndarray) -> None:
        """Shows a room's (N, 3) points and colours, and the camera's (M, 3) path, all upright."""
        # Rerun keeps a time for each thread, and the last cloud comes from another than the frames.
        self.set_time(*self._now)
        self._stream.log("room/cloud", rr.Points3D(self._shown(points), colors=colors))
        self._stream.log("room/path", rr.LineStrips3D([self._shown(path)], colors=(255, 255, 255)))

    def flush(self) -> None:
        """Waits until the file is written. This is the only call in which Rerun reports a failed write."""
        try:
            self._stream.flush()
        except RuntimeError:
            raise OSError(_CUT_SHORT) from None

    def close(self) -> None:
        """Closes the file, or disconnects from the viewer."""
        self._stream.disconnect()

    def _shown(self, points: np.ndarray) -> np.ndarray:
        return points if self._origin is None else points - self._origin

    def _show_boxes(self, entity: str, boxes: Boxes, radius: float, *, is_named: bool) -> None:
        """Rerun lets names cover each other, so only the largest boxes show theirs. The rest do on hover."""
        palette, halves, lengths = class_colors([boxes.classes]), boxes.yaws / 2, boxes.sizes.max(axis=1)
        colors = np.array([palette[label] for label in boxes.labels], np.uint8).reshape(-1, 3)
        names, centers = numbered_labels(boxes), self._shown(boxes.centers)
        outlines = rr.Boxes3D(
            centers=centers,
            sizes=boxes.sizes,
            quaternions=np.c_[np.zeros((len(boxes), 2)), np.sin(halves), np.cos(halves)],
            colors=colors,
            radii=np.minimum(radius, _MAX_LINE_SHARE * lengths),
            labels=[f"{name} {score:.2f}" for name, score in zip(names, boxes.scores, strict=True)],
            show_labels=False,
        )
        self._stream.log(entity, outlines)
        if is_named:
            largest = np.argsort(-lengths, kind="stable")[:CROWDED]
            labels = [names[index] for index in largest]
            tags = rr.Points3D(
                centers[largest], colors=colors[largest], radii=radius, labels=labels, show_labels=True
            )
            self._stream.log(f"{entity}/names", tags)
