"""Converting any dataset to the project's own layout, in the form that loads fastest, and checking it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from rgbdet.data.datasets import Dataset, Yaw, open_layout
from rgbdet.data.datasets.base import Layout
from rgbdet.data.datasets.checks import LabelReport, check_labels
from rgbdet.data.datasets.manifest import Manifest, read_manifest, write_manifest
from rgbdet.errors import InputError, writing
from rgbdet.io.atomic import encode_text, write_bytes, write_text
from rgbdet.io.labels import boxes_to_json, format_labels
from rgbdet.progress import track
from rgbdet.threads import map_ahead
from rgbdet.viz.pictures import draw_boxes

PICTURES, FAULTS = "pictures", "label_faults.txt"
_PICTURES_OF_EACH_KIND = 4


@dataclass(frozen=True)
class PrepareResult:
    """What `prepare` made. `origin` describes the source's layout, and `report` has the labels' faults."""

    dataset: Dataset
    """Every frame, as read back from the new folder."""
    origin: str
    converted: int
    """The frames that this run had to convert."""
    report: LabelReport


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    labels: str | None = None,
    yaw: Yaw | None = None,
    workers: int | None = None,
) -> PrepareResult:
    """Converts a dataset to the project's layout, or finishes an earlier run. No frame is ever replaced.

    Args:
        source: a dataset in any layout that is read.
        out: a new or empty folder, or one that this has partly filled.
        labels: which of SUN RGB-D's label sets to take.
        yaw: which way the source's angles run, if its files do not say.
        workers: the number of threads. By default one a core.
    """
    out = Path(out)
    _earlier_run(out)
    original = open_layout(source, yaw=yaw, labels=labels)
    manifest = Manifest(original.label_set, _digest(original), complete=False)
    with _lock(out):
        _begin(out, manifest, source)
        converted = _convert(original, out, workers)
        for name, lines in {**original.splits, "classes": original.classes}.items():
            if lines or name != "classes":
                _write_new(out / f"{name}.txt", encode_text("".join(f"{line}\n" for line in lines)))
        write_manifest(out, replace(manifest, complete=True))

        dataset = open_layout(out)
        report = check_labels(dataset)
        write_text(out / FAULTS, "".join(f"{fault.place} {fault.problem}\n" for fault in report.faults))
        _draw_some(dataset, report, out / PICTURES)
    return PrepareResult(dataset, original.description, converted, report)


def _lock(out: Path) -> AbstractContextManager[object]:
    with writing(out), suppress(Timeout):
        out.mkdir(parents=True, exist_ok=True)
        return FileLock(out / ".lock").acquire(blocking=False)
    raise InputError(f"Another process is preparing {out}. Wait for it, or give another folder.")


def _begin(out: Path, manifest: Manifest, source: str | Path) -> None:
    if (earlier := _earlier_run(out)) is None:
        write_manifest(out, manifest)
    elif earlier.label_set != manifest.label_set:
        raise InputError(
            f"{out} holds {earlier.label_set or 'other labels'}, and this would add "
            f"{manifest.label_set or 'other labels'}. Give another folder, or the same SOURCE and --labels."
        )
    elif earlier.source != manifest.source:
        raise InputError(
            f"{out} was prepared from other frames or labels than {source} holds now. "
            "Give another folder, or delete that one."
        )


def _earlier_run(out: Path) -> Manifest | None:
    if (manifest := read_manifest(out)) or not out.exists():
        return manifest
    if not out.is_dir() or any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} exists and was not made by `rgbdet prepare`. Give a new or empty folder.")
    return None


def _digest(dataset: Layout) -> str:
    digest = sha256(ascii([dataset.classes, dict(dataset.splits)]).encode())
    for index, name in enumerate(track(dataset.names, "Reading labels", len(dataset))):
        boxes = dataset.boxes(index)
        # Rounded, so that another machine's trigonometry gives the same digest.
        numbers = [
            boxes.array,
            boxes.upright_from_camera,
            *([] if boxes.boxes_2d is None else [boxes.boxes_2d]),
        ]
        rounded = [array.round(5).tolist() for array in numbers]
        digest.update(ascii([name, dataset.revision(index), boxes.labels, rounded]).encode())
    return digest.hexdigest()


def _convert(dataset: Layout, out: Path, workers: int | None) -> int:
    for partial in list(out.glob("*/.partial-*")):
        partial.unlink()
    # The label file is written last. Depth is looked for too, so that deleting a damaged file repairs it.
    done = {path.stem for path in out.glob("labels/*")} & {path.stem for path in out.glob("depth/*")}
    waiting = [index for index, name in enumerate(dataset.names) if name not in done]

    def convert(index: int) -> None:
        name, stored = dataset.names[index], dataset.stored(index)
        for (folder, suffix), content in stored.files.items():
            _write_new(out / folder / f"{name}{suffix}", content)
        record = boxes_to_json(stored.boxes, name, details=stored.details, scores=False, corners=False)
        _write_new(out / "labels" / f"{name}.json", encode_text(format_labels(record)))

    with closing(map_ahead(convert, waiting, workers)) as finished:
        for _ in track(finished, "Converting frames", len(waiting)):
            pass
    return len(waiting)


def _write_new(path: Path, content: bytes) -> None:
    """Writes a file unless it exists, since it may then hold somebody's corrections."""
    if not path.exists():
        write_bytes(path, content)


def _draw_some(dataset: Dataset, report: LabelReport, folder: Path) -> None:
    """Draws a few frames from across the dataset, and a few whose labels have faults."""
    with_boxes = [name for name, labels in report.labels.items() if labels] or dataset.names
    with_faults = list(dict.fromkeys(fault.frame for fault in report.faults))
    for name in dict.fromkeys([*_spread(with_boxes), *_spread(with_faults)]):
        index = dataset.names.index(name)
        draw_boxes(dataset.frame(index), {name: dataset.boxes(index)}, folder / f"{name}.png")


def _spread(names: Sequence[str]) -> Sequence[str]:
    return names[:: max(1, len(names) // _PICTURES_OF_EACH_KIND)][:_PICTURES_OF_EACH_KIND]
