"""Options that several commands share. Use one as a parameter's type: `device: DeviceOption = None`."""

from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rgbdet.errors import InputError

if TYPE_CHECKING:
    from rgbdet.workflows.recording import Recording

Yaw = Literal["cw", "ccw"]


def open_recording(context: typer.Context) -> "Recording":
    """Opens a command's input. The command must have a parameter for each argument of `Recording`."""
    from rgbdet.workflows.recording import Recording

    return Recording(**{name: context.params[name] for name in signature(Recording).parameters})


def _checked_min_score(min_score: float | None) -> float | None:
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score {min_score:g} is not a score. Give a number from 0 to 1, such as 0.5.")
    return min_score


def _checked_classes(text: str | None) -> str | None:
    if text is not None:
        from rgbdet.io.class_names import parse_names

        parse_names(text)
    return text


def _checked_up(text: str | None) -> str | None:
    if text is not None:
        from rgbdet.geometry.gravity import stated_up

        stated_up(text)
    return text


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
DatasetYawOption = Annotated[
    Yaw | None,
    typer.Option(
        "--dataset-yaw",
        case_sensitive=False,
        help="Which way a dataset's angles run, where its files do not tell.",
    ),
]
LabelsOption = Annotated[
    Literal["v1", "v2", "v2-complete"] | None,
    typer.Option(
        "--labels",
        case_sensitive=False,
        help="Which of SUN RGB-D's label sets. Default: v2, as extracted for most published scores. "
        "The VoteNet and ImVoteNet papers use v1.",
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
        callback=_checked_up,
        help="The direction against gravity in the input's own axes, or auto to estimate it. "
        "Default: the tilt that the files state, and otherwise an estimate.",
    ),
]
InputArgument = Annotated[
    Path,
    typer.Argument(metavar="INPUT", help="A depth image, a point cloud, a folder of frames, or a recording."),
]
ColorOption = Annotated[Path | None, typer.Option(metavar="FILE", help="The frame's photo.")]
NoPhotoOption = Annotated[
    bool, typer.Option("--no-photo", help="Ignore the photos, as when they are known not to fit the depth.")
]
CameraOption = Annotated[
    str | None,
    typer.Option(metavar="FILE|fx,fy,cx,cy", help="A camera file, or the depth image's intrinsics."),
]
DepthUnitOption = Annotated[
    str | None,
    typer.Option(
        metavar="mm|m|METRES",
        help="What a value of 1 means. Default: what the files state, and otherwise millimetres for "
        "whole numbers and metres for floats.",
    ),
]
RotateOption = Annotated[
    int | None,
    typer.Option(metavar="90|180|270", help="Degrees clockwise that stand the image upright."),
]
CameraHeightOption = Annotated[
    float | None, typer.Option(metavar="METRES", help="Above the floor. Default: find the floor.")
]
MinScoreOption = Annotated[
    float | None,
    typer.Option(
        metavar="S",
        callback=_checked_min_score,
        help="From 0 to 1; 0 gives every box that evaluate scores. Default: the model's.",
    ),
]
ClassesOption = Annotated[
    str | None,
    typer.Option(
        "--classes",
        metavar="NAME,NAME",
        callback=_checked_classes,
        help="Find only these. A name that the model lacks is looked for by its text. Default: all its own.",
    ),
]
EveryOption = Annotated[int, typer.Option(metavar="N", help="Take one frame in N.")]
DepthTopicOption = Annotated[str | None, typer.Option(metavar="TOPIC", help="A bag's depth images.")]
ColorTopicOption = Annotated[str | None, typer.Option(metavar="TOPIC|none", help="A bag's photos.")]
WorldFrameOption = Annotated[
    str | None,
    typer.Option(metavar="FRAME", help="The frame of /tf for poses. Default: map, world, odom or the root."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
