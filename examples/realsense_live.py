"""Prints the objects in front of a RealSense camera until Ctrl-C, or those in a recording that the SDK plays.

    pip install pyrealsense2
    python examples/realsense_live.py [RECORDING]

It is tested on the SDK's playback device, and has not been run on a camera.
"""

import sys

import numpy as np
import pyrealsense2 as rs

from rgbdet import Detector, Frame, InputError
from rgbdet.io.camera_fields import camera_from_fields


def main(recording: str | None = None) -> None:
    detector = Detector.load()
    pipeline, config = rs.pipeline(), rs.config()
    if recording is not None:
        config.enable_device_from_file(recording, repeat_playback=False)
    config.enable_stream(rs.stream.depth)
    config.enable_stream(rs.stream.color, rs.format.rgb8, 0)  # 0 accepts any frame rate.
    profile = pipeline.start(config)
    try:
        device = profile.get_device()
        if recording is not None:
            device.as_playback().set_real_time(False)  # Wait for the detector instead of dropping frames.
        unit = device.first_depth_sensor().get_depth_scale()
        # Once it is aligned to colour, depth has the colour camera's intrinsics.
        align = rs.align(rs.stream.color)
        intrinsics = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        names = ("width", "height", "fx", "fy", "ppx", "ppy", "model", "coeffs")
        camera = camera_from_fields({name: getattr(intrinsics, name) for name in names})
        while True:
            has_arrived, images = pipeline.try_wait_for_frames(500)
            if not has_arrived:
                if recording and device.as_playback().current_status() == rs.playback_status.stopped:
                    break
                continue
            images = align.process(images)
            depth, color = images.get_depth_frame(), images.get_color_frame()
            if not depth or not color:
                continue
            try:
                frame = Frame(
                    np.asarray(depth.get_data()), np.asarray(color.get_data()), camera, depth_unit=unit
                )
            except InputError as error:  # A hand over the lens, say.
                print(error)
                continue
            found = [f"{box.label} {np.linalg.norm(box.center):.1f} m" for box in detector(frame)]
            print(", ".join(found) or "nothing")
    except KeyboardInterrupt:
        pass
    finally:
        pipeline.stop()


if __name__ == "__main__":
    main(*sys.argv[1:2])
