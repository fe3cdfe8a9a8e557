"""rgbdet prepare"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rgbdet.cli.options import LabelsOption, Yaw
from rgbdet.cli.terminal import print_result, printable, table

if TYPE_CHECKING:
    from rgbdet.workflows.prepare import PrepareResult


def prepare(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="The SUN RGB-D download, zipped or not, or any dataset.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder, or one to resume.")],
    labels: LabelsOption = None,
    yaw: Annotated[
        Yaw | None,
        typer.Option(
            "--dataset-yaw",
            "--yaw",
            case_sensitive=False,
            help="Which way an mmdetection3d pickle's angles run, where its files do not tell.",
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, metavar="N", help="Threads. Default: one a core, up to 16.")
    ] = None,
) -> None:
    """Convert a dataset for fast loading, and check its labels."""
    from rgbdet.workflows import prepare as workflow

    done = workflow.prepare(source, out, labels=labels, yaw=yaw, workers=workers)
    total = len(done.dataset)
    earlier = f" ({total - done.converted} were there already)" if done.converted < total else ""
    lines = [f"Prepared {total} frame{'' if total == 1 else 's'} from {done.origin} in {out}{earlier}."]
    if done.dataset.label_set:
        lines.append(f"Labels: {done.dataset.label_set}")
    lines += _counts(done)
    if not done.dataset.split_is_stated:
        lines.append(
            "No split is stated, so val is a share of the frames. train.txt and val.txt would choose."
        )
    lines.append(f"Pictures: {out / workflow.PICTURES}")
    if done.report.faults:
        lines.append(f"Doubtful boxes: {len(done.report.faults)}, listed in {out / workflow.FAULTS}")
    print_result("\n".join(map(printable, lines)))


def _counts(done: "PrepareResult") -> list[str]:
    from rgbdet.data.datasets.splits import SPLITS, frames_of_split

    dataset, report = done.dataset, done.report
    parts = [*(frames_of_split(split, dataset.names, dataset.splits) for split in SPLITS), dataset.names]
    counts = [report.counts(names) for names in parts]
    rows: list[Sequence[object]] = [
        ["", *SPLITS, "all"],
        *([name, *(count[name] for count in counts)] for name in dataset.classes),
        [""] * 4,
        ["boxes", *(count.total() for count in counts)],
        ["frames", *map(len, parts)],
        ["frames with no box", *(sum(not report.labels[name] for name in names) for names in parts)],
    ]
    return table(rows)
