"""Recordings: sequences of frames from one camera, often with its poses."""

import os
import re
from pathlib import Path

from rgbdet.geometry.camera import Camera
from rgbdet.io.clouds import is_cloud
from rgbdet.io.folders import list_frames
from rgbdet.io.reading import error_context
from rgbdet.io.recordings.index import BAG_PARTS, RecordingIndex, Topics

BAG_SUFFIXES = (".bag", ".bag.active", ".db3", ".mcap")
RECORDING_SUFFIXES = (*BAG_SUFFIXES, ".r3d")
"""The endings of recordings that are one file."""

# A folder of images is a recording only if it has one of these names.
_SEQUENCE_NAME = re.compile(r"(?i:.*pose.*)|lowres_wide\.traj|scene_camera\.json|frame_\d+\.json")


def index_recording(
    path: Path, camera: Camera | None = None, topics: Topics | None = None
) -> RecordingIndex | None:
    """Recognises a recording's format and lists its frames.

    Args:
        path: a file or a folder.
        camera: replaces the recording's own.
        topics: what to read from a bag.

    Returns:
        None for a single frame, or for a folder of unrelated inputs.
    """
    with error_context(path):
        path.stat()
        names = {name for name in os.listdir(path) if name[0] != "."} if path.is_dir() else set()  # noqa: PTH208
        is_bag_folder = "metadata.yaml" in names and any(name.endswith(BAG_PARTS) for name in names)
        if is_bag_folder or (path.name.lower().endswith(BAG_SUFFIXES) and not path.is_dir()):
            from rgbdet.io.recordings.bags import open_bag

            return open_bag(path, camera, topics or Topics())
        if not names and (path.is_dir() or path.suffix.lower() != ".r3d"):
            return None

        from rgbdet.io.recordings import iphone, sequences

        if not names or {"metadata", "rgbd"} <= names or iphone.is_record3d_export(path):
            return iphone.open_record3d(path, camera)
        if {"odometry.csv", "depth"} <= names:
            return iphone.open_stray_scanner(path, camera)
        if {"depth.txt", "rgb.txt"} <= names or {"depth.txt", "groundtruth.txt"} <= names:
            return sequences.open_tum(path, camera)
        if not any(map(_SEQUENCE_NAME.fullmatch, names)):
            return None
        # A scan's mesh often lies beside its frames.
        frames = [frame for frame in list_frames(path) if not is_cloud(frame.depth)]
        if frames and "lowres_wide.traj" in names:
            return sequences.open_arkitscenes(path, frames, camera)
        if frames and "scene_camera.json" in names:
            return sequences.open_bop(path, frames, camera)
        if len(frames) < 2:
            return None
        return sequences.open_posed_folder(path, frames, camera) or iphone.open_scanner_app(frames, camera)
