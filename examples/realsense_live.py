"""Prints the objects in front of a RealSense camera, until Ctrl-C. Not run on hardware.

pip install pyrealsense2
python examples/realsense_live.py
"""

import numpy as np
import pyrealsense2 as rs

from rgbdet import Camera, Detector, Frame, InputError


def main() -> None:
    detector = Detector.load()
    pipeline, config = rs.pipeline(), rs.config()
    config.enable_stream(rs.stream.depth)
    config.enable_stream(rs.stream.color, rs.format.rgb8)
    profile = pipeline.start(config)
    try:
        unit = profile.get_device().first_depth_sensor().get_depth_scale()
        # Once it is aligned to colour, depth has the colour camera's intrinsics.
        align = rs.align(rs.stream.color)
        lens = profile.get_stream(rs.stream.color).as_video_stream_profile().get_intrinsics()
        camera = Camera(lens.width, lens.height, lens.fx, lens.fy, lens.ppx, lens.ppy)
        while True:
            images = align.process(pipeline.wait_for_frames())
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
    main()
