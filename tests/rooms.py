"""Rooms of axis-aligned blocks, seen by any camera or scanned whole, for testing how frames are read."""

import numpy as np

from rgbdet import Camera
from rgbdet.geometry.levelling import upright_from_up
from rgbdet.workflows.bench.rays import box_crossings

CAMERA = Camera(160, 120, 140.0, 142.0, 81.5, 58.0)
TABLE = ((-0.6, 1.8, 0.7), (0.6, 2.6, 0.75))
CUPBOARD = ((0.9, 3.2, 0), (1.7, 3.9, 1.0))
FURNITURE = (TABLE, CUPBOARD)
ROOM = ((-2, -1, 0), (2, 4, 2.6))


def tilt(pitch=20, roll=0):
    """`upright_from_camera` of a camera pitched down and rolled by these degrees."""
    pitch, roll = np.radians([pitch, roll])
    return upright_from_up(
        np.array([np.cos(pitch) * np.sin(roll), -np.cos(pitch) * np.cos(roll), -np.sin(pitch)])
    )


def camera_rays(camera):
    rows, columns = np.mgrid[: camera.height, : camera.width]
    return camera.unproject(columns, rows, np.ones(rows.shape)).astype(np.float64)


def render_depth(rotation=None, height=1.3, blocks=FURNITURE, camera=CAMERA, heading=10, room=ROOM):
    """Millimetres. Blocks are pairs of opposite corners, with z from the floor."""
    rotation = tilt() if rotation is None else rotation
    cos, sin = np.cos(np.radians(heading)), np.sin(np.radians(heading))
    rays = camera_rays(camera) @ rotation.T @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    depth = box_crossings(rays, np.subtract(room, (0, 0, height)))[1]
    for block in blocks:
        depth = np.minimum(depth, box_crossings(rays, np.subtract(block, (0, 0, height)))[0])
    return np.rint(1000 * depth).astype(np.uint16)


def coded_photo(camera=CAMERA):
    """A photo whose red is its column and whose green is its row."""
    rows, columns = np.mgrid[: camera.height, : camera.width]
    return np.stack([columns, rows, np.full_like(rows, 7)], axis=-1).astype(np.uint8)


def view_cloud(**options):
    """One view's points, in the camera frame."""
    return (camera_rays(CAMERA) * render_depth(**options)[..., None] / 1000).reshape(-1, 3)


def scan(blocks=(ROOM, *FURNITURE), spacing=0.05, seed=0):
    """Points on every face of these blocks, with z up and the floor at 0."""
    rng, faces = np.random.default_rng(seed), []
    for low, high in np.array(blocks, dtype=float):
        for axis in range(3):
            face = rng.uniform(low, high, (2, int(np.prod(np.delete(high - low, axis)) / spacing**2), 3))
            face[0, :, axis], face[1, :, axis] = low[axis], high[axis]
            faces.append(face.reshape(-1, 3))
    points = np.concatenate(faces)
    return points + rng.normal(0, 0.003, points.shape)
