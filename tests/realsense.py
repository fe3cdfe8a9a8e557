"""Recordings written by RealSense's own SDK, from a software camera."""

import time

import numpy as np
import pytest


def import_sdk():
    # The wheel links to the system's libusb, without which the import fails.
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


def record(path, walk, *, unit=0.001, color_from_depth=None, lens=None, photo_format="rgb8", compress=True):
    """Records a walk's frames at 30 a second. `lens` is the colour camera's model and coefficients."""
    rs = import_sdk()
    device, camera = rs.software_device(), walk.camera
    sensors = device.add_sensor("Stereo Module"), device.add_sensor("RGB Camera")
    sensors[0].add_read_only_option(rs.option.depth_units, unit)
    depths = [np.rint(depth * (0.001 / unit)).astype(np.uint16) for depth in walk.depths]
    photos = [
        np.ascontiguousarray(photo[..., :: -1 if photo_format == "bgr8" else 1]) for photo in walk.photos
    ]
    profiles = []
    for uid, (kind, encoding, size) in enumerate([("depth", "z16", 2), ("color", photo_format, 3)]):
        intrinsics, stream = rs.intrinsics(), rs.video_stream()
        intrinsics.width, intrinsics.height = stream.width, stream.height = camera.size
        intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy = (
            camera.fx,
            camera.fy,
            camera.cx,
            camera.cy,
        )
        model, intrinsics.coeffs = lens if lens and kind == "color" else ("brown_conrady", [0] * 5)
        intrinsics.model = getattr(rs.distortion, model)
        stream.type, stream.fmt = getattr(rs.stream, kind), getattr(rs.format, encoding)
        stream.uid, stream.fps, stream.bpp, stream.intrinsics = uid, 30, size, intrinsics
        profiles.append(sensors[uid].add_video_stream(stream))
    extrinsics, matrix = rs.extrinsics(), np.eye(4) if color_from_depth is None else color_from_depth
    extrinsics.rotation, extrinsics.translation = matrix[:3, :3].T.ravel().tolist(), matrix[:3, 3].tolist()
    profiles[0].register_extrinsics_to(profiles[1], extrinsics)

    recorder = rs.recorder(str(path), device, compress)
    for sensor, profile in zip(sensors, profiles, strict=True):
        sensor.open(profile)
        sensor.start(lambda _: None)
    for number, images in enumerate(zip(depths, photos, strict=True)):
        for sensor, profile, pixels in zip(sensors, profiles, images, strict=True):
            frame = rs.software_video_frame()
            frame.stride, frame.bpp = pixels.strides[:2]
            frame.pixels, frame.profile = pixels, profile.as_video_stream_profile()
            frame.frame_number, frame.timestamp = number + 1, 1000 + number * 1000 / 30
            frame.domain, frame.depth_units = rs.timestamp_domain.hardware_clock, unit
            sensor.on_video_frame(frame)
        time.sleep(1 / 30)  # Playback follows the times of arrival.
    recorder.pause()
    for sensor in sensors:
        sensor.stop()
        sensor.close()
    return path
