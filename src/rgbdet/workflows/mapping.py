"""Passes each frame's detections on to the room and to Rerun."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.atomic import atomic_path
from rgbdet.io.reading import missing_extra
from rgbdet.workflows.recording import Recording
from rgbdet.workflows.room import Room

if TYPE_CHECKING:
    from rgbdet.viz.rerun_view import RerunView


def check_viewer(target: str | None) -> None:
    """Refuses a `--rerun` that cannot work, before any frame is read."""
    if target is None:
        return
    if target != "view" and Path(target).suffix != ".rrd":
        raise InputError(f"--rerun {target} is neither `view` nor a file that ends in .rrd.")
    if find_spec("rerun") is None:
        raise missing_extra("--rerun", "rerun")


@contextmanager
def open_viewer(target: str, recording: Recording, room: Room | None) -> Iterator["RerunView"]:
    """Opens Rerun on `target`, which is `view` or an .rrd file. The room's cloud is shown at the end."""
    from rgbdet.viz.rerun_view import RerunView

    with nullcontext() if target == "view" else atomic_path(Path(target)) as file:
        viewer = RerunView(recording.name, room.world if room else None, file)
        try:
            yield viewer
            if room is not None:
                viewer.show_cloud(*room.cloud(), room.path())
            if file is not None:
                viewer.flush()
        finally:
            viewer.close()


def follow(index: int, frame: Frame, boxes: Boxes, room: Room | None, viewer: "RerunView | None") -> Boxes:
    """Merges frame number `index` into the room and shows it in the viewer. Either may be None.

    Returns:
        The boxes, with the room's ids if there is a room.
    """
    if room is not None:
        boxes = room.add(frame, boxes)
    if viewer is None:
        return boxes
    viewer.set_time(index, frame.timestamp)
    viewer.show_photo(frame.color)
    if room is None:
        viewer.show_frame(frame, boxes, None)
    elif (pose := room.pose_of(frame)) is not None:
        viewer.show_frame(frame, boxes, pose)
        viewer.show_objects(room.objects().boxes)
        # Each showing is the whole cloud again, so they get rarer.
        if room.frames.bit_count() == 1:
            viewer.show_cloud(*room.cloud(), room.path())
    return boxes
