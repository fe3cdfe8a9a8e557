"""`rgbdet bench`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rgbdet.cli.options import DeviceOption, JsonOption
from rgbdet.cli.terminal import print_result, table

if TYPE_CHECKING:
    from rgbdet.workflows.bench import Report


def bench(
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Changes to each system's recipe.")
    ] = None,
    systems: Annotated[
        list[str] | None,
        typer.Option(
            "--system",
            metavar="NAME",
            help="A recipe's name, or bundled-fast. May be repeated. Default: the seven 3D systems.",
        ),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Scale nothing down, however long it takes.")] = False,
    precision: Annotated[
        Literal["auto", "float32", "float16", "int8"], typer.Option(help="Of the learnt layers in inference.")
    ] = "auto",
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time each system's inference and training on this machine. Needs no dataset and no network."""
    from rgbdet.workflows import bench as workflow

    report = workflow.bench(
        systems or workflow.SYSTEMS, device=device, precision=precision, full=full, overrides=overrides or ()
    )
    print_result(json.dumps(asdict(report)) if as_json else "\n".join(_lines(report)))


def _lines(report: "Report") -> list[str]:
    rows: list[list[object]] = [["", "batch", "ms", "from arrays", "first call", "peak MiB", "precision"]]
    remarks = ["share of each stage"]
    for timing in report.timings:
        wholes = (figure and round(figure) for figure in (timing.first_ms, timing.peak_mib))
        cells = [timing.batch, timing.ms, timing.from_arrays_ms, *wholes, timing.precision]
        rows.append([f"{timing.system}, {timing.work}", *(cell or "-" for cell in cells)])
        shares = ", ".join(f"{stage} {share:.0%}" for stage, share in timing.stages.items())
        remarks.append(f"skipped: {timing.skipped}" if timing.skipped else shares)
    lines = (f"{line}  {remark}" for line, remark in zip(table(rows), remarks, strict=True))
    return [f"{report.device} ({report.hardware}), PyTorch {report.torch}", "", *lines, "", *report.notes]
