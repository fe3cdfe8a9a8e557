"""Find objects in RGB-D frames as oriented 3D boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rgbdet.detector import Detector as Detector
    from rgbdet.errors import InputError as InputError
    from rgbdet.frame import Frame as Frame
    from rgbdet.geometry.boxes import Box as Box
    from rgbdet.geometry.boxes import Boxes as Boxes
    from rgbdet.geometry.boxes import box_iou as box_iou
    from rgbdet.geometry.camera import Camera as Camera
    from rgbdet.io.cameras import read_camera as read_camera
    from rgbdet.workflows.recording import Recording as Recording
    from rgbdet.workflows.room import Room as Room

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
if not TYPE_CHECKING:  # Type checkers cannot read a computed list, and go by the imports above.
    __all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rgbdet' has no attribute {name!r}")
    return getattr(import_module(f"rgbdet.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
