"""Formats that users bring and that are not read: what each one is, and what to give instead."""

from pathlib import Path

from rgbdet.errors import InputError

_AS_FRAMES = "its depth as 16-bit PNGs, with the photos and a camera file"
_FORMATS = {
    ".sens": ("a ScanNet recording", "Export its depth, colour, poses and intrinsics with SensReader first"),
    ".mkv": ("a video, or an Azure Kinect or Orbbec recording", f"Export {_AS_FRAMES}"),
    ".mp4 .mov .avi": ("a video", f"Give the folder that the app exported, or {_AS_FRAMES}"),
    ".svo .svo2": ("a ZED recording", f"Use the ZED SDK to export {_AS_FRAMES}"),
    ".oni": ("an OpenNI recording", f"Export {_AS_FRAMES}"),
    ".vrs": ("a VRS recording", f"Export {_AS_FRAMES}"),
    ".db": ("a database, such as RTAB-Map's", f"Export its cloud as PLY, or {_AS_FRAMES}"),
    ".zstd": ("a compressed part of a ROS 2 bag", "Give the bag's folder, with its metadata.yaml"),
    ".las .laz .e57 .xyz .pts .ptx .zdf": ("a point cloud", "Save it as PLY or PCD"),
    ".obj .stl .glb .gltf .fbx .usdz": ("a mesh", "Sample points on its surface, and save them as PLY"),
    ".pfm .pgm .dng .heic": ("an image", "Save depth as a 16-bit PNG or TIFF, EXR or .npy"),
    ".npz .mat .h5 .hdf5": ("a collection of arrays", "Save each depth image or cloud as its own .npy"),
    ".zip .tar .gz .tgz .7z .rar": ("an archive", "Unpack it, and give the folder"),
}
UNREAD_FORMATS = {
    suffix: f"It is {what} ({suffix}), a format that is not read. {cure}."
    for suffixes, (what, cure) in _FORMATS.items()
    for suffix in suffixes.split()
}
"""The message for each suffix."""


def check_format(path: Path) -> None:
    """Raises `InputError` for a file in one of `UNREAD_FORMATS`, which a reader would call damaged."""
    if message := UNREAD_FORMATS.get(path.suffix.lower()):
        path.stat()  # That it is missing comes first.
        raise InputError(message)
