"""Reads the frames of any input of `detect`, one at a time."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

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
from rgbdet.io.folders import NO_FRAMES, find_frames, list_frames
from rgbdet.io.inventory import (
    describe_left_out,
    find_parts,
    is_recording_file,
    list_inputs,
    why_left_out,
)
from rgbdet.io.reading import error_context
from rgbdet.io.recordings import BAG_SUFFIXES, index_recording
from rgbdet.io.recordings.index import BAG_PARTS, Decoder, RecordingIndex, Topics

log = logging.getLogger(__name__)

_SURVEYED_FRAMES = 24
"""The world's up and floor are estimated from this many: varied views, yet quick to decode."""
_PART_SEPARATOR = "__"  # Not a slash, because a frame's name is also a file's name.


@dataclass(frozen=True)
class FrameSource:
    """A frame that has not been read yet."""

    name: str
    read: Callable[[], Frame]


class Recording:
    """Iterates over the `Frame`s of a recording, a folder or a file, holding only one at a time.

    A frame that cannot be read is logged, added to `skipped` and passed over. In a folder, any other file
    that could be an input and is not read is logged and added to `left_out`. Both give the reason.

    Args:
        every: take one frame in this many.
        up: for frames with poses, against gravity in the poses' world; otherwise as for `Frame`.
        no_photo: reads no photos, for a recording whose colour is known to be wrong.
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
        no_photo: bool = False,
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
        if no_photo and (color is not None or color_topic not in (None, "none")):
            raise InputError(
                "--no-photo ignores the photo that --color or --color-topic names. Give only one."
            )
        path, self._reads_photos = Path(path), not no_photo
        self.path, self.name, self.inputs = path, path.resolve().name, [path]
        self.skipped: dict[str, str] = {}
        self.left_out: dict[Path, str] = {}
        self._files: list[FrameSource] = []
        self._parts: list[Recording] = []
        self._indices = range(0)
        self._options: dict[str, Any] = {"depth_unit": depth_unit, "rotate": rotate}
        self._options |= {"up": up, "camera_height": camera_height}
        # A fault in any of these would otherwise be reported once for every frame.
        quarter_turns(rotate or 0)
        stated_units("m" if depth_unit is None else depth_unit)
        stated_up(up)
        given = {Path(file) for file in (color, camera) if isinstance(file, str | Path)}
        if camera is not None:
            camera = read_camera(camera) if isinstance(camera, str | Path) else as_camera(camera)
        topics = Topics(depth_topic, "none" if no_photo and _holds_bags(path) else color_topic, world_frame)
        files = [file for file in list_inputs(path) if file not in given] if path.is_dir() else []
        if topics != Topics() and not _holds_bags(path):
            raise InputError(
                "--depth-topic, --color-topic and --world-frame are for ROS bags. Leave them out."
            )
        # A recorder that is killed leaves its one file in a folder without the metadata.
        is_bare = len(files) == 1 and is_recording_file(files[0]) and not (path / "metadata.yaml").exists()
        self._contents = index_recording(files[0] if is_bare else path, camera, topics)
        if self._contents is not None:
            if color is not None:
                raise InputError(f"--color is one photo, but {path} is a recording. Leave it out.")
            self._open_recording(self._contents, every)
            done = {*self._contents.files, *(files if is_bare else ())}
        else:
            open_part = partial(self._open_part, every=every, camera=camera, topics=topics)
            done = self._open_files(files, every, color, camera, open_part)
        left_out = {file: why_left_out(file, path) for file in files if file not in done}
        sentences = describe_left_out(left_out, path)
        if not len(self):
            raise InputError(" ".join([f"{path}: {NO_FRAMES}", *(f"Found {each}" for each in sentences)]))
        self.left_out |= left_out
        for sentence in sentences:
            log.warning("In %s, left out %s", path, sentence)

    def __len__(self) -> int:
        """The number of frames, including those that will be skipped."""
        return len(self._indices) + len(self._files) + sum(map(len, self._parts))

    def __iter__(self) -> Iterator[Frame]:
        for source in self.sources():
            try:
                frame = source.read()
            except (InputError, OSError) as error:
                self.skip(source.name, error)
            else:
                yield frame

    def skip(self, name: str, error: Exception) -> None:
        """Records and logs that a frame failed. If it is the only frame, this raises the error."""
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

    def sources(self, positions: Sequence[int] | None = None) -> Iterator[FrameSource]:
        """Yields every frame, or those at these rising positions, unread. Any thread may read them."""
        positions = range(len(self)) if positions is None else positions
        if (contents := self._contents) is not None:
            indices = [self._indices[each] for each in positions]
            for index, decode in zip(indices, contents.decoders(indices, self._reads_photos), strict=True):
                yield FrameSource(contents.names[index], partial(self._frame, contents, index, decode))
            return
        start = len(self._files)
        yield from (self._files[each] for each in positions[: bisect_left(positions, start)])
        for part in self._parts:
            own = positions[bisect_left(positions, start) : bisect_left(positions, start + len(part))]
            for source in part.sources([each - start for each in own]):
                name = f"{part.path.name}{_PART_SEPARATOR}{source.name}"
                yield FrameSource(name, partial(_read_as, name, source))
            start += len(part)

    def _open_recording(self, contents: RecordingIndex, every: int) -> None:
        if not contents.names:
            raise InputError(f"{self.path}: It has no depth images. Record it again, with depth.")
        check_camera_height(self._options["camera_height"], is_cloud=False)
        self._indices = range(0, len(contents.names), every)
        self._has_pose = np.isfinite(contents.poses).all(axis=(1, 2))
        # No result can be mistaken for a bag's frames, so they may lie beside it.
        self.inputs = [self.path, *{file.parent for file in contents.files}] if self.path.is_dir() else []
        if contents.fault is not None:
            self.fault = (
                f"{self.path}: Only its first {len(contents.names)} frames can be read. {contents.fault}"
            )
            log.warning("%s", self.fault)
        with error_context(self.path):
            self.world = self._find_world(contents)

    def _open_files(
        self,
        files: list[Path],
        every: int,
        color: str | Path | None,
        camera: Camera | None,
        open_part: Callable[[Path], None],
    ) -> set[Path]:
        """Opens a single frame, or a folder that is not one recording. Returns the files that are read."""
        with error_context(self.path):
            found = list_frames(self.path) if self.path.is_dir() else find_frames(self.path)
        found, parts = find_parts(self.path, found, files, has_camera=camera is not None)
        if color is not None and (len(found) > 1 or parts):
            held = "several inputs" if parts else f"{len(found)} frames"
            raise InputError(f"--color is one photo, but {self.path} holds {held}. Name one depth file.")
        has_clouds = any(frame.depth.suffix.lower() in (".npy", *CLOUD_SUFFIXES) for frame in found)
        if found:
            check_camera_height(self._options["camera_height"], is_cloud=has_clouds)
        if len(found) > 1 and not (has_clouds or parts or camera or any(frame.camera for frame in found)):
            raise InputError(f"{self.path}: It has no one camera file, such as camera.json. {NO_CAMERA}")
        for index, frame in enumerate(found):
            photo = Path(color) if color else frame.color
            self.inputs += filter(None, (frame.depth, photo))
            if index % every == 0:
                photo = photo if self._reads_photos else None
                read = partial(Frame.read, frame.depth, photo, camera or frame.camera, **self._options)
                self._files.append(FrameSource(frame.name, read))
        for part in parts:
            open_part(part)
        return {*self.inputs, *(file for inside in parts.values() for file in inside)}

    def _open_part(self, path: Path, *, every: int, camera: Camera | None, topics: Topics) -> None:
        """Adds a recording or a subfolder. One that cannot be opened counts as one frame, and is skipped."""
        depth_topic, color_topic, world_frame = topics if _holds_bags(path) else Topics()
        try:
            part = Recording(
                path,
                every=every,
                camera=camera,
                no_photo=not self._reads_photos,
                depth_topic=depth_topic,
                color_topic=color_topic,
                world_frame=world_frame,
                **self._options,
            )
        except InputError as error:
            self._files.append(FrameSource(path.name, partial(_raise, error)))
            return
        if part.world is not None:
            log.info("%s has poses. Give it by itself to merge its frames into a room.", path)
        self._parts.append(part)
        self.inputs += part.inputs
        self.left_out |= part.left_out
        self.fault = self.fault or part.fault

    def _frame(self, contents: RecordingIndex, index: int, decode: Decoder) -> Frame:
        images = decode()
        time = np.nan if contents.timestamps is None else float(contents.timestamps[index])
        rotate = (images.rotate or None) if self._options["rotate"] is None else self._options["rotate"]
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
        """Estimates up and the floor from frames along the whole recording, whatever `every` is."""
        posed, count = np.flatnonzero(self._has_pose), len(contents.names)
        if not len(posed):
            # What is wrong with every frame is better said once.
            next(self._sample(contents, np.arange(count)))
            log.warning(
                "There are no poses, so frames are merged only with --fixed-camera: %s.",
                contents.why_no_pose(0),
            )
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
        """Yields a few evenly spaced frames of the indices `among`. Raises if none can be read."""
        places = np.linspace(0, len(among) - 1, _SURVEYED_FRAMES).round().astype(int)
        indices, faults = np.unique(among[places]).tolist(), []
        # A photo can say which way up its frame is, which matters only if the format does not.
        photos = self._reads_photos and contents.up is None
        for index, decode in zip(indices, contents.decoders(indices, photos), strict=True):
            try:
                yield self._frame(contents, index, decode)
            except (InputError, OSError) as error:
                faults.append(str(error))
        if len(faults) == len(indices):
            raise InputError(faults[0])


def _holds_bags(path: Path) -> bool:
    files = list_inputs(path) if path.is_dir() else [path]
    return any(file.name.lower().endswith(BAG_SUFFIXES + BAG_PARTS) for file in files)


def _read_as(name: str, source: FrameSource) -> Frame:
    frame = source.read()
    frame.name = name
    return frame


def _raise(error: InputError) -> NoReturn:
    raise error
