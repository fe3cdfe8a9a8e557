"""Detecting in many frames: reading, the model and writing run side by side, in constant memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.output_folder import EditedError
from rgbdet.progress import track
from rgbdet.threads import map_ahead, usable_cores
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.mapping import follow, open_viewer
from rgbdet.workflows.recording import FrameSource, Recording
from rgbdet.workflows.room import Room

if TYPE_CHECKING:
    from rgbdet.cluster import DistributedContext
    from rgbdet.detector import Detector

Show = Callable[[dict[str, Any]], object]
Item = TypeVar("Item")

_FRAMES_BETWEEN_GATHERS = 16
"""Each gather makes the processes wait for each other, so they do several frames between two."""
# A GPU takes frames a batch at a time, so a batch must be under way while it works.
_GPU_PREFETCH_FRAMES = 16
# With fewer, filling and emptying `Detector.stream`'s pipeline costs more than it saves.
_MIN_OVERLAPPED_FRAMES = 12


@dataclass(frozen=True)
class FrameResult:
    """One frame's record or error. A frame that was detected but not saved has both."""

    name: str
    record: dict[str, Any] | None = None
    error: str | None = None


Detection = tuple[Frame, Boxes] | FrameResult
"""A frame with its boxes, or the error that it gave."""


def detect_recording(
    recording: Recording,
    load_detector: Callable[[], "Detector"],
    exporter: Exporter,
    distributed: "DistributedContext",
    *,
    show_frame: Show,
    show_room: Show,
    min_score: float | None = None,
    rerun: str | None = None,
    fixed_camera: bool = False,
) -> None:
    """Runs `rgbdet detect`: detects in every frame, saves the results, and merges frames with poses.

    Args:
        recording: the frames.
        load_detector: called once, when the first frame has been read.
        exporter: makes the records and saves the files.
        distributed: this process among those that share the frames. Only the first shows anything.
        show_frame: called with each frame's record, in order.
        show_room: called with the room's record at the end, if there is a room.
        min_score: from 0 to 1. By default the model's.
        rerun: `view`, or the path of an .rrd file.
        fixed_camera: merge the frames as those of a camera that does not move, whatever their poses.

    Raises:
        InputError: at the end, if any frame was skipped.
    """
    total, room = len(recording), None if recording.world is None else Room(recording.world)
    room = Room.of_fixed_camera() if fixed_camera else room
    exporter.check(recording, with_room=room is not None)
    on_gpu, sources = distributed.device.type != "cpu", recording.sources(distributed.share(range(total)))
    overlap = total >= _MIN_OVERLAPPED_FRAMES * distributed.world_size
    detections = detect_frames(sources, load_detector, min_score=min_score, on_gpu=on_gpu, overlap=overlap)
    # A frame's files need its ids, which only the process with the room can give. Without a room or a
    # viewer, each process saves its own frames.
    is_followed = room is not None or rerun is not None
    own = detections if is_followed else export_frames(detections, exporter, on_gpu=on_gpu)
    gathered = _gather(distributed, own, total)
    if not distributed.is_first:
        deque(gathered, maxlen=0)
        return

    def finish_room() -> None:
        if room is not None and room.frames:
            try:
                show_room(room.record(recording.name, poses=exporter.poses))
            finally:
                exporter.save_room(room, recording.name, recording.path)

    def merge(numbered: tuple[int, Detection]) -> Detection:
        index, item = numbered
        return item if isinstance(item, FrameResult) else (item[0], follow(index, *item, room, viewer))

    with open_viewer(rerun, recording, room) if rerun else nullcontext() as viewer:
        # On a thread of its own, merging overlaps the model and Ctrl-C cannot leave it half done.
        merged = map_ahead(merge, enumerate(gathered), threads=1)
        outcomes = export_frames(merged, exporter, on_gpu=on_gpu)
        try:
            with closing(own), closing(merged), closing(outcomes):
                for outcome in track(outcomes, "Detecting", total, show=total > 1):
                    if outcome.record is not None:
                        show_frame(outcome.record)
                    if outcome.error is not None:
                        recording.skip(outcome.name, InputError(outcome.error))
        except KeyboardInterrupt:
            if room is not None:
                room.is_unfinished = True
            finish_room()
            raise
        finish_room()
    recording.check_complete()


def detect_frames(
    sources: Iterable[FrameSource],
    load_detector: Callable[[], "Detector"],
    *,
    min_score: float | None = None,
    on_gpu: bool = False,
    overlap: bool = False,
) -> Generator[Detection, None, None]:
    """Reads each frame and detects in it, and yields the results in order.

    Args:
        sources: the frames to read.
        load_detector: called once, when the first frame has been read.
        min_score: from 0 to 1. By default the model's.
        on_gpu: whether to use every core for reading, and to read a batch ahead.
        overlap: as for `Detector.stream`.
    """
    frames = map_ahead(_read, sources, *_threads_and_lead(on_gpu))
    for first in frames:
        if isinstance(first, Frame):
            yield from _detect(load_detector(), chain([first], frames), min_score, overlap)
        else:
            yield first


def export_frames(
    detections: Iterable[Detection], exporter: Exporter, *, on_gpu: bool = False
) -> Generator[FrameResult, None, None]:
    """Saves each frame's files on other threads, and yields the results in order."""
    return map_ahead(partial(_export, exporter), detections, *_threads_and_lead(on_gpu))


def _threads_and_lead(on_gpu: bool) -> tuple[int, int]:
    # On a CPU the model needs most of the cores itself.
    return (usable_cores(), _GPU_PREFETCH_FRAMES) if on_gpu else (max(1, usable_cores() // 4), 0)


def _read(source: FrameSource) -> Frame | FrameResult:
    try:
        frame = source.read()
        # Frames are lazy. Their notes need the floor, so this finds it on the reader's thread.
        frame.notes  # noqa: B018
    except (InputError, OSError) as error:
        return FrameResult(source.name, error=str(error))
    return frame


def _detect(
    detector: "Detector", items: Iterator[Frame | FrameResult], min_score: float | None, overlap: bool
) -> Iterator[Detection]:
    if detector.is_2d:
        raise InputError(f"{detector.name} finds only 2D boxes. Choose a 3D model from `rgbdet models`.")
    waiting: deque[Frame | FrameResult] = deque()

    def feed() -> Iterator[Frame]:
        for item in items:
            waiting.append(item)
            if isinstance(item, Frame):
                yield item

    while True:
        try:
            for boxes in detector.stream(feed(), min_score=min_score, overlap=overlap):
                while isinstance(item := waiting.popleft(), FrameResult):
                    yield item
                yield item, boxes
            yield from cast("deque[FrameResult]", waiting)
            return
        except InputError:
            if not waiting:
                raise
        # A frame that the detector refuses ends its stream, so those under way are done one by one.
        while waiting:
            item = waiting.popleft()
            try:
                yield (item, detector(item, min_score=min_score)) if isinstance(item, Frame) else item
            except InputError as error:
                yield FrameResult(item.name, error=str(error))


def _export(exporter: Exporter, detection: Detection) -> FrameResult:
    if isinstance(detection, FrameResult):
        return detection
    frame, boxes = detection
    record = exporter.record(frame, boxes)
    try:
        exporter.save(frame, boxes, record)
    except EditedError as error:
        return FrameResult(frame.name, record, str(error))
    return FrameResult(frame.name, record)


def _gather(distributed: "DistributedContext", own: Iterator[Item], total: int) -> Iterator[Item]:
    """Yields all processes' results for `total` frames in order, given this process's `own`."""
    step = _FRAMES_BETWEEN_GATHERS if distributed.world_size > 1 else 1
    for _ in range(0, total, step * distributed.world_size):
        yield from distributed.gather(list(islice(own, step)))
