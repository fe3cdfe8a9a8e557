"""The topics that RealSense's SDK and Viewer record: a ROS 1 bag up to version 2.57, a ROS 2 bag since."""

import re
from typing import Any

import numpy as np

from rgbdet.geometry.camera import Camera
from rgbdet.geometry.trajectory import poses_from_rows
from rgbdet.io.camera_fields import camera_from_fields, transform_from_fields
from rgbdet.io.recordings.bag_file import BagFile
from rgbdet.io.recordings.ros_messages import camera_of, row_of


def stream_of(topic: str) -> str | None:
    """Returns an image topic's prefix, such as `/device_0/sensor_0/Depth_0`, if the SDK recorded it."""
    found = re.fullmatch(r"(/?device_\d+/sensor_\d+/\w+)/image/data(/compressed(Depth)?)?", topic)
    return found[1] if found else None


def stream_camera(bag: BagFile, stream: str) -> Camera | None:
    """Returns the stream's intrinsics and lens, or None if the bag lacks them."""
    if (text := bag.first(f"{stream}/camera_info")) is not None:
        # A ROS 2 bag may also have a standard CameraInfo, but that one calls every lens plumb_bob.
        return camera_from_fields(_fields(text))
    info = bag.first(f"{stream}/info/camera_info")
    return None if info is None else camera_of(info)


def stream_extrinsics(bag: BagFile, stream: str) -> np.ndarray:
    """Returns the (4, 4) transform from the device's reference frame to the stream's, or NaN."""
    link = next((bag.first(topic) for topic in bag.topics if topic.startswith(f"{stream}/tf/")), None)
    if hasattr(link, "rotation"):
        return poses_from_rows(np.array([row_of(link)]))[0]
    transform = None if link is None else transform_from_fields(_fields(link))
    return np.full((4, 4), np.nan) if transform is None else transform


def depth_units(bag: BagFile, stream: str, recorded: np.ndarray) -> np.ndarray:
    """Returns the sensor's depth unit at each of (N,) recording times in nanoseconds.

    Units are in metres, or 0 if the bag has none. The user can change the unit while recording.
    """
    # The topic's name had a space in it up to file version 3.
    topics = [f"{stream.rpartition('/')[0]}/option/Depth{gap}Units/value" for gap in "_ "]
    changes = list(bag.messages(topics))
    units = np.array([float(change.content.data) for change in changes] or [0.0])
    latest = np.searchsorted([change.recorded for change in changes], recorded, side="right") - 1
    return units[latest.clip(0)]


def _fields(message: Any) -> dict[str, str]:
    """Parses a String message of the form `name=value;name=value`."""
    return dict(re.findall(r"([^=;]+)=([^;]*)", message.data))
