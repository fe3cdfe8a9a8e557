"""Options that several commands share. Use one as a parameter's type: `device: DeviceOption = None`."""

import math
import re
from enum import Enum
from typing import Annotated, Literal

import typer

from rgbdet.errors import InputError


class Yaw(str, Enum):
    cw = "cw"
    ccw = "ccw"


_MODEL_HELP = (
    "A name from `rgbdet models`, a .safetensors file, or a published .pth. Default: the bundled model."
)

ModelOption = Annotated[str | None, typer.Option("--model", metavar="NAME|FILE", help=_MODEL_HELP)]
ModelsOption = Annotated[
    list[str] | None, typer.Option("--model", metavar="NAME|FILE", help=f"{_MODEL_HELP} May be repeated.")
]
YawOption = Annotated[
    Yaw | None,
    typer.Option(
        "--yaw", case_sensitive=False, help="Which way a .pth's angles run, where the file does not tell."
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option("--device", metavar="D", help="cpu, cuda, cuda:1 or mps. Default: the GPU if there is one."),
]
UpOption = Annotated[
    str | None,
    typer.Option(
        "--up",
        metavar="auto|x,y,z",
        help="The direction against gravity in the input's own axes, or auto to estimate it. "
        "Default: the tilt that the files state, and otherwise an estimate.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def parse_yaw(yaw: Yaw | None) -> Literal["cw", "ccw"] | None:
    return None if yaw is None else yaw.value


def parse_up(text: str | None) -> tuple[float, float, float] | Literal["auto"] | None:
    """`--up` as `Frame` takes it."""
    if text is None:
        return None
    if text.strip().lower() == "auto":
        return "auto"
    try:
        x, y, z = map(float, re.split(r"\s*[,;]\s*|\s+", text.strip("()[] ").replace("\N{MINUS SIGN}", "-")))
    except ValueError:
        x = y = z = 0.0
    if not 0 < math.hypot(x, y, z) < math.inf:
        raise InputError(
            f"--up {text!r} is not a direction. Give auto, or three numbers like 0,-1,0 for a level camera "
            "or 0,0,1 for a cloud with z up."
        )
    return x, y, z
