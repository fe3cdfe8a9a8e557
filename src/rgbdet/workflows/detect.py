"""Detecting in many frames: reading, the model and writing run side by side, in constant memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.io.output_folder import EditedError
from rgbdet.progress import track
from rgbdet.threads import map_ahead, usable_cores
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.mapping import follow, open_viewer
from rgbdet.workflows.recording import FrameSource, Recording
from rgbdet.workflows.room import FrameSummary, Room

if TYPE_CHECKING:
    from rgbdet.cluster import DistributedContext
    from rgbdet.detector import Detector

Show = Callable[[dict[str, Any]], object]

_FRAMES_BETWEEN_GATHERS = 16
"""Each gather makes the processes wait for each other, so they do several frames between two."""
# A GPU takes frames a batch at a time, so a batch must be under way while it works.
_GPU_PREFETCH_FRAMES = 16


@dataclass(frozen=True)
class FrameResult:
    """One frame's record or error. A frame that was detected but not saved has both."""

    name: str
    record: dict[str, Any] | None = None
    error: str | None = None
    summary: FrameSummary | None = None


def detect_recording(
    recording: Recording,
    load_detector: Callable[[], "Detector"],
    exporter: Exporter,
    shard: "DistributedContext",
    *,
    show_frame: Show,
    show_room: Show,
    min_score: float | None = None,
    rerun: str | None = None,
) -> None:
    """Runs `rgbdet detect`: detects in every frame, saves the results, and merges frames with poses.

    Args:
        recording: the frames.
        load_detector: called once, when the first frame has been read.
        exporter: makes the records and saves the files.
        shard: this process among those that share the frames. Only the first shows anything.
        show_frame: called with each frame's record, in order.
        show_room: called with the room's record at the end, if there are poses.
        min_score: from 0 to 1. By default the model's.
        rerun: `view`, or the path of an .rrd file.

    Raises:
        InputError: at the end, if any frame was skipped.
    """
    total, room = len(recording), None if recording.world is None else Room(recording.world)
    exporter.check(recording, with_room=room is not None)
    own = detect_sources(
        recording.sources(shard.share(range(total))),
        load_detector,
        exporter,
        min_score=min_score,
        on_gpu=shard.device.type != "cpu",
        summary=partial(FrameSummary.of, with_photo=bool(rerun)) if room or rerun else None,
    )
    outcomes = _gather(shard, own, total)
    if not shard.is_first:
        deque(outcomes, maxlen=0)
        return

    def finish_room() -> None:
        if room is not None and room.frames:
            try:
                show_room(room.record(recording.name, poses=exporter.poses))
            finally:
                exporter.save_room(room, recording.name, recording.path)

    def merge(numbered: tuple[int, FrameResult]) -> FrameResult:
        index, outcome = numbered
        if outcome.summary is not None:
            follow(index, outcome.summary, room, viewer)
        return outcome

    with open_viewer(rerun, recording, room) if rerun else nullcontext() as viewer:
        try:
            # On a thread of its own, merging overlaps the model and Ctrl-C cannot leave it half done.
            with closing(own), closing(map_ahead(merge, enumerate(outcomes), threads=1)) as merged:
                for outcome in track(merged, "Detecting", total, show=total > 1):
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


def detect_sources(
    sources: Iterable[FrameSource],
    load_detector: Callable[[], "Detector"],
    exporter: Exporter,
    *,
    min_score: float | None = None,
    on_gpu: bool = False,
    summary: Callable[[Frame, Boxes], FrameSummary] | None = None,
) -> Generator[FrameResult, None, None]:
    """Reads, detects and saves each frame, and yields the results in order.

    Args:
        sources: the frames to read.
        load_detector: called once, when the first frame has been read.
        exporter: makes the records and saves the files.
        min_score: from 0 to 1. By default the model's.
        on_gpu: whether to use every core for reading, and to read a batch ahead.
        summary: makes each result's `summary`, for a `Room` or a viewer.
    """
    # On a CPU the model needs most of the cores itself.
    threads, ahead = (usable_cores(), _GPU_PREFETCH_FRAMES) if on_gpu else (max(1, usable_cores() // 4), 0)
    frames = map_ahead(_read, sources, threads, ahead)
    for first in frames:
        if isinstance(first, Frame):
            detections = _detect(load_detector(), chain([first], frames), min_score)
            yield from map_ahead(partial(_export, exporter, summary), detections, threads, ahead)
        else:
            yield first


def _read(source: FrameSource) -> Frame | FrameResult:
    try:
        frame = source.read()
        # Frames are lazy. Their notes need the floor, which is so found before the model's turn.
        frame.notes  # noqa: B018
    except (InputError, OSError) as error:
        return FrameResult(source.name, error=str(error))
    return frame


def _detect(
    detector: "Detector", items: Iterator[Frame | FrameResult], min_score: float | None
) -> Iterator[tuple[Frame, Boxes] | FrameResult]:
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
            for boxes in detector.stream(feed(), min_score=min_score):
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


def _export(
    exporter: Exporter,
    summary: Callable[[Frame, Boxes], FrameSummary] | None,
    detection: tuple[Frame, Boxes] | FrameResult,
) -> FrameResult:
    if isinstance(detection, FrameResult):
        return detection
    frame, boxes = detection
    record = exporter.record(frame, boxes)
    outcome = FrameResult(frame.name, record, None, summary(frame, boxes) if summary else None)
    try:
        exporter.save(frame, boxes, record)
    except EditedError as error:
        return replace(outcome, error=str(error))
    return outcome


def _gather(shard: "DistributedContext", own: Iterator[FrameResult], total: int) -> Iterator[FrameResult]:
    """Yields all processes' results for `total` frames in order, given this process's `own`."""
    step = _FRAMES_BETWEEN_GATHERS if shard.world_size > 1 else 1
    for _ in range(0, total, step * shard.world_size):
        yield from shard.gather(list(islice(own, step)))
