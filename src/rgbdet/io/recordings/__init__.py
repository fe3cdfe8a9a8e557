"""Recordings: sequences of frames from one camera, often with its poses."""

import os
from pathlib import Path

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.io.reading import error_context
from rgbdet.io.recordings.index import RecordingIndex, Topics

_BAG_SUFFIXES = (".bag", ".bag.active", ".db3", ".mcap")
_BAG_PARTS = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")


def index_recording(
    path: Path, camera: Camera | None = None, topics: Topics | None = None
) -> RecordingIndex | None:
    """The recording at this path, or None for one frame or a folder of unrelated ones."""
    topics = topics or Topics()
    with error_context(path):
        path.stat()
        names = {name for name in os.listdir(path) if name[0] != "."} if path.is_dir() else set()  # noqa: PTH208
        parts = [path / name for name in names if name.endswith(_BAG_PARTS)]
        if parts or (path.name.lower().endswith(_BAG_SUFFIXES) and not path.is_dir()):
            from rgbdet.io.recordings.bags import open_bag

            # A recorder that is killed leaves its one file without the metadata.
            is_bare = len(parts) == 1 and "metadata.yaml" not in names
            return open_bag(parts[0] if is_bare else path, camera, topics)
        if topics != Topics():
            raise InputError(
                "--depth-topic, --color-topic and --world-frame are for ROS bags. Leave them out."
            )
        if path.suffix.lower() == ".sens":
            raise InputError(
                "Export its depth, colour, poses and intrinsics with ScanNet's SensReader first."
            )
        if not names and path.suffix.lower() != ".r3d":
            return None

        from rgbdet.io.recordings import iphone, sequences

        if not names or {"metadata", "rgbd"} <= names:
            return iphone.open_record3d(path, camera)
        if {"odometry.csv", "depth"} <= names:
            return iphone.open_stray_scanner(path, camera)
        if {"depth.txt", "rgb.txt"} <= names or {"depth.txt", "groundtruth.txt"} <= names:
            return sequences.open_tum(path, camera)
        return sequences.open_posed_folder(path, names, camera)
