"""Detecting in many frames: reading, the model and writing run side by side, in constant memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rgbdet.errors import InputError
from rgbdet.frame import Frame
from rgbdet.geometry.boxes import Boxes
from rgbdet.workflows.export import Exporter
from rgbdet.workflows.room import Glimpse

if TYPE_CHECKING:
    from rgbdet.cluster import Shard
    from rgbdet.detector import Detector

Item = TypeVar("Item")
Result = TypeVar("Result")

_FRAMES_BETWEEN_GATHERS = 16


@dataclass(frozen=True)
class Source:
    """A frame that has not been read yet."""

    name: str
    read: Callable[[], Frame]


@dataclass(frozen=True)
class Outcome:
    """What became of one frame. One that was detected but not saved has both a record and an error."""

    name: str
    record: dict[str, Any] | None = None
    error: str | None = None
    glimpse: Glimpse | None = None


def detect_sources(
    sources: Iterable[Source],
    load_detector: Callable[[], "Detector"],
    exporter: Exporter,
    *,
    min_score: float | None = None,
    threads: int = 2,
    glimpse: Callable[[Frame, Boxes], Glimpse] | None = None,
) -> Iterator[Outcome]:
    """An outcome for each source, in order. The detector is not loaded until a frame has been read well.

    `glimpse` makes what the outcomes carry for a `Room` or a viewer.
    """
    frames = _map_ahead(_read, sources, threads)
    for first in frames:
        if isinstance(first, Frame):
            detections = _detect(load_detector(), chain([first], frames), min_score)
            yield from _map_ahead(partial(_export, exporter, glimpse), detections, threads)
        else:
            yield first


def gather_outcomes(shard: "Shard", own: Iterator[Outcome], total: int) -> Iterator[Outcome]:
    """Every process's outcomes for its share of `total` frames, in order, a few at a time."""
    step = _FRAMES_BETWEEN_GATHERS if shard.count > 1 else 1
    for _ in range(0, total, step * shard.count):
        yield from shard.gather(list(islice(own, step)))


def _read(source: Source) -> Frame | Outcome:
    try:
        frame = source.read()
        # Frames are lazy. Their notes need the floor, which is so found before the model's turn.
        frame.notes  # noqa: B018
    except (InputError, OSError) as error:
        return Outcome(source.name, error=str(error))
    return frame


def _detect(
    detector: "Detector", items: Iterator[Frame | Outcome], min_score: float | None
) -> Iterator[tuple[Frame, Boxes] | Outcome]:
    if detector.is_2d:
        raise InputError(f"{detector.name} finds only 2D boxes. Choose a 3D model from `rgbdet models`.")
    waiting: deque[Frame | Outcome] = deque()

    def feed() -> Iterator[Frame]:
        for item in items:
            waiting.append(item)
            if isinstance(item, Frame):
                yield item

    while True:
        try:
            for boxes in detector.stream(feed(), min_score=min_score):
                while isinstance(item := waiting.popleft(), Outcome):
                    yield item
                yield item, boxes
            yield from cast("deque[Outcome]", waiting)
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
                yield Outcome(item.name, error=str(error))


def _export(
    exporter: Exporter,
    glimpse: Callable[[Frame, Boxes], Glimpse] | None,
    detection: tuple[Frame, Boxes] | Outcome,
) -> Outcome:
    if isinstance(detection, Outcome):
        return detection
    frame, boxes = detection
    outcome = Outcome(
        frame.name, exporter.record(frame, boxes), None, glimpse(frame, boxes) if glimpse else None
    )
    try:
        exporter.save(frame, boxes)
    except InputError as error:
        return replace(outcome, error=str(error))
    return outcome


def _map_ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on other threads, holding only a few results at a time."""
    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Result]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            while started and (started[0].done() or len(started) > threads):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
