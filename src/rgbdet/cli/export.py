"""`rgbdet export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from rgbdet.cli import options
from rgbdet.cli.terminal import print_result, printable
from rgbdet.errors import InputError


def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A name from `rgbdet models`, or a file.")],
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The file to write.")],
    size: Annotated[str, typer.Option(metavar="WIDTHxHEIGHT", help="Of the depth images and photos.")],
    classes: options.ClassesOption = None,
    yaw: options.YawOption = None,
) -> None:
    """Write a model as one ONNX file, from depth and a photo to boxes."""
    if not (sides := re.fullmatch("([0-9]{1,9})[xX]([0-9]{1,9})", size)):
        raise InputError(
            f"--size {size} is not a size. Give a width and a height in pixels, such as 640x480."
        )
    from rgbdet.workflows.onnx_file import export_onnx

    export_onnx(model, out, (int(sides[1]), int(sides[2])), classes=classes, yaw=yaw)
    print_result(printable(str(out)))
