"""The frames of anything that `detect` reads, one at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rgbdet.errors import InputError
from rgbdet.frame import Frame, Up
from rgbdet.geometry.calibration import as_camera
from rgbdet.geometry.camera import Camera
from rgbdet.geometry.floor import check_camera_height
from rgbdet.geometry.gravity import stated_up
from rgbdet.geometry.photo import quarter_turns
from rgbdet.geometry.units import stated_units
from rgbdet.geometry.world import World, estimate_world
from rgbdet.io.cameras import NO_CAMERA, read_camera
from rgbdet.io.clouds import CLOUD_SUFFIXES
from rgbdet.io.folders import find_frames
from rgbdet.io.reading import error_context
from rgbdet.io.recordings import index_recording
from rgbdet.io.recordings.index import Decoder, RecordingIndex, Topics

log = logging.getLogger(__name__)

_SURVEYED_FRAMES = 24


@dataclass(frozen=True)
class Source:
    """A frame that has not been read yet."""

    name: str
    read: Callable[[], Frame]


class Recording:
    """Iterates over the `Frame`s of a recording, a folder or a file, holding only one at a time.

    A frame that cannot be read is logged, added to `skipped` and passed over.

    Args:
        every: take one frame in this many.
        up: for frames with poses, against gravity in the poses' world; otherwise as for `Frame`.
        depth_topic, color_topic, world_frame: for a bag. By default they are found.

    The other arguments are `Frame.read`'s.
    """

    world: World | None = None
    """The up and the floor that the frames share, for `Room`. None without poses."""
    fault: str | None = None
    """Why the frames stop before the end of a damaged recording."""

    def __init__(
        self,
        path: str | Path,
        *,
        every: int = 1,
        camera: Any = None,
        color: str | Path | None = None,
        depth_unit: str | float | None = None,
        up: Up = None,
        rotate: int | None = None,
        camera_height: float | None = None,
        depth_topic: str | None = None,
        color_topic: str | None = None,
        world_frame: str | None = None,
    ) -> None:
        if every < 1:
            raise InputError(f"--every {every} is not a number of frames. Give 1 or more.")
        path = Path(path)
        self.path, self.name, self.inputs = path, path.resolve().name, [path]
        self.skipped: dict[str, str] = {}
        self._options: dict[str, Any] = {"depth_unit": depth_unit, "rotate": rotate}
        self._options |= {"up": up, "camera_height": camera_height}
        # A fault in any of these would otherwise be reported once for every frame.
        quarter_turns(rotate or 0)
        stated_units("m" if depth_unit is None else depth_unit)
        stated_up(up)
        if camera is not None:
            camera = read_camera(camera) if isinstance(camera, str | Path) else as_camera(camera)
        self._contents = contents = index_recording(
            path, camera, Topics(depth_topic, color_topic, world_frame)
        )
        if contents is None:
            self._files = self._find_files(color, camera)
            self._indices = range(0, len(self._files), every)
            return
        if color is not None:
            raise InputError(f"--color is one photo, but {path} is a recording. Leave it out.")
        if not contents.names:
            raise InputError(f"{path}: It has no depth images. Record it again, with depth.")
        check_camera_height(camera_height, is_cloud=False)
        self._indices = range(0, len(contents.names), every)
        self._has_pose = np.isfinite(contents.poses).all(axis=(1, 2))
        # No result can be mistaken for a bag's frames, so they may lie beside it.
        self.inputs = [path, *contents.folders] if path.is_dir() else []
        if contents.fault is not None:
            self.fault = f"{path}: Only its first {len(contents.names)} frames can be read. {contents.fault}"
            log.warning("%s", self.fault)
        with error_context(path):
            self.world = self._find_world(contents)

    def __len__(self) -> int:
        """With those that will be skipped."""
        return len(self._indices)

    def __iter__(self) -> Iterator[Frame]:
        for source in self.sources():
            try:
                frame = source.read()
            except (InputError, OSError) as error:
                self.skip(source.name, error)
            else:
                yield frame

    def skip(self, name: str, error: Exception) -> None:
        """Notes that a frame failed. If it is the only one, this raises the error."""
        if len(self) == 1:
            raise error
        self.skipped[name] = str(error)
        log.warning("Skipped %s: %s", name, error)

    def check_complete(self) -> None:
        """Raises if the recording ended early or a frame was skipped."""
        if self.fault or self.skipped:
            raise InputError(
                self.fault
                or f"{len(self.skipped)} of {len(self)} frames were skipped, for the reasons above."
            )

    def sources(self, positions: Sequence[int] | None = None) -> Iterator[Source]:
        """The frames, or those at these rising positions, for other threads to read."""
        indices = self._indices if positions is None else [self._indices[each] for each in positions]
        if (contents := self._contents) is None:
            yield from (self._files[index] for index in indices)
            return
        for index, decode in zip(indices, contents.decoders(indices, True), strict=True):
            yield Source(contents.names[index], partial(self._frame, contents, index, decode))

    def _find_files(self, color: str | Path | None, camera: Camera | None) -> list[Source]:
        """The frames of a file, or of a folder that is no recording."""
        found = find_frames(self.path)
        if color is not None and len(found) > 1:
            raise InputError(
                f"--color is one photo, but {self.path} holds {len(found)} frames. Name one depth file."
            )
        has_clouds = any(files.depth.suffix.lower() in (".npy", *CLOUD_SUFFIXES) for files in found)
        check_camera_height(self._options["camera_height"], is_cloud=has_clouds)
        if len(found) > 1 and not (has_clouds or camera or any(files.camera for files in found)):
            raise InputError(f"{self.path}: It has no one camera file, such as camera.json. {NO_CAMERA}")
        sources = []
        for files in found:
            photo = Path(color) if color else files.color
            read = partial(Frame.read, files.depth, photo, camera or files.camera, **self._options)
            sources.append(Source(files.name, read))
            self.inputs += filter(None, (files.depth, photo))
        return sources

    def _frame(self, contents: RecordingIndex, index: int, decode: Decoder) -> Frame:
        images = decode()
        time = np.nan if contents.timestamps is None else float(contents.timestamps[index])
        rotate = images.rotate if self._options["rotate"] is None else self._options["rotate"]
        frame = Frame(
            images.depth,
            images.color,
            images.camera,
            pose=contents.poses[index] if self._has_pose[index] else None,
            timestamp=time if np.isfinite(time) else None,
            world=self.world,
            name=contents.names[index],
            **(self._options | {"rotate": rotate}),
        )
        frame.origin, notes = self.path, images.notes
        if self.world is not None and frame.pose is None:
            notes += (f"It has no pose, so it is left out of the room: {contents.why_no_pose(index)}.",)
        if notes:
            frame.notes = (*notes, *frame.notes)
        return frame

    def _find_world(self, contents: RecordingIndex) -> World | None:
        """From frames all along the recording, whichever are taken, so that `every` does not move it."""
        posed, count = np.flatnonzero(self._has_pose), len(contents.names)
        if not len(posed):
            # What is wrong with every frame is better said once.
            next(self._sample(contents, np.arange(count)))
            log.warning("There are no poses, so frames are not merged: %s.", contents.why_no_pose(0))
            return None
        if len(posed) < count:
            first = int(self._has_pose.argmin())
            log.warning(
                "%d of %d frames have no pose, and are left out of the room. The first is %s: %s.",
                *(count - len(posed), count, contents.names[first], contents.why_no_pose(first)),
            )
        given, height = self._options["up"], self._options["camera_height"]
        up, source = (contents.up, "format") if given is None else (stated_up(given), "option")
        self._options["up"] = "auto" if given is not None and up is None else None
        surveys = [frame.survey() for frame in self._sample(contents, posed)]
        world = estimate_world(surveys, up[2] if up is not None and up.ndim == 2 else up, source)
        if world is None:
            log.warning(
                "The poses contradict the surfaces in view, so frames are not merged. A pose must take the "
                "camera's optical frame to the world, in metres. If these do, give the world's up with "
                "--up x,y,z."
            )
            return None
        self._options["up"] = None
        if height is not None:
            return replace(world, floor=float(np.median(contents.poses[posed, :3, 3] @ world.up)) - height)
        return world

    def _sample(self, contents: RecordingIndex, among: np.ndarray) -> Iterator[Frame]:
        """A few frames, evenly spread. If none can be read, it raises the reason."""
        places = np.linspace(0, len(among) - 1, _SURVEYED_FRAMES).round().astype(int)
        indices, faults = np.unique(among[places]).tolist(), []
        for index, decode in zip(indices, contents.decoders(indices, False), strict=True):
            try:
                yield self._frame(contents, index, decode)
            except (InputError, OSError) as error:
                faults.append(str(error))
        if len(faults) == len(indices):
            raise InputError(faults[0])
