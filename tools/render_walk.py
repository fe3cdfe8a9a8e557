"""Renders a walk round the example bedroom, with poses and true boxes, for benchmarks/recordings.py.

    python tools/render_walk.py walk

It needs what render_example.py needs. The result is a folder of frames with a pose beside each, and
`truth.json` with the furniture in the poses' world, which has z up and the floor at 0.
"""

import argparse
import json
from pathlib import Path

import drjit
import numpy as np
from PIL import Image
from render_example import FOCAL_LENGTH, Pose, build_room, render_color, render_depth

# x, y, turn and pitch: in at the door, past the desk, along the bed, and round to the dresser.
WAYPOINTS = np.array(
    [
        (3.6, 0.4, 10, 15),
        (2.9, 0.4, 30, 18),
        (2.4, 1.2, 55, 22),
        (2.0, 1.5, 25, 22),
        (1.2, 1.3, -5, 18),
        (0.8, 1.0, -40, 18),
        (1.4, 1.2, -80, 20),
        (2.3, 1.6, -100, 24),
    ]
)


def walk(frames: int) -> list[Pose]:
    along = np.linspace(0, len(WAYPOINTS) - 1, frames)
    x, y, turns, pitches = (np.interp(along, range(len(WAYPOINTS)), column) for column in WAYPOINTS.T)
    heights = 1.4 + 0.05 * np.sin(3 * along)
    return list(map(Pose, np.c_[x, y, heights].tolist(), turns, pitches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--libraries", type=Path, default=Path("/usr/share/sweethome3d/furniture"))
    parser.add_argument("--frames", type=int, default=50)
    parser.add_argument("--shrink", type=int, default=4, help="what to divide 640 x 480 by")
    parser.add_argument("--samples", type=int, default=4, help="light paths a pixel")
    arguments = parser.parse_args()
    drjit.set_thread_count(1)

    out, shrink, room = arguments.out, arguments.shrink, build_room(arguments.libraries)
    out.mkdir(parents=True, exist_ok=True)
    for index, pose in enumerate(walk(arguments.frames)):
        depth = render_depth(room, pose, shrink)
        Image.fromarray(depth).save(out / f"{index:04}.depth.png")
        color = render_color(room, pose, arguments.samples, shrink)
        Image.fromarray(color).save(out / f"{index:04}.color.jpg", quality=93)
        world_from_camera = np.eye(4)
        world_from_camera[:3] = np.c_[pose.room_from_upright @ pose.upright_from_camera, pose.position]
        np.savetxt(out / f"{index:04}.pose.txt", world_from_camera)

    (height, width), focal = depth.shape, FOCAL_LENGTH / shrink
    camera = {"width": width, "height": height, "fx": focal, "fy": focal}
    (out / "camera.json").write_text(json.dumps(camera | {"cx": (width - 1) / 2, "cy": (height - 1) / 2}))
    boxes = [
        {
            "label": piece.label,
            "center": np.add(piece.position, [0, 0, size[2] / 2]).tolist(),
            "size": size.tolist(),
            "yaw": np.radians(piece.facing),
        }
        for piece, size in room.boxes
    ]
    (out / "truth.json").write_text(json.dumps({"upright_from_camera": np.eye(3).tolist(), "boxes": boxes}))


if __name__ == "__main__":
    main()
