"""Following detections as they come: into a room, and on to Rerun."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from rgbdet.errors import InputError
from rgbdet.io.atomic import atomic_path
from rgbdet.io.reading import missing_extra
from rgbdet.workflows.detect import Outcome
from rgbdet.workflows.recording import Recording
from rgbdet.workflows.room import Glimpse, Room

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
def open_viewer(target: str, recording: Recording) -> Iterator["RerunView"]:
    from rgbdet.viz.rerun_view import RerunView

    with nullcontext() if target == "view" else atomic_path(Path(target)) as file:
        viewer = RerunView(recording.name, recording.world, file)
        try:
            yield viewer
        finally:
            viewer.close()


def follow(outcomes: Iterable[Outcome], room: Room | None, viewer: "RerunView | None") -> Iterator[Outcome]:
    for index, outcome in enumerate(outcomes):
        if outcome.glimpse is not None:
            if room is not None:
                room.add_glimpse(outcome.glimpse)
            if viewer is not None:
                _show(viewer, index, outcome.glimpse, room)
        yield outcome
    if room is not None and viewer is not None:
        viewer.show_cloud(*room.cloud(), room.path())


def _show(viewer: "RerunView", index: int, glimpse: Glimpse, room: Room | None) -> None:
    viewer.set_time(index, glimpse.timestamp)
    viewer.show_photo(glimpse.photo)
    if room is not None and glimpse.pose is None:
        return
    pose = None if room is None else glimpse.pose
    viewer.show_frame(glimpse.points, glimpse.colors, glimpse.boxes, glimpse.camera, pose)
    if room is not None:
        viewer.show_objects(room.objects())
        # Each showing is the whole cloud again, so they get rarer.
        if room.frames.bit_count() == 1:
            viewer.show_cloud(*room.cloud(), room.path())
