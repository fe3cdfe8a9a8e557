"""Converts ROS's image, camera and transform messages, from rosbags or rclpy, to arrays."""

import struct
from io import BytesIO
from typing import Any

import cv2
import numpy as np

from rgbdet.errors import InputError
from rgbdet.geometry.camera import Camera
from rgbdet.io.camera_fields import camera_from_fields
from rgbdet.io.color import read_photo
from rgbdet.io.depth import read_depth
from rgbdet.io.reading import decoding

_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
# The number of channels, and the conversion to RGB.
_COLORS = {
    "rgb8": (3, None),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "8uc4": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "8uc1": (1, cv2.COLOR_GRAY2RGB),
}
_PNG = b"\x89PNG"


def encoding_of(message: Any) -> str:
    """Returns an Image's encoding in lower case, or a CompressedImage's before compression."""
    return (
        (message.encoding if hasattr(message, "encoding") else message.format.split(";")[0]).strip().lower()
    )


def holds_depth(message: Any) -> bool:
    """Whether an Image or CompressedImage has an encoding that depth uses."""
    return encoding_of(message) in _DEPTH_TYPES


def holds_color(message: Any) -> bool:
    """Whether an Image or CompressedImage is in colour. Grey images may be infrared, and do not count."""
    encoding = encoding_of(message)
    return encoding in ("jpeg", "jpg", "png") or (encoding in _COLORS and _COLORS[encoding][0] > 1)


def stamp_of(message: Any) -> float:
    """Returns the time in a message's header, in seconds."""
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


def depth_of(message: Any) -> np.ndarray:
    """Returns an image message's (H, W) depth: uint16 in the sensor's unit, or floats in metres."""
    encoding = encoding_of(message)
    if hasattr(message, "encoding"):
        if encoding not in _DEPTH_TYPES:
            raise InputError(f"Its encoding is {encoding}, which is not depth. Choose another --depth-topic.")
        return _pixels(message, _DEPTH_TYPES[encoding], 1)[..., 0]
    if "rvl" in message.format:
        raise InputError("Its depth is compressed with RVL, which is not read. Record it raw or as PNG.")
    data = bytes(message.data)
    if data.startswith(_PNG):
        return read_depth(BytesIO(data))
    values = read_depth(BytesIO(data[12:]))
    if encoding != "32fc1":
        return values
    _, scale, offset = struct.unpack_from("<iff", data)
    with np.errstate(divide="ignore"):
        return np.where(values > 0, scale / (values.astype(np.float32) - offset), 0)


def color_of(message: Any) -> np.ndarray:
    """Returns an image message's (H, W, 3) RGB bytes."""
    if not hasattr(message, "encoding"):
        photo = read_photo(BytesIO(bytes(message.data)))[0]
        # Such a publisher handed RGB to OpenCV's encoder, which expects BGR.
        return photo[..., ::-1] if "compressed rgb" in message.format else photo
    if (encoding := encoding_of(message)) not in _COLORS:
        raise InputError(
            f"The photo's encoding is {encoding}, which is not read. Choose another --color-topic, or none."
        )
    channels, conversion = _COLORS[encoding]
    pixels = _pixels(message, "u1", channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def camera_of(info: Any, *, rectified: bool = False) -> Camera:
    """Returns a CameraInfo's camera: from K and D, or from P with no lens if `rectified`."""
    # ROS 1 capitalises these.
    k, d, p = (np.array(getattr(info, name if hasattr(info, name) else name.upper())) for name in "kdp")
    fields = {"width": info.width, "height": info.height}
    fields["roi"] = {name: getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    if rectified and p[0]:
        return camera_from_fields(fields | {"k": p.tolist()})
    return camera_from_fields(
        fields | {"k": k.tolist(), "d": d.tolist(), "distortion_model": info.distortion_model}
    )


def row_of(transform: Any) -> tuple[float, ...]:
    """Returns a Transform's x, y, z in metres and its quaternion qx, qy, qz, qw."""
    place, turn = transform.translation, transform.rotation
    return place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w


def _pixels(message: Any, kind: str, channels: int) -> np.ndarray:
    dtype = np.dtype((">" if message.is_bigendian else "<") + kind)
    with decoding("a whole image message"):
        rows = np.frombuffer(message.data, np.uint8).reshape(message.height, -1)
        # Rows may be padded.
        rows = np.ascontiguousarray(rows[:, : message.width * channels * dtype.itemsize])
        return rows.view(dtype).reshape(message.height, message.width, channels).astype(kind, copy=False)
