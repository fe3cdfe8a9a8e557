"""Find objects in RGB-D frames as oriented 3D boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rgbdet.detector import Detector
    from rgbdet.errors import InputError
    from rgbdet.frame import Frame
    from rgbdet.geometry.boxes import Box, Boxes, box_iou
    from rgbdet.geometry.camera import Camera
    from rgbdet.io.cameras import read_camera
    from rgbdet.workflows.recording import Recording
    from rgbdet.workflows.room import Room

__all__ = [
    "Box",
    "Boxes",
    "Camera",
    "Detector",
    "Frame",
    "InputError",
    "Recording",
    "Room",
    "box_iou",
    "read_camera",
]

# Imported on first use, so that `rgbdet --help` needs no torch.
_MODULES = {
    "Box": "geometry.boxes",
    "Boxes": "geometry.boxes",
    "Camera": "geometry.camera",
    "Detector": "detector",
    "Frame": "frame",
    "InputError": "errors",
    "Recording": "workflows.recording",
    "Room": "workflows.room",
    "box_iou": "geometry.boxes",
    "read_camera": "io.cameras",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rgbdet' has no attribute {name!r}")
    return getattr(import_module(f"rgbdet.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
